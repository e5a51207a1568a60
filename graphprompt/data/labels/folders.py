"""Labels from the names of the images' folders."""

import collections
import itertools
import warnings
from collections.abc import Sequence

from graphprompt.data.labels.names import Labels, clean_label
from graphprompt.data.labels.options import LabelOptions

# Folders that are no classes.
UNLABELLED = ("unlabelled", "unlabeled", "_unlabelled", "_unlabeled", "no_label")
LABELLED = ("labelled", "labeled")
TRAIN = ("train", *LABELLED)
TEST = ("test", "val", "valid", "validation")


def is_unlabelled(folders: Sequence[str], options: LabelOptions) -> bool:
    """Whether one of the folders above an image says that it has no label."""
    return any(
        name.strip().lower() in UNLABELLED or (clean_label(name) and not options.label(name))
        for name in folders
    )


def folder_labels(names: Sequence[str], options: LabelOptions | None = None) -> Labels:
    """Returns the folder at `options.label_level`, or at level 1 the first that can be a class.

    Folders that hold everything are none, nor are train/, test/ and labelled/ above the classes.
    Beside a labelled/ with classes in it, no other folder gives labels.
    """
    options = options or LabelOptions()
    whole = [name.split("/")[:-1] for name in names]
    level, levels = options.label_level or 1, zip(*whole, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len({*names}) == 1, levels)))
    first = level - 1 if level > 1 else shared
    folders = [[] if is_unlabelled(parts, options) else parts[first:] for parts in whole]
    tops = {parts[0].lower() for parts in folders if parts}
    nested = {parts[0].lower() for parts in folders if len(parts) > 1}
    are_splits = nested & {*LABELLED} or (tops <= {*TRAIN, *TEST} and (nested or tops & {*TRAIN}))
    if are_splits and level == 1:
        first += 1
        folders = [
            parts[1:] if parts and parts[0].lower() in (*TRAIN, *TEST) else [] for parts in folders
        ]
    if not options.label_level:
        _warn_about_deeper_classes(folders, options.typed("label_level", first + 2))
    return [clean_label(parts[0]) if parts else None for parts in folders]


def _warn_about_deeper_classes(folders: Sequence[Sequence[str]], remedy: str) -> None:
    """Warns if sub-folders recur in several classes, as species do below camera stations."""
    pairs = {(parts[0], parts[1]) for parts in folders if len(parts) > 1}
    counts = collections.Counter(inner for _, inner in sorted(pairs))
    if len(counts) > 1 and max(counts.values()) > 1:
        outer = sorted({outer for outer, _ in pairs})
        warnings.warn(
            f"The classes are the folders {', '.join(outer[:5])}, which share sub-folders such as "
            f"{', '.join(name for name, _ in counts.most_common(5))}. If those are the classes, "
            f"add {remedy}.",
            stacklevel=3,
        )
