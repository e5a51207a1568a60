"""Writes assignments.csv, and finds the rows that the user has changed.

Each row carries a checksum of what was written. So the user's edits can be told from suggestions in
any copy of the file, of any age, even after a name was replaced throughout the sheet.
"""

import codecs
import contextlib
import functools
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphprompt.data.labels.names import path_parts, warn_about
from graphprompt.data.labels.table import CHECK, Row
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import csv_bytes

HEADER = ("path", "label", "given", "confidence", "check")
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


class Entry(NamedTuple):
    """One row of the sheet.

    `label` is the label that the user gave or confirmed, and None for an unchanged suggestion.
    """

    row: Row
    label: str | None
    edited: bool = False


def assignments_csv(
    paths: Iterable[str],
    labels: Iterable[str],
    given: Iterable[bool],
    stamps: Iterable[str],
    confidence: Iterable[float] | None = None,
) -> bytes:
    """Writes the sheet with a byte-order mark, without which Excel misreads accents.

    A row's stamp tells the discovery which image it is about, and when it was written.
    """
    rows = [
        [path, label, "yes" if known else "no", check(path, label, known, stamp)]
        for path, label, known, stamp in zip(paths, labels, given, stamps, strict=True)
    ]
    if confidence is None:
        return codecs.BOM_UTF8 + csv_bytes([name for name in HEADER if name != "confidence"], rows)
    pairs = zip(rows, confidence, strict=True)
    whole = ([*row[:-1], round(float(sure), 4), row[-1]] for row, sure in pairs)
    return codecs.BOM_UTF8 + csv_bytes(HEADER, whole)


def check(path: str, label: str | None, given: bool, stamp: str = "") -> str:
    """Returns a row's checksum. It starts with a letter, so that it never looks like a number.

    Rows of format 1 have no stamp, and the file's name takes its place.
    """
    text = "/".join([*([stamp] if stamp else path_parts(path)[-1:]), label or ""])
    checksum = f"{'g' if given else 's'}{zlib.crc32(text.encode()):08x}"
    return f"{checksum}-{stamp}" if stamp else checksum


def interpret(rows: Sequence[Row], origin: object) -> list[Entry]:
    """Decides which rows give labels.

    In a plain label file all rows do. In assignments.csv only the given and the changed rows do.
    """
    if not rows or rows[0].check is None:
        return [Entry(row, row.label) for row in rows]
    return [_entry(row, origin) for row in _without_reformatting(rows, origin)]


def lost_check(row: Row, origin: object) -> UserError:
    return UserError(
        f"Line {row.line} of {origin} has lost its `check`, which tells your changes from "
        "suggestions. Put it back, or in such rows set `given` to yes or delete the row."
    )


def _entry(row: Row, origin: object) -> Entry:
    if row.given not in (*_YES, *_NO):
        raise UserError(f"Line {row.line} of {origin} has given={row.given!r}. Use yes or no.")
    if row.label and row.given and row.given in _NO and not CHECK.fullmatch(str(row.check)):
        raise lost_check(row, origin)
    was_given, is_given = str(row.check).startswith("g"), row.given in _YES
    if not was_written(row, row.label):
        return Entry(row, row.label, edited=was_given or row.label is not None)
    if is_given:
        return Entry(row, row.label, edited=not was_given)
    return Entry(row, None, edited=was_given)


def was_written(row: Row, label: str | None) -> bool:
    """Whether the row had this label when it was written."""
    written = str(row.check)
    return written[1:] == check(row.path, label, False, written.partition("-")[2])[1:]


def _without_reformatting(rows: Sequence[Row], origin: object) -> list[Row]:
    """Restores labels that a spreadsheet reformatted: 007 as 7, or 2024-01-05 as 1/5/24."""
    intact = {row.label for row in rows if was_written(row, row.label)}
    originals = {
        row.line: (row.label, spelling)
        for row in rows
        for spelling in _earlier_spellings(row.label or "")
        if spelling not in intact and was_written(row, spelling)
    }
    pairs = sorted(set(originals.values()))
    warn_about(
        f"A spreadsheet seems to have reformatted labels in {origin}, which are restored",
        [f"{saved} is read as {original}" for saved, original in pairs],
    )
    typed = {saved: original for saved, original in pairs if saved not in intact}
    return [
        row._replace(
            label=originals[row.line][1]
            if row.line in originals
            else typed.get(row.label, row.label)
        )
        for row in rows
    ]


@functools.lru_cache(maxsize=4096)
def _earlier_spellings(label: str) -> list[str]:
    """Lists what a spreadsheet may have turned into `label`. A row's check tells if it did."""
    if not label.isascii():
        with contextlib.suppress(UnicodeError):  # UTF-8 that was opened as Windows-1252
            return [label.encode("cp1252").decode()]
    if label in ("TRUE", "FALSE"):
        return [label.lower(), label.title()]
    if label.isdecimal():
        padded = (label.zfill(width) for width in range(len(label) + 1, 13))
        return [f"{label}.0", f"{label}.00", *padded]
    if re.fullmatch(r"\d+\.\d+", label):
        return [f"{label}0", f"{label}00"]
    if date := re.fullmatch(r"(\d\d?)[./-](\d\d?)[./-](\d\d|\d{4})", label):
        first, second, year = (part.zfill(2) for part in date.groups())
        years = [year] if len(year) == 4 else [f"19{year}", f"20{year}"]
        return [f"{y}-{a}-{b}" for y in years for a, b in ((first, second), (second, first))]
    return []
