"""Imports a user's own data source or augmentation, and checks it before a run."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphprompt.data.examples import Dataset, Examples, Images
from graphprompt.data.images import UnreadableImage
from graphprompt.data.preprocessing import Preprocessing
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.imports import import_named, source_digest

_SAMPLE = 16  # images of each part that are looked at before a run
_IMAGE = "a NumPy array of uint8 [height, width, 3]"


def own_dataset(name: str, path: Path | None) -> Dataset:
    """Calls the function `module:name` with `data.path`."""
    return checked_dataset(import_named(name, "data.source", "function")(path), name)


def checked_dataset(dataset: Any, source: str) -> Dataset:
    """Returns the data set, or refuses it if it would fail mid-run or mislabel an image."""

    def require(holds: Any, problem: str) -> None:
        if not holds:
            raise UserError(f"The data source {source} breaks the contract: {problem}.")

    require(isinstance(dataset, Dataset), "it must return a graphprompt.Dataset")
    require(_are_distinct_texts(dataset.class_names), "`class_names` must be distinct strings")
    last = len(dataset.class_names) - 1
    parts = [dataset.train] if dataset.test is None else [dataset.train, dataset.test]
    for part in parts:
        require(isinstance(part, Examples) and len(part), "a part must be non-empty `Examples`")
        require(_are_distinct_texts(part.names), "the images' `names` must be distinct strings")
        require(
            -1 <= part.labels.min() <= part.labels.max() <= last,
            f"`labels` must index `class_names`, from 0 to {last}, or be -1 for unlabelled",
        )
        for index in range(0, len(part), -(-len(part) // _SAMPLE)):
            image = part.images[index]
            require(_is_image(image), f"image {index} is {_describe(image)}, not {_IMAGE}")
            require(np.array_equal(image, part.images[index]), f"image {index} differs each time")
    return dataset


@dataclasses.dataclass(frozen=True)
class OwnAugment:
    """Applies the function `module:name`, and then the evaluation crop if the size differs.

    A loader's worker process gets only the name, and imports the function itself.
    """

    name: str
    preprocessing: Preprocessing
    code: str  # a digest of the function's module, so that an edit invalidates stored tokens

    @classmethod
    def checked(cls, name: str, preprocessing: Preprocessing, images: Images) -> Self:
        """Imports the function, and tries it on the first of these images."""
        function = import_named(name, "data.augmentation", "function")
        if len(images):  # `plan` has no images
            with contextlib.suppress(UnreadableImage):
                check_augment(function, name, images[0])
        return cls(name, preprocessing, source_digest(name))

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        view = _view(_function(self.name, self.code), self.name, image, rng)
        side = self.preprocessing.image_size
        return view if view.shape[:2] == (side, side) else self.preprocessing(view)


def check_augment(function: Callable[..., Any], name: str, image: np.ndarray) -> None:
    """Refuses an augmentation that gives different views for the same seed."""
    for seed in range(8):
        first, second = [
            _view(function, name, image, np.random.default_rng(seed)) for _ in range(2)
        ]
        if not np.array_equal(first, second):
            raise UserError(
                f"The augmentation {name} breaks the contract: it must draw its random numbers "
                "from the generator that it is given, so that a run can be repeated and resumed."
            )


@functools.cache
def _function(name: str, code: str) -> Callable[..., Any]:
    return import_named(name, "data.augmentation", "function")


def _view(
    function: Callable[..., Any], name: str, image: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    view = function(np.array(image), rng)  # a copy, which the function may change
    if not _is_image(view):
        raise UserError(
            f"The augmentation {name} breaks the contract: it gave {_describe(view)}, not {_IMAGE}."
        )
    return view


def _are_distinct_texts(names: Any) -> bool:
    return all(isinstance(name, str) for name in names) and len({*names}) == len(names)


def _is_image(image: Any) -> bool:
    is_pixels = isinstance(image, np.ndarray) and image.dtype == np.uint8
    return is_pixels and image.shape[2:] == (3,) and image.size > 0


def _describe(image: Any) -> str:
    is_array = isinstance(image, np.ndarray)
    return f"{image.dtype} {list(image.shape)}" if is_array else f"a {type(image).__name__}"
