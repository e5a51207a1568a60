"""From a label file, as spreadsheets and people write it, to rows of path and label."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.discovery.names import ImageIndex, clean_label
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import unescape_cell

MAX_BYTES = 128 * 2**20

_DELIMITERS = ",;\t|"
_HEADER_ROWS = 30
# Compared without case, spaces and punctuation. The earlier name is preferred.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filename", "file", "fname"),
    *("imagefile", "imagefilename", "imagename", "image", "img", "photo", "picture", "imageid"),
    *("paths", "files", "filenames", "images", "name", "id"),
)
_LABEL_HEADERS = (
    *("label", "labels", "labelname", "classname", "class", "classlabel", "categoryname"),
    *("category", "species", "breed", "tag", "target", "type", "classid", "labelid", "categoryid"),
)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS_1252 = {0xDC00 + b: bytes([b]).decode("cp1252", "replace") for b in range(128, 256)}
_EXPECTED = "Give a header `path,label`, then one image and its label a row."

_Record = tuple[int, list[str]]  # the line on which it starts, and its cells


class Row(NamedTuple):
    """`given` and `check` are None unless the file has these columns of assignments.csv."""

    line: int
    path: str
    label: str | None
    given: str | None = None
    check: str | None = None


class _Layout(NamedTuple):
    header: list[str]
    records: list[_Record]
    path: int
    label: int


def read_rows(file: Path, images: ImageIndex) -> list[Row]:
    """The rows below the header. Where no header names the columns, `images` tell them apart."""
    text = _read_text(file)
    try:
        layout = _by_header(file, text, images) or _by_content(file, text, images)
    except csv.Error as error:
        raise UserError(
            f"Cannot read {file}: {error}. Look for a quote that is not closed."
        ) from None
    header = layout.header
    if {"given", "confidence"} <= {*header} and "check" not in header:
        raise UserError(
            f"{file} has lost its `check` column, which tells your changes from suggestions. Put "
            "it back, or keep only the rows that you vouch for and the columns path and label."
        )
    extras = [header.index(name) for name in ("given", "check") if {"given", "check"} <= {*header}]
    rows = []
    for line, cells in layout.records:
        _check_shape(file, line, cells, len(header), images)
        path, label, *rest = (_cell(cells, at) for at in (layout.path, layout.label, *extras))
        if path.strip() or label.strip():
            rows.append(Row(line, path, clean_label(label), *(x.strip().lower() for x in rest)))
    return rows


def _read_text(file: Path) -> str:
    if not file.is_file():
        raise UserError(f"{file} is not a file. Give --labels a CSV file.")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB for labels.")
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{file} is a workbook or an archive. Save the sheet as CSV.")
    encoding = next((name for bom, name in _BYTE_ORDER_MARKS.items() if raw.startswith(bom)), None)
    if not encoding and raw[:200].count(0) > len(raw[:200]) / 4:
        encoding = "utf-16-be" if raw[:200:2].count(0) > raw[1:200:2].count(0) else "utf-16-le"
    text = raw.decode(encoding, "replace") if encoding else raw.decode("utf-8", "surrogateescape")
    if "\0" in (text := text.rstrip("\0\x1a")) or (encoding and "\ufffd" in text):
        raise UserError(f"{file} is not a text file, or holds a NUL. Save it as CSV in UTF-8.")
    # Byte by byte, since Excel keeps the UTF-8 that it misread and adds its own encoding.
    if (mended := text.translate(_WINDOWS_1252)) != text:
        message = f"{file} is not UTF-8, and was read as Windows-1252. Check its accented labels."
        warnings.warn(message, stacklevel=2)
    return mended.replace("\ufeff", "")


def _records(text: str, delimiter: str, most: int | None = None) -> list[_Record]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    records: list[_Record] = []
    line = 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            records.append((line, cells))
        if len(records) == most:
            break
        line = reader.line_num + 1
    return records


def _by_header(file: Path, text: str, images: ImageIndex) -> _Layout | None:
    for delimiter in _DELIMITERS:
        for position, (_, cells) in enumerate(_records(text, delimiter, _HEADER_ROWS)):
            header = _header(cells)
            paths, labels = _columns(header, _PATH_HEADERS), _columns(header, _LABEL_HEADERS)
            if paths and labels:
                records = _records(text, delimiter)[position + 1 :]
                if len(paths) > 1:
                    hits = _hits(records, images)
                    paths.sort(key=lambda column: -hits[column])
                return _Layout(header, records, paths[0], _label_column(file, cells, labels))
    return None


def _by_content(file: Path, text: str, images: ImageIndex) -> _Layout:
    """The column that names the most images holds the paths."""
    tables = [_records(text, delimiter) for delimiter in _DELIMITERS]
    counted = [(_hits(records, images), records) for records in tables]
    hits, records = max(counted, key=lambda pair: max(pair[0].values(), default=0))
    if not hits:
        raise UserError(
            f"Found no row in {file} with a label and one of the images, such as "
            f"{images.names[0]}. {_EXPECTED}"
        )
    path = hits.most_common(1)[0][0]

    def is_data(cells: list[str]) -> bool:
        name = _cell(cells, path)
        return bool(images.find(name).images) or name.strip().lower().endswith(IMAGE_SUFFIXES)

    first = next(position for position, (_, cells) in enumerate(records) if is_data(cells))
    above, records = records[first - 1][1] if first else [], records[first:]
    if labels := [at for at in _columns(_header(above), _LABEL_HEADERS) if at != path]:
        return _Layout(_header(above), records, path, _label_column(file, above, labels))
    filled = {at for _, cells in records for at, cell in enumerate(cells) if cell.strip()} - {path}
    if len(filled) != 1:
        raise UserError(f"Cannot tell which column of {file} holds the labels. {_EXPECTED}")
    return _Layout([], records, path, filled.pop())


def _hits(records: list[_Record], images: ImageIndex) -> Counter[int]:
    """By column. A name with a suffix counts double, as a row number may look like one without."""
    hits: Counter[int] = Counter()
    for _, cells in records:
        for column in range(len(cells) if len(cells) > 1 else 0):
            if images.find(_cell(cells, column)).images:
                hits[column] += 1 + ("." in cells[column])
    return hits


def _header(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _columns(header: list[str], names: tuple[str, ...]) -> list[int]:
    return [at for name in names for at, found in enumerate(header) if found == name]


def _label_column(file: Path, cells: list[str], columns: list[int]) -> int:
    names = [cells[at].strip() for at in columns]
    if len(names) > 1 and _header(names).count("label") != 1:
        warnings.warn(
            f"{file} has the columns {', '.join(names)}, and the labels were taken from the first "
            "of these. To choose another, name it `label`.",
            stacklevel=2,
        )
    return columns[0]


def _cell(cells: list[str], column: int) -> str:
    return unescape_cell(cells[column]) if column < len(cells) else ""


def _check_shape(file: Path, line: int, cells: list[str], width: int, images: ImageIndex) -> None:
    """Refuses the two slips that would silently change labels."""
    if width and any(cell.strip() for cell in cells[width:]):
        raise UserError(
            f"Line {line} of {file} has more cells than the header. "
            "Put quotes around a label that holds the separator."
        )
    for cell in cells:
        for rest in cell.splitlines()[1:]:
            if any(images.find(piece).images for piece in re.split(f"[{_DELIMITERS}]", rest)):
                raise UserError(f"Line {line} of {file} opens a quote and does not close it.")
