"""From a label file to rows of text cells. DuckDB reads tables, and calamine reads workbooks."""

import contextlib
import functools
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import python_calamine

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.data.labels.columns import PATH_HEADERS
from graphprompt.data.labels.folders import split_of
from graphprompt.data.labels.names import key_of
from graphprompt.data.labels.nested import Record, as_text, object_records
from graphprompt.runtime.errors import UserError

MAX_BYTES = 128 * 2**20
MAX_CELLS = 20_000_000
SUPPORTED = "Labels are read from CSV, a workbook, Parquet, JSON Lines or COCO's JSON."

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CSV = """header=false, all_varchar=true, null_padding=true, parallel=false, comment='', quote='"',
    escape='"', max_line_size=$size, buffer_size=$size"""
# an extra last row: DuckDB silently drops all after an open quote, so its absence reveals one
_END = "end"
_FILE_AND_REST = re.compile(
    rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})):?\s+(.*)|(\S*)\s*(.*)", re.IGNORECASE
)


def decode(raw: bytes) -> str:
    import chardet  # slow to import

    encoding = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    return raw.decode(encoding or "utf-8", "replace")


def readings(file: Path) -> Iterator[dict[str, list[Record]]]:
    """Yields the ways to read a file, the likeliest first, each as its tables by worksheet."""
    if not file.is_file():
        raise UserError(f"{file} is not a file. {SUPPORTED}")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB for labels.")
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield _worksheets(file, raw)
        return
    if raw.startswith(b"PAR1"):
        yield {"": _objects(file, raw, "select to_json(row_) from read_parquet($file) row_")}
        return
    if re.search("\0[^\0\x1a]", text := decode(raw)):
        raise UserError(f"{file} is not a text file, or holds a NUL. {SUPPORTED}")
    # concatenated files contain these
    text = re.sub("[\0\x1a\ufeff]", "", re.sub("\r\n?", "\n", text))
    if re.match(r"\s*<[?!]?\w+[\s>]", text):
        raise UserError(
            f"{file} is XML, such as CVAT's or Pascal VOC's annotations. Export them as COCO, or "
            "as ImageNet, which is a folder for each class."
        )
    if re.match(r'((//|#|```).*\n)*\s*((\[\s*)?\{\s*"|\[\s*\[)', text):
        query = "from read_json_objects($file, format='unstructured', maximum_object_size=$size)"
        yield {"": _objects(file, text.encode(), query)}
    else:
        yield from ({"": records} for records in _separated(file, text))


@functools.cache
def _database() -> Any:
    import duckdb  # slow to import

    config: dict[str, Any] = {"threads": 1, "memory_limit": "4GB", "temp_directory": ""}
    config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=config)


