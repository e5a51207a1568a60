"""From a label file, as tools, spreadsheets and people write it, to rows of path and label."""

import re
from pathlib import Path
from typing import NamedTuple

from graphprompt.data.labels.classes import is_missing
from graphprompt.data.labels.columns import Columns, cell, path_of
from graphprompt.data.labels.formats import readings
from graphprompt.data.labels.label_column import label_columns
from graphprompt.data.labels.names import clean_label
from graphprompt.data.labels.nested import Record, values_of, with_plain_columns
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.paths import ImageIndex
from graphprompt.data.labels.verdicts import denied_rows, truth_of
from graphprompt.runtime.errors import UserError

CHECK = re.compile(r"[gs][0-9a-f]{8}(-(?P<stamp>[0-9]{1,12}-[0-9]{1,12}-[0-9a-f]{8}))?")


class Row(NamedTuple):
    """One row of a label file.

    `given` and `check` are None unless the file has these columns of assignments.csv.
    `denied_by` names the column that marks this row's label as rejected, if there is one.
    """

    line: int
    path: str
    label: str | None
    given: str | None = None
    check: str | None = None
    denied_by: str | None = None


class Table(NamedTuple):
    """A file's rows. `description` says which columns they are from."""

    rows: list[Row]
    columns: Columns
    description: str


def read_table(
    file: Path, images: ImageIndex, options: LabelOptions | None = None, *, literal: bool = False
) -> Table:
    """Reads a label file. With `literal`, for `discover`'s own files, cells are taken as is."""
    columns = _columns(file, images, options or LabelOptions(), literal)
    if columns.named("given") and columns.named("confidence") and columns.check is None:
        raise UserError(
            f"{file} has lost its `check` column, which tells your changes from suggestions. Put "
            "it back, or keep only the rows that you vouch for and the columns path and label."
        )
    literal = literal or columns.check is not None
    paths, used = columns.named("path")[:1], columns.named("label")[:1]
    is_ours = literal and paths and used and not columns.options.label_column
    paths = paths if is_ours else columns.paths()
    _check_shape(columns, paths[-1])
    used = used if is_ours else label_columns(columns, paths)
    labels = [_labels(line, cells, columns, used, literal) for line, cells in columns.records]
    if not literal and not any(labels):
        raise UserError(f"{file} gives no label in {columns.name(used[0])}. {columns.listing()}")
    denied = {} if literal else denied_rows(columns, labels, [*paths, *used])
    rows = []
    for row, (line, cells) in enumerate(columns.records):
        path, given, check = path_of(cells, paths), None, None
        if columns.given is not None and columns.check is not None:
            given, check = (cell(cells, x).strip().lower() for x in (columns.given, columns.check))
        # each of several labels gets its own row, so they are later found to conflict
        if labels[row]:
            rows += [Row(line, path, x, given, check, denied.get(row)) for x in labels[row]]
        elif path.strip():
            rows.append(Row(line, path, None, given, check))
    names = " + ".join(map(columns.name, paths)), columns.name(used[0])
    if len(used) > 1:
        names = names[0], f"{len(used)} columns, {names[1]} to {columns.name(used[-1])}"
    return Table(rows, columns, "paths from {}; labels from {}".format(*names))


def _columns(file: Path, images: ImageIndex, options: LabelOptions, literal: bool) -> Columns:
    """Takes the first reading that has a known header, or a column which names images."""

    def seen(records: list[Record]) -> Columns:
        is_sheet = literal or any("check" in cells and "given" in cells for _, cells in records)
        return Columns(file, records if is_sheet else with_plain_columns(records), images, options)

    first = None
    for tables in readings(file):
        sheets = {name: seen(records) for name, records in tables.items()}
        naming = {name: columns for name, columns in sheets.items() if columns.matches}
        most = max((max(x.matches.values()) for x in naming.values()), default=0)
        naming = {name: x for name, x in naming.items() if _names_files(x, most)}
        columns, *others = list((naming or sheets).values())[: len(naming) or 1] or [seen([])]
        if any(other.header != columns.header for other in others):
            raise UserError(
                f"The worksheets {', '.join(naming)} of {file} all name images, under different "
                "headers. Save the one with the labels as CSV."
            )
        columns.records += [record for other in others for record in other.records]
        if columns.is_understood:
            return columns
        first = first or columns
    return first or seen([])


def _names_files(columns: Columns, most: int) -> bool:
    """Whether a worksheet really names images. A legend's numbers may match 1.jpg by chance."""
    at, count = columns.matches.most_common(1)[0]
    return count == most or not "".join(columns.values(at)).isdecimal()


def _labels(
    line: int, cells: list[str], columns: Columns, used: list[int], literal: bool
) -> list[str]:
    if len(used) > 1:
        texts = {at: text for at in used if not is_missing(text := cell(cells, at).strip())}
        if all(truth_of(x) is not None or x.isdecimal() or not x for x in texts.values()):
            return [columns.name(at) for at, x in texts.items() if x and truth_of(x) is not False]
        return [clean_label(" ".join(texts.values())) or ""]  # such as a genus and a species
    text = cell(cells, used[0])
    if len(values := {"": [text]} if literal else values_of(text)) > 1:
        raise UserError(
            f"Line {line} of {columns.file} holds regions or other nested values, not a class: "
            f"{text[:60]}. Choose a column with {columns.options.typed('label_column', 'NAME')}. "
            f"{columns.listing()}"
        )
    return [label for some in values.values() for label in map(clean_label, some) if label]


def _check_shape(columns: Columns, path: int) -> None:
    """Refuses a separator within a label, and a stray pair of quotes that swallows rows."""
    named = max((at + 1 for at, name in enumerate(columns.header) if name.strip()), default=0)
    for line, cells in columns.records:
        is_aligned = columns.check is not None and CHECK.fullmatch(cell(cells, columns.check))
        if named > 1 and not is_aligned and "".join(cells[named:]).strip():
            raise UserError(
                f"Line {line} of {columns.file} has more cells than the header. Put quotes around "
                "a label that holds the separator, and give each column a name."
            )
        for rest in "".join(cells).split("\n")[1:]:
            pieces = re.split("[,;\t|]", rest)
            is_row = len(pieces) > max(path, columns.check or 1)
            if is_row and columns.images.find(pieces[path].strip('"')).images:
                raise UserError(
                    f"Line {line} of {columns.file} opens a quote and does not close it."
                )
