"""Benchmarks whose order and labels come from annotation files: CUB, Aircraft and Cars."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.images import FileImages
from graphprompt.data.locations import find, locate
from graphprompt.runtime.errors import UserError

_CARS_TEST_LABELS = "cars_test_annos_withlabels.mat"


def cub(root: Path) -> Dataset:
    folder = locate(root, "cub", "image_class_labels.txt").parent
    files, labels, is_train = (
        read_pairs(folder / f"{name}.txt")
        for name in ("images", "image_class_labels", "train_test_split")
    )
    with annotations(folder):
        names = {int(labels[key]) - 1: file.split("/")[0] for key, file in files.items()}
        class_names = tuple(names[label] for label in range(len(names)))
        parts = [[key for key in files if is_train[key] == flag] for flag in "10"]
    train, test = (
        listed(folder / "images", [files[k] for k in keys], [int(labels[k]) - 1 for k in keys])
        for keys in parts
    )
    return Dataset("cub", class_names, train, test)


def aircraft(root: Path) -> Dataset:
    folder = locate(root, "aircraft", "images_variant_trainval.txt").parent
    parts = [read_pairs(folder / f"images_variant_{part}.txt") for part in ("trainval", "test")]
    class_names = tuple(sorted({*parts[0].values(), *parts[1].values()}))
    train, test = (
        listed(
            folder / "images",
            [f"{key}.jpg" for key in part],
            [class_names.index(variant) for variant in part.values()],
        )
        for part in parts
    )
    return Dataset("aircraft", class_names, train, test)


def stanford_cars(root: Path) -> Dataset:
    train_labels = locate(root, "stanford_cars", "cars_train_annos.mat")
    train = _cars(train_labels, locate(root, "stanford_cars", "cars_train/*.jpg").parent)
    test, missing = None, None
    if not (test_labels := find(root, _CARS_TEST_LABELS)):
        missing = f"{_CARS_TEST_LABELS}, which holds the test labels, is not in or below {root}"
    elif not (test_image := find(root, "cars_test/*.jpg")):
        missing = f"the cars_test folder of images is not in or below {root}"
    else:
        test = _cars(test_labels, test_image.parent)
    if meta := find(root, "cars_meta.mat"):
        with annotations(meta):
            class_names = tuple(map(str, _matlab(meta, "class_names")))
    else:
        class_names = tuple(str(label + 1) for label in range(train.labels.max() + 1))
    return Dataset("stanford_cars", class_names, train, test, missing_test=missing)


def _cars(path: Path, folder: Path) -> Examples:
    with annotations(path):
        rows = _matlab(path, "annotations")
        names, labels = [str(row[5]) for row in rows], [int(row[4]) - 1 for row in rows]
    return listed(folder, names, labels)


def _matlab(path: Path, variable: str) -> np.ndarray:
    from scipy.io import loadmat

    return np.atleast_1d(loadmat(path, squeeze_me=True)[variable])


@contextlib.contextmanager
def annotations(path: Path) -> Iterator[None]:
    """Turns any error from parsing annotations into a `UserError` that names the path."""
    try:
        yield
    except Exception as error:
        reason = f"{error} has no entry" if isinstance(error, KeyError) else error
        raise UserError(
            f"Cannot read the annotations in {path}: {reason}. Fetch a fresh copy."
        ) from error


def read_pairs(path: Path) -> dict[str, str]:
    """Maps each line's first word to the rest of the line."""
    with annotations(path):
        rows = (line.strip() for line in path.read_text("utf-8-sig").splitlines())
        return dict(row.split(maxsplit=1) for row in rows if row)


def listed(folder: Path, names: Sequence[str], labels: Sequence[int]) -> Examples:
    """Examples from a list of files. All must exist, since published splits go by position."""
    missing = [name for name in names if not os.path.isfile(os.path.join(folder, name))]
    if missing:
        raise UserError(
            f"{len(missing):,} of {len(names):,} listed images are missing from {folder}, "
            f"such as {missing[0]}. Unpack the whole data set there."
        )
    return Examples(FileImages(folder, names), np.asarray(labels), names)