def _rows(file: Path, content: bytes, query: str, **values: Any) -> Iterator[tuple]:
    """Runs a query on a temporary copy of the content, since DuckDB treats a path as a glob."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder, _database().cursor() as cursor:
        (copy := Path(folder, "labels")).write_bytes(content)
        size = {"size": len(content) + 2**10} if "$size" in query else {}
        try:
            cursor.execute(query, {"file": str(copy), **size, **values})
            cells = 0
            while rows := cursor.fetchmany(256):
                _check_size(file, cells := cells + len(rows) * len(rows[0]))
                yield from rows
        except duckdb.Error as error:
            cause = str(error).replace(str(copy), file.name).partition("Possible")[0]
            cause = "; ".join(line[:200] for line in cause.partition(": ")[2].splitlines() if line)
            raise UserError(f"Cannot read {file}. {cause[:600]}") from None


def _check_size(file: Path, cells: int, cause: str = "") -> None:
    if cells > MAX_CELLS:
        raise UserError(
            f"{file} has more than the limit of {MAX_CELLS:,} cells{cause}. Delete the rows and "
            "columns that you do not need."
        )


def _check_unpacked(file: Path, size: int) -> None:
    if size > 2 * MAX_BYTES:
        raise UserError(f"{file} unpacks to more than the limit of {MAX_BYTES >> 19} MiB.")


def _separated(file: Path, text: str) -> Iterator[list[Record]]:
    """Yields the rows for each possible separator, starting with DuckDB's guess.

    The guess can be wrong if the labels contain another separator.
    """
    content, lines, guess, failure = f"{text}\n{_END}".encode(), text.split("\n"), ",", None
    with contextlib.suppress(UserError):
        sniff = f"select Delimiter from sniff_csv($file, strict_mode=false, {_CSV})"
        ((guess,),) = _rows(file, text[: 2**16].encode(), sniff)
    unquoted = re.sub('"[^"]*"', "", text).split("\n")
    for mark in dict.fromkeys([guess, *",;\t|", *([" "] if text.startswith('"') else [])]):
        # Left to count the columns itself, DuckDB would drop rows of another length.
        if (width := 1 + max(line.count(mark) for line in unquoted)) > 1:
            query = f"from read_csv($file, auto_detect=false, delim=$mark, columns=$names, {_CSV})"
            try:
                _check_size(file, width * len(unquoted))
                names = dict.fromkeys(map(str, range(width)), "VARCHAR")
                yield _numbered(file, _rows(file, content, query, mark=mark, names=names), lines)
            except UserError as error:
                failure = failure or error
    if failure:
        raise failure
    yield _listed(lines)


def _listed(lines: Sequence[str]) -> list[Record]:
    """Reads lines such as `my cat.jpg tabby cat`, in which only the suffix ends the file's name.

    The rest of a line is one label, or several cells if the file has a header, or if one position
    always holds a number or a split's name.
    """
    found = {at: _FILE_AND_REST.match(x.strip()[:5000]) for at, x in enumerate(lines, 1)}
    rows = {at: (x[1] or x[3], x[2] or x[4] or "") for at, x in found.items() if x and x[0]}
    rows = {at: row for at, row in rows.items() if not row[0].startswith("#")}
    words = [rest.split() for _, rest in rows.values() if rest]
    columns = list(zip(*words[1:], strict=False))
    is_wide = len({*map(len, words[1:])}) == 1 and (
        key_of(next(iter(rows.values()))[0]) in PATH_HEADERS
        or any(all(re.fullmatch(r"[-+\d.]+", x) or split_of(x) for x in {*y}) for y in columns)
    )
    table = {at: [x, *(rest.split() if is_wide else [rest])] for at, (x, rest) in rows.items()}
    width = max(map(len, table.values()), default=0)
    return [(at, cells + [""] * (width - len(cells))) for at, cells in table.items()]


def _numbered(file: Path, rows: Iterable[tuple], lines: Sequence[str]) -> list[Record]:
    """Pairs each row with its line number. DuckDB skips empty lines, and cells may span lines."""
    records, line = [], 0
    for row in rows:
        while line < len(lines) and not lines[line]:
            line += 1
        records.append((line + 1, cells := [text or "" for text in row]))
        line += 1 + "".join(cells).count("\n")
    if not records or records[-1][1][0] != _END:
        raise UserError(f"Line {max(line, 1)} of {file} opens a quote and does not close it.")
    return _filled(records[:-1])


def _filled(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if "".join(record[1]).strip()]


def _objects(file: Path, content: bytes, query: str) -> list[Record]:
    items, size = [], 0
    try:
        for (text,) in _rows(file, content, query):
            _check_unpacked(file, size := size + len(text))
            items += item if isinstance(item := json.loads(text), list) else [item]
        return object_records(file, items)
    except (RecursionError, json.JSONDecodeError):
        raise UserError(f"{file} is not valid JSON, or is nested too deeply. {SUPPORTED}") from None


def _worksheets(file: Path, raw: bytes) -> dict[str, list[Record]]:
    try:
        if raw.startswith(b"PK"):
            _check_extent(file, zipfile.ZipFile(io.BytesIO(raw)))
        book = python_calamine.load_workbook(io.BytesIO(raw))
        shown = python_calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
        return {name: _cells(file, book.get_sheet_by_name(name)) for name in names}
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{file} is an archive, or a workbook that cannot be read ({error}). Save the sheet "
            "as CSV, or unpack the archive."
        ) from None


def _check_extent(file: Path, book: zipfile.ZipFile) -> None:
    """Refuses an oversized workbook before calamine allocates every cell up to the last value."""
    if "xl/workbook.bin" in book.namelist():
        raise UserError(f"{file} is a binary workbook. Save it as .xlsx or CSV.")
    parts = [part for part in book.infolist() if part.filename.endswith(".xml")]
    _check_unpacked(file, sum(part.file_size for part in parts))
    for part in parts:
        pattern = rb"""[<:]c [^<>]*?\br=["']([A-Z]+)(\d{1,9})["'][^<>]*(?<!/)>"""
        rows, columns = 0, {b"A"}
        for found in re.finditer(pattern, book.read(part)):
            rows = max(rows, int(found[2]))
            columns.add(found[1])
        last = max(columns, key=lambda letters: (len(letters), letters))[:9]
        width = functools.reduce(lambda number, letter: 26 * number + letter - 64, last, 0)
        _check_size(file, rows * width, f", as it reaches row {rows:,} and column {last.decode()}")


def _cells(file: Path, sheet: python_calamine.CalamineSheet) -> list[Record]:
    _check_size(file, (sheet.total_height + 1) * (sheet.total_width + 1))
    rows = sheet.to_python(False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a label that is merged down covers those rows
            row[left : left + 1] = rows[top][left : left + 1]
    used = ((line, row) for line, row in enumerate(rows, 1) if row.count("") < len(row))
    return _filled((line, [as_text(value) for value in row]) for line, row in used)
