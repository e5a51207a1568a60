"""A user's own folder, labelled by sub-folders or by a file, perhaps under train/ and test/."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphprompt.config.schema import DataConfig
from graphprompt.data import labels
from graphprompt.data.examples import Dataset, Examples
from graphprompt.data.files import image_files
from graphprompt.data.images import FileImages
from graphprompt.data.locations import existing_path
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

LABEL_KEYS = (
    *("labels", "path_column", "label_column", "label_level"),
    *("no_label", "keep_label", "path_prefix", "where"),
)

_ELSEWHERE = "it is neither in the training part nor a labelled image of the test part"
_Labelled = dict[str, str | None]  # each image's class, by its name


def folder(root: Path, data: DataConfig) -> Dataset:
    """Reads the images below `root`, with the labels that the config's `LABEL_KEYS` select."""
    if not root.is_dir():
        raise UserError(f"{root} is a file. Set data.path to a folder of images; unpack archives.")
    given = {key: getattr(data, key) for key in LABEL_KEYS[1:]}
    options = labels.LabelOptions(**given, in_config=True)
    labels.check_options(options, has_file=bool(data.labels), has_folders=not data.labels)
    found, skipped = image_files(root)
    index = labels.ImageIndex([printable(name) for name in found.names], root.name)
    if data.labels:
        read = labels.read_label_file(existing_path(data.labels), index, options, root)
    else:
        read = labels.read_folders(root, index, options)
    parts = labels.folder_layout(index.names, options, are_classes=not data.labels).parts
    is_by_folders = not data.labels and (data.label_level or 1) == 1
    train, test = _split(found.names, read.labels, parts, is_by_folders)
    skipped += [(name, _ELSEWHERE) for name in found.names if not (name in train or name in test)]

    classes = sorted({name for name in train.values() if name})
    classes += sorted({name for name in test.values() if name} - {*classes})
    if read.understood or any(given.values()):
        from graphprompt.runtime.devices import say  # imports JAX

        used, origin = [*train.values(), *test.values()], data.labels or "sub-folders"
        for heading, fact in labels.describe_labels(used, origin, read.understood).items():
            say(f"{heading.lower()}: {fact}")
    test_examples = _examples(root, test, classes) if test else None
    return Dataset("folder", classes, _examples(root, train, classes), test_examples, skipped)


def _split(
    names: Sequence[str], given: labels.Labels, parts: Sequence[str | None], is_by_folders: bool
) -> tuple[_Labelled, _Labelled]:
    """Returns the training images and the test images, each as a mapping from name to label.

    The test part is the first test or validation folder that has images of the expected classes.
    """
    classes = collections.defaultdict(set)
    for top, label in zip(parts, given, strict=True):
        classes[top].add(label)
    kinds = {top: labels.split_of(top, is_plain=False) for top in classes if top}
    known = set().union(*(classes[top] for top in kinds if kinds[top] == "train")) - {None}
    if not known:
        return dict(zip(names, given, strict=True)), {}
    tests = [top for kind in ("test", "val") for top in sorted(kinds) if kinds[top] == kind]
    wanted = known if is_by_folders else {*given} - {None}
    test_top = next((top for top in tests if classes[top] & wanted), "")
    left_out = {top for top in kinds if kinds[top] != "train"} if is_by_folders else {*tests}
    rows = list(zip(names, given, parts, strict=True))
    train = {name: label for name, label, top in rows if top not in left_out}
    return train, {name: label for name, label, top in rows if top == test_top and label}


def _examples(root: Path, files: _Labelled, classes: Sequence[str]) -> Examples:
    ids = {None: -1} | {name: label for label, name in enumerate(classes)}
    names = list(files)
    return Examples(FileImages(root, names), np.array([ids[files[n]] for n in names]), names)
