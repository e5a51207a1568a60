"""Finds the columns of labels. The header suggests a column, and its values must confirm it."""

import collections
import re
from collections.abc import Sequence

from graphprompt.data.labels.classes import is_missing, keyword_lists
from graphprompt.data.labels.columns import LABEL_HEADERS, Columns, is_file_name
from graphprompt.data.labels.folders import split_of
from graphprompt.data.labels.names import key_of, words_of
from graphprompt.data.labels.verdicts import is_verdict, truth_of

_LABEL_WORDS = {"label", "labels", "class", "category", "species", "breed", "tag", "keywords"}
_OTHER_FACTS = {
    *("photographer", "author", "annotator", "user", "camera", "site", "folder", "source"),
    *("split", "partition", "fold", "width", "height", "size", "confidence", "license", "note"),
}
_ALSO_CLASS_NAMES = ("tag", "type", "species", "breed")
_MANY = 5  # from this many rows on, labels that are all equal or all different are suspicious
_NO_CLASSES = {
    "measurements": re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?"),
    "dates or times": re.compile(r"\d{4}[-/:]\d\d[-/:]\d\d.*|\d\d?[/.]\d\d?[/.]\d{4}.*|\d+:\d\d.*"),
    "types of file": re.compile(r"image/\w+|\.?(jpe?g|png|tiff?|gif|bmp|webp|heic)|image|file"),
    "kinds of annotation": re.compile(r"choices|tag|(bounding.?)?b?box|rect\w*|polygon|points?"),
}


def label_columns(columns: Columns, paths: Sequence[int]) -> list[int]:
    """Returns the column of labels, or the one-hot columns. Refuses an unclear choice."""
    if columns.options.label_column:
        return columns.chosen(columns.options.label_column)
    named = [at for at in columns.named(*LABEL_HEADERS) if at not in paths]
    cells = {at: columns.values(at) for at in range(columns.width) if at not in paths}
    cells = {at: values for at, values in cells.items() if any(values) or at in named}
    if not cells:
        raise columns.no_rows()
    if one_hot := _one_hot(columns, cells, named):
        return one_hot
    rest = [at for at in cells if not all(map(split_of, {*cells[at]}))] or list(cells)
    if not named and len(rest) != 1:
        raise columns.unclear("label", hint=", or one-hot columns with NAME,NAME")
    best = (named or rest)[0]
    if len(columns.named(key_of(columns.name(best)))) > 1:
        raise columns.unclear("label", f": several are called {columns.name(best)}")
    if not named and _OTHER_FACTS.intersection(words_of(columns.name(best))):
        raise columns.unclear("label", f": {columns.name(best)} is not named like classes")
    others = [at for at in rest if at != best and not is_verdict(columns.name(at), cells[at])]
    has_choice = any(not _doubt(cells[at], 2) for at in others)
    if doubt := _doubt(cells[best], 2 if has_choice else _MANY):
        raise columns.unclear("label", f": {columns.name(best)} holds {doubt}")
    for at in others:
        is_rival = at in named or (words_of(columns.name(at)) or [""])[-1] in _LABEL_WORDS
        if is_rival and any(cells[at]) and not _doubt(cells[at], len(cells[at])):
            if not _determines(cells[best], cells[at]):
                raise columns.unclear("label", f": {columns.name(best)} or {columns.name(at)}")
            if "".join(cells[best]).isdecimal() and _determines(cells[at], cells[best]):
                best = best if "".join(cells[at]).isdecimal() else at  # the names of those numbers
    return [best]


def _doubt(cells: Sequence[str], many: int) -> str | None:
    """Describes what a column holds if its values cannot be classes, and otherwise returns None.

    A column with a single value is doubted if it has at least `many` rows.
    """
    counts = collections.Counter(cells)
    values = [value for value in counts if value and not is_missing(value)]
    rows = sum(counts[value] for value in values)
    if not values:
        return "nothing" if many < _MANY else None
    if len(counts.keys() - {""}) == 1 and rows >= many:
        return "one value in all rows"
    if len(values) == rows >= _MANY and not keyword_lists(values, counts.keys()):
        return "a different value in each row"
    if all(split_of(value) for value in values):
        return "the parts of a split"
    if all(map(is_file_name, values)) or max(map(len, values)) > 1000:
        return "files"
    kinds = (kind for kind, x in _NO_CLASSES.items() if all(x.fullmatch(v.lower()) for v in values))
    return next(kinds, None)


def _determines(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the second column only repeats the first, under other names or in coarser classes."""
    pairs, names = {pair for pair in zip(first, second, strict=True) if pair[1]}, {*first}
    is_renaming = len(pairs) == len(dict(pairs)) and all(a for a, _ in pairs)
    return is_renaming and not any(a != b and b in names for a, b in pairs)


def _one_hot(columns: Columns, cells: dict[int, list[str]], named: Sequence[int]) -> list[int]:
    """Returns the columns of 0 and 1 that are named for classes, and not flags such as `blurry`."""
    bits = [
        at
        for at, values in cells.items()
        if all(truth_of(x) is not None or not x or is_missing(x) for x in {*values})
        and "-1" not in values
        and columns.header
        and not columns.name(at).startswith("is_")
        and not is_verdict(columns.name(at), values)
    ]
    is_class = bool(named) and key_of(columns.name(named[0])) in _ALSO_CLASS_NAMES
    if len(bits) < 2 or (named and not (is_class and named[0] in bits)):
        return []
    rows = zip(*(map(truth_of, cells[at]) for at in bits), strict=True)
    marks = collections.Counter(min(row.count(True), 2) for row in rows)
    others = [at for at in cells if at not in bits and not columns.name(at).startswith("is_")]
    if marks.keys() == {1} or (not others and 2 * marks[2] <= marks[1] > 0):
        return bits
    if named:
        names = ",".join(map(columns.name, bits))
        raise columns.unclear("label", hint=f", or one-hot columns with {names}")
    return []
