"""Reads labels from the images' folders, and recognises split folders such as train/ and test/."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphprompt.data.labels.classes import is_missing
from graphprompt.data.labels.names import (
    CONTAINERS,
    Labels,
    clean_label,
    key_of,
    shared_folders,
    words_of,
)
from graphprompt.data.labels.options import LabelOptions
from graphprompt.runtime.errors import UserError

_SPLITS = {
    "train": re.compile("train(ing|val)?(set|data)?|labell?ed"),
    "test": re.compile("test(ing)?(set|data)?|holdout"),
    "val": re.compile("val(id|idation|idate)?(set|data)?|eval(uation)?|dev"),
    "predict": re.compile("pred(ict|iction|ictions)?|inference"),
}
_NO_CLASS = re.compile(  # the folders of days, cameras and batches
    r"(19|20)\d\d([-_. ]\d\d?\b.*|[01]\d[0-3]\d.*)|\d\d[-_.]\d\d[-_.](19|20)\d\d|"
    r"1\d\d(canon|apple|nikon|msdcf|olymp|gopro|media|andro|recnx|_fuji|_pana|ek113)|"
    r"(batch|part|day|site|station|cam|camera|card|shard|fold|run|session|roll|images)[-_ ]?\d+|"
    r"((new|untitled) folder|neuer ordner|nouveau dossier|nueva carpeta|copy of|photos from).*|"
    r"thumb(nail)?s|deleted|trash|duplicates|_?inbox|screenshots|downloads?|.* copy"
)

_Folders = tuple[str, ...]


class Layout(NamedTuple):
    """Each image's label as written, and its top folder if the top folders are a split."""

    labels: Labels
    parts: list[str | None]


def split_of(name: str, is_plain: bool = True) -> str | None:
    """Returns "train", "test", "val" or "predict" for a name such as `Training` or `val2017`.

    Other names give None. Unless `is_plain`, the name may have further words, as `seg_test` has.
    """
    words = [w for w in words_of(name) if not w.isdecimal() and w not in {*CONTAINERS, "set"}]
    if is_plain and len(words) != 1:
        return None
    return next((part for w in words for part, x in _SPLITS.items() if x.fullmatch(w)), None)


def folder_layout(names: Sequence[str], options: LabelOptions, are_classes: bool = True) -> Layout:
    """Finds each image's class folder and split folder.

    The class is the folder at `options.label_level`, or by default the first that can be a class.
    Raises a `UserError` if it is unclear which level holds the classes. With `are_classes` false,
    the labels come from a file, and only the result's `parts` are meaningful.
    """
    folders = [name.rpartition("/")[0] for name in names]
    whole = {x: tuple(filter(None, map(clean_label, x.split("/")))) for x in {*folders}}
    shared = shared_folders(whole.values())
    wrappers = len([*itertools.takewhile(lambda x: not options.keeps(x), shared)])
    tree = {x: parts[wrappers:] for x, parts in whole.items() if not _unlabelled(parts, options)}
    has_level, below_top = bool(options.label_level) or not are_classes, {*tree.values()} - {()}
    is_split = _is_split(below_top, wrappers, has_level, options) or (
        not are_classes and any(split_of(parts[0]) == "train" for parts in below_top)
    )
    if (level := options.label_level or 1) > 1:
        below = {x: whole[x][level - 1 :] for x in tree}
    else:
        below = _below_splits(tree, options) if is_split else tree
        if not has_level:
            depths = [len(whole[x]) - len(parts) for x, parts in below.items() if parts]
            _check_classes({*below.values()} - {()}, max(depths, default=0) + 2, options)
    labels = {x: parts[0] for x, parts in below.items() if parts}
    tops = {x: parts[wrappers] for x, parts in whole.items() if is_split and parts[wrappers:]}
    tops = {x: top for x, top in tops.items() if not _unlabelled([top], options)}
    return Layout([labels.get(x) for x in folders], [tops.get(x) for x in folders])


def _unlabelled(folders: Iterable[str], options: LabelOptions) -> bool:
    return any(
        not options.label(name)
        or ("label" in name.lower() and is_missing(name) and not options.keeps(name))
        for name in folders
    )


