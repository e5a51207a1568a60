"""Images with their labels and names, and the data sets made of them."""

import bisect
import dataclasses
import errno
import functools
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import with_retries

Loader = Callable[[int | None], np.ndarray]

# What a network file system or a mounted bucket answers while it is out of reach.
_TRANSPORT = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EMFILE}


class Images(Protocol):
    """Random access to uint8 [H, W, 3] images. A [N, H, W, 3] array satisfies this protocol."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> np.ndarray: ...


def load(images: Images, index: int, side: int | None = None) -> np.ndarray:
    """Returns `images[index]`. A decoder may shrink it, keeping at least `side` px a side."""
    if not hasattr(images, "load"):
        return images[index]
    return with_retries(lambda: images.load(index, side), "read an image", _is_transport_error)


def loaders(images: Images, indices: Sequence[int]) -> list[Loader]:
    """Returns a function for each index, which takes `side` and returns the image as `load` does.

    A store that has its own `loaders` method fetches all the images in one request.
    """
    if hasattr(images, "loaders"):
        return images.loaders(indices)
    return [functools.partial(load, images, index) for index in indices]


def _is_transport_error(error: Exception) -> bool:
    # a TrainingError means that an inner store has already retried
    is_new = not isinstance(error, TrainingError)
    return is_new and getattr(error.__cause__, "errno", None) in _TRANSPORT


class _Selection:
    """Some images of several stores, without copying or decoding any."""

    def __init__(self, stores: Sequence[Images], indices: np.ndarray) -> None:
        self._stores, self._indices = stores, indices
        self._starts = np.cumsum([0, *map(len, stores)]).tolist()

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.load(index, None)

    def load(self, index: int, side: int | None) -> np.ndarray:
        position = int(self._indices[index])
        store = bisect.bisect_right(self._starts, position) - 1
        return load(self._stores[store], position - self._starts[store], side)

    def loaders(self, indices: Sequence[int]) -> list[Loader]:
        positions = self._indices[list(indices)]
        stores = np.searchsorted(self._starts, positions, side="right") - 1
        found = {
            store: iter(loaders(images, (positions[stores == store] - start).tolist()))
            for store, (images, start) in enumerate(zip(self._stores, self._starts, strict=False))
        }
        return [next(found[store]) for store in stores.tolist()]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """Images in a fixed order, with their labels and names.

    Attributes:
        images: Any object with a length for which `images[i]` is a uint8 [H, W, 3] array, such as a
            list or a [N, H, W, 3] array. Image files are decoded on access.
        labels: Each image's index into the class names, as int32 [N]; -1 means unlabelled.
        names: A distinct relative path or id for each image.
    """

    images: Images
    labels: np.ndarray
    names: Sequence[str]

    def __post_init__(self) -> None:
        labels = np.asarray(self.labels)
        if labels.size and (labels.dtype.kind not in "biuf" or (labels % 1 != 0).any()):
            raise UserError("`labels` must be whole numbers that index the class names, or -1.")
        object.__setattr__(self, "labels", labels.astype(np.int32, copy=False))
        if not self.labels.shape == (len(self.images),) == (len(self.names),):
            raise ValueError(
                f"Expected one label and one name for each of {len(self.images)} images, "
                f"got labels of shape {self.labels.shape} and {len(self.names)} names."
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Examples({len(self)} images, {np.sum(self.labels >= 0)} labelled)"

    def take(self, indices: ArrayLike) -> Self:
        """Returns the examples at these positions, or where this boolean mask is true."""
        indices = np.asarray(indices)
        chosen = np.arange(len(self))[indices if indices.size else slice(0)]
        names = [self.names[i] for i in chosen]
        return type(self)(_Selection([self.images], chosen), self.labels[chosen], names)

    def with_labels(self, labels: ArrayLike) -> Self:
        """Returns the same images with these labels."""
        return type(self)(self.images, np.asarray(labels), self.names)


def concatenate(*examples: Examples) -> Examples:
    """The given examples, one set after the other."""
    labels = np.concatenate([part.labels for part in examples])
    images = _Selection([part.images for part in examples], np.arange(len(labels)))
    return Examples(images, labels, [name for part in examples for name in part.names])


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """A data set's class names, training images and test images, in its official order.

    Attributes:
        name: The data set's original source, such as `cifar10`, also when it is read through TFDS.
            It selects the published split, and the default image size and augmentation.
        class_names: The name of each label.
        train: The training part, or all images if there is no test part.
        test: The test part, or None if there is no labelled test part.
        skipped: The path and the reason for each file that was left out.
        missing_test: If the official test part could not be read, a clause that says what is
            missing.
    """

    name: str
    class_names: Sequence[str]
    train: Examples
    test: Examples | None = None
    skipped: Sequence[tuple[str, str]] = ()
    missing_test: str | None = None
