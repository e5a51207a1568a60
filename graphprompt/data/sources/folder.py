"""A user's own folder, labelled by sub-folders or by a file, perhaps under train/ and test/."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphprompt.config.schema import DataConfig
from graphprompt.data import labels
from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.files import Skipped, image_files
from graphprompt.data.images import FileImages
from graphprompt.data.labels.folders import LABELLED, TEST, TRAIN, UNLABELLED
from graphprompt.data.locations import existing_path
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

LABEL_KEYS = ("labels", "path_column", "label_column", "label_level", "no_label")

_ELSEWHERE = "it is not in train/, labelled/, unlabelled/ or a test set"
_Labelled = dict[str, str | None]  # each image's class, by its name


def folder(root: Path, data: DataConfig) -> Dataset:
    """Reads the images below `root`, with the labels that the config's `LABEL_KEYS` select."""
    if not root.is_dir():
        raise UserError(f"{root} is a file. Set data.path to a folder of images; unpack archives.")
    options = labels.LabelOptions(
        data.path_column, data.label_column, data.label_level, data.no_label, in_config=True
    )
    is_deep = (data.label_level or 1) > 1
    if not data.labels and (data.path_column or data.label_column):
        raise UserError("data.path_column and label_column need a label file. Set data.labels.")
    if data.labels and is_deep:
        raise UserError("data.label_level reads labels from sub-folders. Remove it or data.labels.")
    found, skipped = image_files(root)
    names, facts = found.names, dict[str, str]()
    if data.labels:
        index = labels.ImageIndex([printable(name) for name in names], root.name)
        given, _, facts = labels.read_label_file(existing_path(data.labels), index, options)
        train, test = _parts_with(dict(zip(names, given, strict=True)), skipped)
    elif is_deep:
        given = labels.folder_labels(names, options)
        train, test = _parts_with(dict(zip(names, given, strict=True)), skipped)
    else:
        train, test = _parts_by_folders(names, options, skipped)

    classes = sorted({name for name in train.values() if name})
    classes += sorted({name for name in test.values() if name} - {*classes})
    if any(getattr(data, key) for key in LABEL_KEYS):
        from graphprompt.runtime.devices import say  # imports JAX

        used, origin = [*train.values(), *test.values()], data.labels or "sub-folders"
        for heading, fact in labels.describe_labels(used, origin, facts).items():
            say(f"{heading.lower()}: {fact}")
    labels.warn_about_classes(classes, options)
    test_examples = _examples(root, test, classes) if any(test.values()) else None
    return Dataset("folder", classes, _examples(root, train, classes), test_examples, skipped)


def _parts_with(given: _Labelled, skipped: Skipped) -> tuple[_Labelled, _Labelled]:
    """Splits images with known labels. Beside train/, a labelled test folder is the test part."""
    paths = _unwrapped({name: name.split("/") for name in given})
    tops = {name: parts[0].lower() for name, parts in paths.items()}
    labelled = {tops[name] for name, label in given.items() if label}
    if not labelled & {*TRAIN}:
        return given, {}
    test_top = next((top for top in TEST if top in labelled), None)
    skipped += [(name, _ELSEWHERE) for name, top in tops.items() if top in TEST and top != test_top]
    train = {name: label for name, label in given.items() if tops[name] not in TEST}
    return train, {name: label for name, label in given.items() if label and tops[name] == test_top}


def _parts_by_folders(
    names: Sequence[str], options: labels.LabelOptions, skipped: Skipped
) -> tuple[_Labelled, _Labelled]:
    """Splits images into the training and the test part, and takes their folders for classes."""
    paths = _unwrapped({name: name.split("/") for name in names})
    for parts in paths.values() if options.no_label else ():
        parts[:-1] = [part if options.label(part) else UNLABELLED[0] for part in parts[:-1]]
    tops = {parts[0].lower() for parts in paths.values() if len(parts) > 1}
    nested = {(parts[0].lower(), parts[1]) for parts in paths.values() if len(parts) > 2}

    train: _Labelled = {}
    test: _Labelled = {}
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
                skipped.append((name, _ELSEWHERE))
    else:
        train = {name: _class_name(parts) for name, parts in paths.items()}
    return train, test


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


def _examples(root: Path, files: _Labelled, classes: Sequence[str]) -> Examples:
    ids = {None: -1} | {name: label for label, name in enumerate(classes)}
    names = list(files)
    return Examples(FileImages(root, names), np.array([ids[files[n]] for n in names]), names)
