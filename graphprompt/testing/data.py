"""The checks of a data source and of an augmentation."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.testing import assert_equal

from graphprompt.data import Dataset
from graphprompt.data.own import check_augment, checked_dataset


def check_source(source: Callable[[Path | None], Dataset], path: Path | None = None) -> None:
    """Checks that `source(path)` returns a valid `Dataset`, and the same one on every call."""
    first, second = (checked_dataset(source(path), _name(source)) for _ in range(2))

    def contents(dataset: Dataset) -> list[object]:
        parts = [part for part in (dataset.train, dataset.test) if part]
        return [list(dataset.class_names), *([list(x.names), x.labels, x.images[0]] for x in parts)]

    assert_equal(contents(first), contents(second), "A second call gave other data.")


def check_augmentation(augment: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> None:
    """Checks that an augmentation returns repeatable uint8 images for inputs of several shapes."""
    for shape in ((8, 8, 3), (32, 32, 3), (300, 200, 3), (40, 500, 3)):
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        check_augment(augment, _name(augment), image)


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
