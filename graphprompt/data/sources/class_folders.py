"""Benchmarks with a folder for each class. Folders, then files, are sorted as strings."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.files import IMAGE_SUFFIXES, Skipped, readable, walk
from graphprompt.data.images import FileImages
from graphprompt.data.locations import find, locate, subfolders
from graphprompt.data.sources.annotated import annotations, listed, read_pairs
from graphprompt.data.splits import published_classes
from graphprompt.runtime.errors import UserError

_WNID = "n" + 8 * "[0-9]"


def imagenet(root: Path) -> Dataset:
    train = _wnid_folder(root, "imagenet")
    return _with_validation("imagenet", train, _wnids(train))


def imagenet100(root: Path) -> Dataset:
    train, published = _wnid_folder(root, "imagenet100"), published_classes()["imagenet100"]
    return _with_validation("imagenet100", train, published["known"] + published["novel"])


def tiny_imagenet(root: Path) -> Dataset:
    train = _wnid_folder(root, "tiny_imagenet")
    wnids, val = _wnids(train), train.parent / "val"
    if (val / "val_annotations.txt").exists() and not _wnids(val) and not _wnids(val / "images"):
        rows = read_pairs(val / "val_annotations.txt")
        with annotations(val):
            labels = [wnids.index(row.split()[0]) for row in rows.values()]
        test = listed(val / "images", list(rows), labels)
        dataset = Dataset("tiny_imagenet", wnids, _examples(train, wnids), test)
    else:  # a copy that was sorted into class folders
        dataset = _with_validation("tiny_imagenet", train, wnids)
    words = read_pairs(path) if (path := train.parent / "words.txt").exists() else {}
    names = tuple(f"{wnid} {words.get(wnid, '').split(',')[0]}".strip() for wnid in wnids)
    return dataclasses.replace(dataset, class_names=names)


def herbarium19(root: Path) -> Dataset:
    train = locate(root, "herbarium19", "small-train/[0-9]*").parent
    classes = tuple(folder.name for folder in subfolders(train))
    if first := find(root, "small-validation/[0-9]*"):
        test = _examples(first.parent, classes, complete=False)
        return Dataset("herbarium19", classes, _examples(train, classes), test)
    missing = f"the small-validation folder is not in or below {root}"
    return Dataset("herbarium19", classes, _examples(train, classes), missing_test=missing)


def cats_vs_dogs(root: Path) -> Dataset:
    folder = locate(root, "cats_vs_dogs", "Cat").parent
    found = _examples(folder, ("Cat", "Dog"))
    skipped: Skipped = []
    names = readable(folder, found.names, skipped)  # the official archive holds broken files
    labels = np.array([name.startswith("Dog/") for name in names])
    examples = Examples(FileImages(folder, names), labels, names)
    return Dataset("cats_vs_dogs", ("cat", "dog"), examples, skipped=skipped)


def _wnids(folder: Path) -> tuple[str, ...]:
    return tuple(path.name for path in subfolders(folder) if re.fullmatch(_WNID, path.name))


def _wnid_folder(root: Path, source: str) -> Path:
    if first := find(root, f"train/{_WNID}"):
        return first.parent
    # The training folder itself may have been given.
    return root if _wnids(root) else locate(root, source, "train/n[0-9]*/").parent


def _with_validation(name: str, train: Path, wnids: Sequence[str]) -> Dataset:
    examples = _examples(train, wnids)
    above = (train.parent, train.parent.parent) if train.parent.name == "train" else (train.parent,)
    for folder in above:
        for place in ("val", "validation", "val/val", "val/images"):
            if _wnids(folder / place):
                return Dataset(name, wnids, examples, _examples(folder / place, wnids))
    missing = f"{train.parent / 'val'} is missing, or its images are not in one folder a class"
    return Dataset(name, wnids, examples, missing_test=missing)


def _examples(folder: Path, classes: Sequence[str], complete: bool = True) -> Examples:
    """Lists files by suffix without opening them: there can be over a million."""
    files = [
        [f"{name}/{f}" for f in walk(folder / name, []) if f.lower().endswith(IMAGE_SUFFIXES)]
        for name in classes
    ]
    missing = [name for name, found in zip(classes, files, strict=True) if not found]
    if missing and (complete or len(missing) == len(classes)):
        raise UserError(
            f"{folder} has no images of {len(missing)} of the {len(classes)} classes: "
            f"{', '.join(missing)}. Add a folder of images for each."
        )
    names = [name for found in files for name in found]
    labels = np.repeat(np.arange(len(classes)), [len(found) for found in files])
    return Examples(FileImages(folder, names), labels, names)