def _is_split(tree: set[_Folders], wrappers: int, has_level: bool, options: LabelOptions) -> bool:
    """Whether the top folders are train/, test/ and the like. A class can be called `train` too."""
    inner = collections.defaultdict(set)
    for top, *rest in tree:
        inner[top].update(rest[:1])
    parts = {top: split_of(top, False) for top in inner if not options.keeps(top)}
    parts = {top: part for top, part in parts.items() if part}
    plain, others = [*filter(split_of, parts)], sorted(inner.keys() - parts.keys())
    if not others:
        return bool(plain) or len({*parts.values()}) == len(parts) > 1 or any(inner.values())
    if any(key_of(top) in ("labelled", "labeled") and inner[top] for top in plain):
        return True
    classes = set().union(*(inner[top] for top, part in parts.items() if part == "train"))
    is_split = bool(classes) and len({*parts.values()}) > 1
    is_split = is_split and (len(plain) > 1 or len(parts) > len(others))
    if is_split and (has_level or not any(inner[top] - CONTAINERS for top in others)):
        return True
    may_be_split = any(len(parts) > 1 or len(inner[top]) > 1 for top in plain)
    if not has_level and (is_split or may_be_split):
        raise UserError(
            f"Cannot tell whether the folders {_some(parts)} are classes, like {_some(others)}. "
            f"If the classes are one level down, add {options.typed('label_level', wrappers + 2)}. "
            f"If a folder has no labels, add {options.typed('no_label', others[0])}. If all are "
            f"classes, add {options.typed('keep_label', *sorted(parts))}."
        )
    return False


def _below_splits(tree: dict[str, _Folders], options: LabelOptions) -> dict[str, _Folders]:
    """Strips each split folder, and any wrapper inside it, as in test/test/ or test/images/."""
    by_top = collections.defaultdict[str, dict[str, _Folders]](dict)
    for folder, parts in tree.items():
        if parts and split_of(parts[0], False):
            by_top[parts[0]][folder] = parts[1:]
    below: dict[str, _Folders] = {}
    for top, within in by_top.items():
        while len(names := {parts[0] for parts in within.values() if parts}) == 1:
            name, is_train = names.pop(), split_of(top, False) == "train"
            is_nothing = key_of(name) in CONTAINERS or (not is_train and key_of(name) == "unknown")
            if options.keeps(name) or not (is_nothing or split_of(name) or name == top):
                break
            within = {folder: parts[1:] for folder, parts in within.items()}
        below |= within
    return below


def _check_classes(tree: set[_Folders], deeper: int, options: LabelOptions) -> None:
    """Refuses folders that are not named like classes, or whose sub-folders could be classes."""
    tops = {parts[0] for parts in tree}
    pairs = {x[:2] for x in tree if x[1:] and not (_is_no_class(x[1]) or split_of(x[1]))}
    counts = collections.Counter(inner for _, inner in pairs)
    sizes = collections.Counter(top for top, _ in pairs if (top,) not in tree)
    are_nested = max(sizes.values(), default=0) > 1
    keep = f"If those are right, add {options.typed('label_level', 1)}."
    if are_nested or max(counts.values(), default=0) > 1:
        raise UserError(
            f"Cannot tell whether the classes are the folders {_some(tops)}, or their sub-folders "
            f"{_some(counts)}. Add {options.typed('label_level', 1)} for the first, or "
            f"{options.typed('label_level', deeper)} for the second."
        )
    are_years = all(re.fullmatch(r"(19|20)\d\d", top) for top in tops)
    are_parts = len(tops) > 1 and all(split_of(top, False) for top in tops)
    odd = [top for top in sorted(tops) if are_years or are_parts or _is_no_class(top)]
    if odd := [top for top in odd if not options.keeps(top)]:
        remedy = options.typed("no_label", *odd[:5])
        if len(odd) == len(tops) and not options.in_config:
            remedy = "--labels none"
        raise UserError(
            f"The folders {_some(odd)} would become classes, but are not named like classes. "
            f"{keep} If their images are unlabelled, add {remedy}."
        )


def _is_no_class(name: str) -> bool:
    return name.lower() in CONTAINERS or bool(_NO_CLASS.fullmatch(name.lower()))


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:6]) + (f" and {len(listed) - 6:,} more" if len(listed) > 6 else "")
