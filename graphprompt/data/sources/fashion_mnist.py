"""Fashion-MNIST, from its four IDX files, gzipped or not."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.locations import locate
from graphprompt.runtime.errors import UserError

_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def fashion_mnist(root: Path) -> Dataset:
    train, test = _examples(root, "train", "train"), _examples(root, "t10k", "test")
    return Dataset("fashion_mnist", _CLASSES, train, test)


def _examples(root: Path, prefix: str, part: str) -> Examples:
    grey, labels = _idx(root, f"{prefix}-images", 3), _idx(root, f"{prefix}-labels", 1)
    if len(grey) != len(labels) or np.any(labels >= len(_CLASSES)):
        raise UserError(f"The {prefix} images and labels in {root} are not Fashion-MNIST's pair.")
    names = [f"{part}_{index:05d}" for index in range(len(grey))]
    return Examples(np.repeat(grey[..., None], 3, axis=-1), labels, names)


def _idx(root: Path, stem: str, dimensions: int) -> np.ndarray:
    name = f"{stem}[-.]idx{dimensions}-ubyte"
    path = locate(root, "fashion_mnist", f"{name}.gz", name)
    if path.is_dir():  # some mirrors wrap each file in a folder of its own name
        path = locate(path, "fashion_mnist", name)
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if not content.startswith(bytes([0, 0, 8, dimensions])):
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", dimensions, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Fetch a fresh copy.") from error
