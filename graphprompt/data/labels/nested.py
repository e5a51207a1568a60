"""Turning cells that hold JSON, as annotation tools write them, into plain columns."""

import collections
import contextlib
import json
from collections.abc import Iterator

from graphprompt.data.labels.formats import Record, as_text

_OPENINGS = ('{"', "[{", '["', "{}", "[]")
_MAX_KEYS = 200


def values_of(cell: str) -> dict[str, list[str]]:
    """Returns a cell's distinct values by their dotted keys. Plain text has the key ""."""
    tree: object = cell
    if cell.startswith(_OPENINGS):
        with contextlib.suppress(ValueError, RecursionError):
            tree = json.loads(cell)
    values = collections.defaultdict(list)
    for key, value in dict.fromkeys(_leaves(tree, "")):
        values[key].append(value)
    return values


def with_plain_columns(records: list[Record]) -> list[Record]:
    """Adds a column for each key within a column of JSON, named in the first row.

    A column with one key only is replaced by its values.
    """
    nested = {at for _, row in records for at, text in enumerate(row) if text.startswith(_OPENINGS)}
    if not nested:
        return records
    (top, header), *rows = records
    width, names = len(header), []
    table = [[*row[:width], *[""] * (width - len(row))] for _, row in rows]
    for at in sorted(nested & {*range(width)}):
        found = [values_of(cells[at]) for cells in table]
        keys = list(dict.fromkeys(key for values in found for key in values if key))[:_MAX_KEYS]
        names += [header[at] + key for key in keys if len(keys) > 1]
        for cells, values in zip(table, found, strict=True):
            if len(keys) > 1:
                cells += [as_text(values.get(key)) for key in keys]
            else:
                cells[at] = as_text(next(iter(values.values()), None))
    return [(top, header + names)] + [
        (line, cells + row[width:]) for (line, row), cells in zip(rows, table, strict=True)
    ]


def _leaves(tree: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(tree, list):
        for item in tree:
            yield from _leaves(item, key)
    elif isinstance(tree, dict):
        for name, item in tree.items():
            is_id = len(tree) == 1 and name.isdecimal()  # differs from row to row
            yield from _leaves(item, key if is_id else f"{key}.{name}")
    elif text := as_text(tree):
        yield key, text
