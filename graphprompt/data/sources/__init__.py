"""Every value of `data.source`."""

from collections.abc import Callable
from pathlib import Path

from graphprompt.config.schema import DataConfig
from graphprompt.data.examples import Dataset
from graphprompt.data.locations import existing_path
from graphprompt.data.own import own_dataset
from graphprompt.data.sources import annotated, cifar, class_folders, tfds
from graphprompt.data.sources.digits import digits
from graphprompt.data.sources.fashion_mnist import fashion_mnist
from graphprompt.data.sources.folder import LABEL_KEYS, folder
from graphprompt.runtime.errors import UserError, unknown

_FROM_A_PATH: dict[str, Callable[[Path], Dataset]] = {
    "fashion_mnist": fashion_mnist,
    "tiny_imagenet": class_folders.tiny_imagenet,
    "cats_vs_dogs": class_folders.cats_vs_dogs,
    "imagenet": class_folders.imagenet,
    "imagenet100": class_folders.imagenet100,
    "cub": annotated.cub,
    "stanford_cars": annotated.stanford_cars,
    "aircraft": annotated.aircraft,
    "herbarium19": class_folders.herbarium19,
}


def list_sources() -> list[str]:
    """The values that `data.source` takes."""
    return ["digits", *cifar.RELEASES, *_FROM_A_PATH, "folder", f"{tfds.PREFIX}NAME"]


def load_dataset(data: DataConfig, has_begun: bool = False) -> Dataset:
    """The whole data set that `data.source` and `data.path` name, in its official order.

    Label keys that the source would ignore are refused, unless the run `has_begun` and so cannot
    change its config any more.
    """
    keys = [f"data.{key}" for key in LABEL_KEYS if getattr(data, key)]
    if keys and data.source != "folder" and not has_begun:
        raise UserError(
            f"data.source={data.source} has its own labels, and would ignore {', '.join(keys)}. "
            "Unset that, or set data.source=folder for your own images."
        )
    if data.source.startswith(tfds.PREFIX):
        return tfds.tfds_dataset(data.source.removeprefix(tfds.PREFIX), data.path)
    if ":" not in data.source and data.source not in list_sources():
        raise unknown("data source", data.source, list_sources())
    root = existing_path(data.path) if data.path else None
    if ":" in data.source:
        return own_dataset(data.source, root)
    if data.source == "digits":
        if root:
            raise UserError(
                f"data.source=digits is built in and would ignore data.path={root}. Set "
                "data.source too (`folder` for your own images), or remove data.path."
            )
        return digits()
    if data.source in cifar.RELEASES:
        return cifar.cifar(data.source, root)
    if root is None:
        raise UserError(f"data.source={data.source} needs data.path, the folder that holds it.")
    return folder(root, data) if data.source == "folder" else _FROM_A_PATH[data.source](root)
