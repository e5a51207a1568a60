"""Writes CSV and Markdown tables, escaping text that would be read as a formula or as markup."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# A cell that a spreadsheet would run, or that already looks like our escape of one.
_FORMULA = re.compile(r"'*[\s]*[=+\-@]|'*[\t\r]")


def printable(name: str) -> str:
    """Spells a file name's non-UTF-8 bytes as %XX, so that any editor preserves them."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", name)


def escape_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Writes rows as CSV in UTF-8. Strings are escaped and numbers are not."""
    text = io.StringIO()
    for row in (header, *rows):
        csv.writer(text).writerow(escape_cell(x) if isinstance(x, str) else x for x in row)
    return printable(text.getvalue()).encode()


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = "|" + "---|" * len(header) + "\n"
    return markdown_row(header) + rule + "".join(map(markdown_row, rows))


def markdown_row(cells: Iterable[str]) -> str:
    # An underscore within a word is not markup, and config values are full of them.
    escaped = (re.sub(r"([\\`*\[\]<>|&~]|\b_|_\b)", r"\\\1", cell) for cell in cells)
    return "| " + " | ".join(" ".join(cell.split()) for cell in escaped) + " |\n"
