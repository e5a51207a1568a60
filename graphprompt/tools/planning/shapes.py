"""Summarises a data set for planning, from a table of sizes instead of its images."""

import numpy as np

from graphprompt import data
from graphprompt.config.schema import data_set_of
from graphprompt.methods import Config, method_class
from graphprompt.methods.base.discovering.model import DiscoveryModel, requested_count
from graphprompt.runtime.errors import unknown
from graphprompt.training.task import DataSummary

# The numbers of classes and of training images. The latter only sets the schedule and PromptCAL's
# default memory size, so held-out images need not be subtracted.
_SIZES = {
    "digits": (10, 1_797),
    "cifar10": (10, 50_000),
    "cifar100": (100, 50_000),
    "fashion_mnist": (10, 60_000),
    "tiny_imagenet": (200, 100_000),
    "cats_vs_dogs": (2, 25_000),
    "imagenet": (1_000, 1_281_167),
    "imagenet100": (100, 127_115),
    "cub": (200, 5_994),
    "stanford_cars": (196, 8_144),
    "aircraft": (100, 6_667),
    "herbarium19": (683, 34_225),
}
_ASSUMED = (100, 50_000)


def imagined_data(config: Config) -> tuple[DataSummary, list[str]]:
    """A summary of the config's data without reading it, and a note on any sizes assumed."""
    source, name = config.data.source, data_set_of(config.data.source)
    if ":" not in source and source not in data.list_sources():
        raise unknown("data source", source, data.list_sources())

    classes, size = _SIZES.get(name, _ASSUMED)
    size = min(size, config.data.limit or size) if name in _SIZES else config.data.limit or size
    method = method_class(config.method)
    count_key = method.count_key if issubclass(method, DiscoveryModel) else None
    if isinstance(count := requested_count(config, count_key), int):
        classes = count or classes
    names = tuple(map(str, range(classes)))
    no_images = data.Examples(np.empty((0, 1, 1, 3), np.uint8), np.empty(0), [])
    preprocessing, _ = method.task.pipeline(data.Dataset(name, names, no_images), config)

    assumed = []
    if name not in _SIZES:
        keys = (f"{count_key}, " if count_key else "") + "data.limit and data.image_size"
        assumed.append(
            f"{source} was not read, so {classes:,} classes and {size:,} images of "
            f"{preprocessing.image_size} px are assumed. Give other sizes with {keys}."
        )
    return DataSummary(names, classes, size, preprocessing, fingerprint=""), assumed
