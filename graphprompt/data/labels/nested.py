"""Turning JSON, as a whole file or within a table's cells, into plain columns."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.runtime.errors import UserError

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

_OPENINGS = ('{"', "[{", '["', "['", "{}", "[]", *(f"[{digit}" for digit in range(10)))
_MAX_KEYS = 200
_OTHER_TOOLS = {  # by a key that only that tool's files have
    "detection_categories": "MegaDetector's output. Export a CSV with each file's class",
    "_via_settings": "a project of VGG's VIA. Export its annotations as CSV",
    "imagePath": "LabelMe's shapes of one image. Convert the folder to COCO",
    "dm_format_version": "a Datumaro data set. Export it as COCO or ImageNet",
    "classes": "a list of classes, as FiftyOne writes it. Export a CSV of paths and class names",
}


def object_records(file: Path, items: list[Any]) -> list[Record]:
    """Returns a header and a row for each object. One object alone may hold the whole table."""
    if len(items) == 1 and isinstance(items[0], dict):
        items = _objects_within(file, items[0])
    if all(isinstance(item, list) for item in items):
        items = [{f"column {at}": value for at, value in enumerate(row, 1)} for row in items]
    if not all(isinstance(item, dict) for item in items):
        raise UserError(f"{file} holds JSON values that are not objects. Write one for each image.")
    keys = list(dict.fromkeys(key for item in items for key in item))
    if len(keys) > 10 * _MAX_KEYS:
        raise UserError(f"{file} has more than the limit of {10 * _MAX_KEYS:,} different keys.")
    return [(0, keys), *enumerate(([as_text(item.get(k)) for k in keys] for item in items), 1)]


def _objects_within(file: Path, whole: dict[str, Any]) -> list[Any]:
    if {"images", "annotations"} <= whole.keys():
        return _coco(file, whole)
    values = list(whole.values())
    lists = [value for value in values if isinstance(value, list)]
    tables = [rows for rows in lists if len(rows) > 1 and all(isinstance(r, dict) for r in rows)]
    for key in whole.keys() & (_OTHER_TOOLS.keys() - ({"classes"} if tables else set())):
        raise UserError(f"{file} is {_OTHER_TOOLS[key]}.")
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # by column, as pandas writes it
            return [{name: cells.get(row) for name, cells in whole.items()} for row in values[0]]
        return [{"key": key, **value} for key, value in whole.items()]
    if all(map(_is_path, whole)) or (values[5:] and not lists and not any(map(_is_path, values))):
        return [{"path": path, "label": label} for path, label in whole.items()]
    if len(lists) == len(values) and all(_is_path(path) for some in lists for path in some):
        return [{"path": path, "label": label} for label in whole for path in whole[label]]
    if len(lists) == len(values) > 1 and len({*map(len, lists)}) == 1 and not tables:
        return [dict(zip(whole, row, strict=True)) for row in zip(*lists, strict=True)]
    if tables:  # join all lists with the same kind of rows, such as `train` and `test`
        keys = {*max(tables, key=len)[0]}
        return [x for rows in tables if keys <= {*rows[0]} or keys >= {*rows[0]} for x in rows]
    return next((rows for rows in lists if rows and isinstance(rows[0], list)), [whole])


def _is_path(value: object) -> bool:
    return isinstance(value, str) and ("/" in value or value.lower().endswith(IMAGE_SUFFIXES))


def _coco(file: Path, whole: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a row for each annotation, so an image with several categories gets no label."""
    try:
        paths = {image["id"]: image["file_name"] for image in whole["images"]}
        names = {category["id"]: category["name"] for category in whole["categories"]}
        return [
            {"path": paths[x["image_id"]], "label": names[x["category_id"]]}
            | {"ignore": x.get("ignore")}
            for x in whole["annotations"]
        ]
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{file} looks like COCO, but lacks {error}. Each annotation needs an `image_id` and "
            "a `category_id` that the file lists."
        ) from None


def as_text(value: object) -> str:
    """Spells a workbook's or JSON's value as a CSV export would."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def values_of(cell: str) -> dict[str, list[str]]:
    """Returns a cell's distinct values by their dotted keys. Plain text has the key ""."""
    if cell.startswith("['"):  # a list as pandas or NumPy writes it
        return {"": [a or b for a, b in re.findall(r"""'([^']+)'|"([^"]+)\"""", cell)]}
    if cell.startswith(_OPENINGS):
        with contextlib.suppress(ValueError, RecursionError):
            values, tree = collections.defaultdict(list), json.loads(cell)
            for key, value in dict.fromkeys(_leaves(tree, "")):
                values[key].append(value)
            return values
    return {"": [cell]}


def with_plain_columns(records: list[Record]) -> list[Record]:
    """Adds a column for each key within a column of JSON, named in the first row.

    A column with one key only is replaced by its values.
    """
    nested = {at for _, row in records for at, text in enumerate(row) if text.startswith(_OPENINGS)}
    if not nested:
        return records
    (top, header), *rows = records
    names, table = [], [list(row) for _, row in rows]
    for at in sorted(nested):
        found = [values_of(cells[at]) for cells in table]
        keys = list(dict.fromkeys(key for values in found for key in values if key))[:_MAX_KEYS]
        if len(keys) > 1:
            names += [header[at] + key for key in keys]
        for cells, values in zip(table, found, strict=True):
            if len(keys) > 1:
                cells += [as_text(values.get(key)) for key in keys]
            else:
                cells[at] = as_text(next(iter(values.values()), None))
    return [(top, header + names), *zip((line for line, _ in rows), table, strict=True)]


def _leaves(tree: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(tree, list):
        for item in tree:
            yield from _leaves(item, key)
    elif isinstance(tree, dict):
        for name, item in tree.items():
            is_id = len(tree) == 1 and str(name).isdecimal()  # differs from row to row
            yield from _leaves(item, key if is_id else f"{key}.{name}")
    elif text := as_text(tree):
        yield key, text
