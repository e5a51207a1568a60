"""From a label file, as tools, spreadsheets and people write it, to rows of path and label."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.labels.columns import Columns, cell, count_matches, find_header
from graphprompt.data.labels.folders import UNLABELLED
from graphprompt.data.labels.formats import DELIMITERS, Grid, Record, read_grids
from graphprompt.data.labels.names import ImageIndex, clean_label, warn_about
from graphprompt.data.labels.nested import values_of, with_plain_columns
from graphprompt.data.labels.one_hot import is_set
from graphprompt.data.labels.options import LabelOptions
from graphprompt.runtime.errors import UserError

CHECK = re.compile(r"[gs][0-9a-f]{8}(-(?P<stamp>[0-9]{1,12}-[0-9]{1,12}-[0-9a-f]{8}))?")

_HEADER_ROWS = 30


class Row(NamedTuple):
    """One row of a label file.

    `given` and `check` are None unless the file has these columns of assignments.csv.
    """

    line: int
    path: str
    label: str | None
    given: str | None = None
    check: str | None = None


class Table(NamedTuple):
    """A file's rows. `description` says which columns they are from."""

    rows: list[Row]
    columns: Columns
    description: str


def read_table(
    file: Path, images: ImageIndex, options: LabelOptions | None = None, *, literal: bool = False
) -> Table:
    """Reads a label file. Where no header names the columns, `images` tell them apart.

    JSON within a cell is unpacked, except in assignments.csv and if `literal`.
    """
    options = options or LabelOptions()
    grids = read_grids(file)
    try:
        worksheet, records = _best_grid(file, grids, images, options)
    except csv.Error as error:
        raise UserError(
            f"Cannot read {file}: {error}. Look for a quote that is not closed."
        ) from None
    literal = literal or any({"given", "check"} <= {*cells} for _, cells in records)
    columns = Columns(file, records if literal else with_plain_columns(records), images, options)
    if columns.named("given") and columns.named("confidence") and columns.check is None:
        raise UserError(
            f"{file} has lost its `check` column, which tells your changes from suggestions. Put "
            "it back, or keep only the rows that you vouch for and the columns path and label."
        )
    rows: list[Row] = []
    for line, cells in columns.records:
        _check_shape(file, line, cells, columns, images)
        text = cell(cells, columns.labels[0])
        if len(values := {"": [text]} if literal else values_of(text)) > 1:
            raise UserError(
                f"Line {line} of {file} holds regions or other nested values, not a class: "
                f"{text[:60]}. Choose a column with {options.typed('label_column', 'NAME')}. "
                f"{columns.listing()}"
            )
        rows += _rows(line, cells, columns, next(iter(values.values()), [""]))
    paths = " + ".join(columns.name(at) for at in (*columns.folders, columns.path))
    labels = columns.name(columns.labels[0])
    if len(columns.labels) > 1:
        labels = (
            f"{len(columns.labels)} one-hot columns, {labels} to {columns.name(columns.labels[-1])}"
        )
    where = f", in the worksheet {worksheet}" * bool(worksheet)
    return Table(rows, columns, f"paths from {paths}; labels from {labels}{where}")


def _best_grid(
    file: Path, grids: list[Grid], images: ImageIndex, options: LabelOptions
) -> tuple[str, list[Record]]:
    """Prefers a table with a header at its top, then the one that names the most images."""

    def has_header(grid: Grid) -> bool:
        return find_header(itertools.islice(grid.records(), _HEADER_ROWS), options) is not None

    def matches(grid: Grid) -> int:
        return max(
            count_matches(with_plain_columns(list(grid.records())), images).values(), default=0
        )

    usual = [grid for grid in grids if not grid.is_last_resort]
    headed = [grid for grid in usual if not grid.worksheet and has_header(grid)]
    if headed:
        return "", list(headed[0].records())
    counts = {grid: matches(grid) for grid in usual}
    if not any(counts.values()):
        counts |= {grid: matches(grid) for grid in grids if grid.is_last_resort}
    best = max(counts, key=lambda grid: (counts[grid] > 0, has_header(grid), counts[grid]))
    others = [grid.worksheet for grid, count in counts.items() if count and grid is not best]
    if best.worksheet:
        warn_about(f"Only {best.worksheet} in {file} is read, not the other worksheets", others)
    return best.worksheet, list(best.records())


def _rows(line: int, cells: list[str], columns: Columns, labels: list[str]) -> Iterator[Row]:
    """Yields a record's row. Several labels give a row each, which then conflict."""
    path = columns.path_of(cells, columns.folders)
    if len(columns.labels) > 1:
        marked = (columns.name(at) for at in columns.labels if is_set(cell(cells, at)))
        labels = [name for name in marked if name.lower() not in UNLABELLED] or [""]
    rest = [
        cell(cells, at).strip().lower() for at in (columns.given, columns.check) if at is not None
    ]
    for label in labels:
        if path.strip() or label.strip():
            yield Row(line, path, clean_label(label), *rest)


def _check_shape(
    file: Path, line: int, cells: list[str], columns: Columns, images: ImageIndex
) -> None:
    """Refuses a separator within a label, and an open quote: both would change labels silently."""
    is_aligned = columns.check is not None and CHECK.fullmatch(cell(cells, columns.check))
    extra = cells[len(columns.header) :] if columns.is_header_certain and not is_aligned else []
    if any(text.strip() for text in extra):
        raise UserError(
            f"Line {line} of {file} has more cells than the header. "
            "Put quotes around a label that holds the separator."
        )
    for column, text in enumerate(cells):
        for rest in text.splitlines()[1:]:
            pieces, used = re.split(f"[{DELIMITERS}]", rest), (columns.path, *columns.labels)
            if column not in used:  # a note, which may mention an image, unless that is a whole row
                is_whole = len(pieces) > max(*used, columns.check or 0)
                pieces = [pieces[columns.path]] if is_whole else []
            if any(images.find(piece.strip('"')).images for piece in pieces):
                raise UserError(f"Line {line} of {file} opens a quote and does not close it.")
