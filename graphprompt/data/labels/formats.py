"""From a label file of any supported format to rows of text cells."""

import csv
import functools
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.runtime.errors import UserError

MAX_BYTES = 128 * 2**20
DELIMITERS = ",;\t|"
SUPPORTED = (
    "Labels are read from CSV, a workbook or JSON Lines, with one image and its label a row."
)

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_PADDING = "\0\x1a\ufeff"  # what old or joined files hold between rows
_FILE_AND_REST = re.compile(
    rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})):?\s+(.*)|(\S*)\s*(.*)", re.IGNORECASE
)

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


class Grid(NamedTuple):
    """One way to see a file as a table: by one separator, or as one of its worksheets."""

    rows: Callable[[], Iterable[Record]]
    worksheet: str = ""
    is_last_resort: bool = False

    def records(self) -> Iterator[Record]:
        """Yields the rows that are not empty."""
        for line, cells in self.rows():
            cells = [cell.strip(_PADDING) for cell in cells]
            if any(cell.strip() for cell in cells):
                yield line, cells


def decode(raw: bytes) -> tuple[str, str]:
    """Returns a file's text, and the name of its encoding."""
    import chardet  # slow to import

    encoding = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    return raw.decode(encoding or "utf-8", "replace"), encoding or ""


def read_grids(file: Path) -> list[Grid]:
    """Returns the tables that a file may be."""
    if not file.is_file():
        raise UserError(f"{file} is not a file. {SUPPORTED}")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB for labels.")
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _worksheets(file, raw)
    text, encoding = decode(raw)
    if re.search("\0[^\0\x1a]", text):
        raise UserError(f"{file} is not a text file, or holds a NUL. {SUPPORTED}")
    if encoding == "Windows-1252":
        warnings.warn(
            f"{file} is not UTF-8, and was read as Windows-1252. If its labels look garbled, save "
            "it as CSV UTF-8.",
            stacklevel=2,
        )
    if re.match(r"\s*<(\?xml|annotation)", text):
        raise UserError(f"{file} is XML, such as CVAT's or Pascal VOC's annotations. {SUPPORTED}")
    if re.match(r'((//|#|```).*\n)*\s*\[?\s*\{\s*"', text):
        return [Grid(functools.partial(_json_rows, file, text))]
    grids = [Grid(functools.partial(_separated, text, mark)) for mark in DELIMITERS]
    by_spaces = functools.partial(_quoted if text.startswith('"') else _spaced, text)
    return [*grids, Grid(by_spaces, is_last_resort=True)]


def _separated(text: str, delimiter: str) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _quoted(text: str) -> Iterable[Record]:
    """Reads quoted cells between spaces. R numbers such rows in a column without a header."""
    (line, header), *rows = _separated(text, " ")
    is_numbered = all(len(cells) == len(header) + 1 for _, cells in rows if cells)
    return [(line, [""] * is_numbered + header), *rows]


def _spaced(text: str) -> Iterable[Record]:
    """Splits lines after the file name, so that it and the label may hold spaces.

    What follows is several cells if it is all numbers, or if a header has a name for each.
    """
    matches = (_FILE_AND_REST.match(line.strip()) for line in text.splitlines())
    rows = [(match[1] or match[3], match[2] or match[4] or "") for match in matches if match]
    rests = [rest for _, rest in rows if rest]
    has_header = bool(rows) and "." not in rows[0][0] and "." in rows[len(rows) // 2][0]
    is_wide = (has_header and len({len(rest.split()) for rest in rests}) == 1) or all(
        re.fullmatch(r"[-+\d.\s]+", rest) for rest in rests[1:] or rests
    )
    split = ([path, *(rest.split() if is_wide else [rest])] for path, rest in rows)
    return enumerate(([cell.strip('"') for cell in cells] for cells in split), 1)


def _worksheets(file: Path, raw: bytes) -> list[Grid]:
    def rows(values: Iterable[Iterable[object]]) -> Iterable[Record]:
        return enumerate(([as_text(value) for value in row] for row in values), 1)

    try:
        book = python_calamine.load_workbook(io.BytesIO(raw))
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise UserError(
            f"{file} is an archive, or a workbook that cannot be read ({error}). "
            "Save the sheet as CSV."
        ) from None
    return [Grid(functools.partial(rows, values), name) for name, values in sheets.items()]


def _json_rows(file: Path, text: str) -> Iterator[Record]:
    """Reads objects: one a line, in a list, or within a single object."""
    items, decoder, line, end = [], json.JSONDecoder(), 1, 0
    try:
        while found := re.compile(rf"[^\s{_PADDING}]").search(text, end):
            line += text.count("\n", end, found.start())
            item, end = decoder.raw_decode(text, found.start())
            items += list(enumerate(item, 1)) if isinstance(item, list) else [(line, item)]
            line += text.count("\n", found.start(), end)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. Mend it there.") from None
    if not all(isinstance(item, dict) for _, item in items):
        raise UserError(f"{file} holds JSON values that are not objects. {SUPPORTED}")
    if {"images", "annotations"} <= items[0][1].keys():
        raise UserError(f"{file} holds COCO annotations. {SUPPORTED}")
    if len(items) == 1:
        items = list(enumerate(_objects_within(items[0][1]), 1))
    keys = list(dict.fromkeys(key for _, item in items for key in item))
    yield 0, keys
    yield from ((line, [as_text(item.get(key)) for key in keys]) for line, item in items)


def _objects_within(whole: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the rows of a table that is written as one object."""
    values = list(whole.values())
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # by column, as pandas writes it
            return [{name: cells.get(row) for name, cells in whole.items()} for row in values[0]]
        return [{"key": key, **value} for key, value in whole.items()]
    if all(key.lower().endswith(IMAGE_SUFFIXES) for key in whole):
        return [{"path": path, "label": label} for path, label in whole.items()]
    lists = [value for value in values if isinstance(value, list)]
    tables = [rows for rows in lists if len(rows) > 1 and all(isinstance(r, dict) for r in rows)]
    if len(lists) == len(values) and len({*map(len, lists)}) == 1 and not tables:
        return [dict(zip(whole, row, strict=True)) for row in zip(*lists, strict=True)]
    return max(tables, key=len, default=[whole])


def as_text(value: object) -> str:
    """Spells a workbook's or JSON's value as a CSV export would."""
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)
