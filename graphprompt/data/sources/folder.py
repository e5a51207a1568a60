"""A user's own folder: one sub-folder a class, perhaps under train/ and test/."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.files import image_files
from graphprompt.data.images import FileImages
from graphprompt.runtime.errors import UserError

# Folders that are no classes, for `discover` too.
UNLABELLED = ("unlabelled", "unlabeled")
LABELLED = ("labelled", "labeled")
TRAIN = ("train", *LABELLED)
TEST = ("test", "val", "valid", "validation")


def folder(root: Path) -> Dataset:
    if not root.is_dir():
        raise UserError(f"{root} is a file. Set data.path to a folder of images; unpack archives.")
    found, skipped = image_files(root)
    paths = _unwrapped({name: name.split("/") for name in found.names})
    tops = {parts[0].lower() for parts in paths.values() if len(parts) > 1}
    nested = {(parts[0].lower(), parts[1]) for parts in paths.values() if len(parts) > 2}

    train: dict[str, str | None] = {}
    test: dict[str, str | None] = {}
    # A class can be called "train", too: then it stands among other classes.
    alone = tops <= {*TRAIN, *UNLABELLED} and any(top in TRAIN for top, _ in nested)
    has_labelled = any(top in LABELLED for top, _ in nested)
    if alone or has_labelled or (tops & {*TRAIN} and tops & {*TEST}):
        # A test folder is labelled if it shares a class with train/; many are not.
        known = {name for top, name in nested if top in TRAIN}
        test_top = next((top for top in TEST if any((top, n) in nested for n in known)), None)
        for name, parts in paths.items():
            top = parts[0].lower()
            if len(parts) == 1 or top in UNLABELLED:
                train[name] = None
            elif top in (*TRAIN, test_top):
                (train if top in TRAIN else test)[name] = _class_name(parts[1:])
            else:
                skipped.append((name, "it is not in train/, labelled/, unlabelled/ or a test set"))
    else:
        train = {name: _class_name(parts) for name, parts in paths.items()}

    classes = sorted({name for name in train.values() if name})
    classes += sorted({name for name in test.values() if name} - {*classes})
    test_examples = _examples(root, test, classes) if any(test.values()) else None
    return Dataset("folder", classes, _examples(root, train, classes), test_examples, skipped)


def _unwrapped(paths: dict[str, list[str]]) -> dict[str, list[str]]:
    """Drops leading folders that hold everything, as unpacking an archive leaves them."""
    while len(tops := {parts[0].lower() for parts in paths.values()}) == 1:
        inner = {parts[1] for parts in paths.values() if len(parts) > 2}
        loose = any(len(parts) == 2 for parts in paths.values())
        if len(inner) < (2 if loose else 1) or tops & {*UNLABELLED}:  # a single class, then
            break
        paths = {name: parts[1:] for name, parts in paths.items()}
    return paths


def _class_name(parts: list[str]) -> str | None:
    return parts[0] if len(parts) > 1 and parts[0].lower() not in UNLABELLED else None


def _examples(root: Path, files: dict[str, str | None], classes: Sequence[str]) -> Examples:
    ids = {None: -1} | {name: label for label, name in enumerate(classes)}
    names = list(files)
    return Examples(FileImages(root, names), np.array([ids[files[n]] for n in names]), names)
