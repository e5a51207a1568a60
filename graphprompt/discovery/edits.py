"""Reading the edited assignments.csv of an output folder, whatever a spreadsheet did to it."""

import collections
import csv
import difflib
import functools
import io
import warnings
from pathlib import Path

from graphprompt.data.labels import ImageIndex, warn_about
from graphprompt.data.labels.columns import cell
from graphprompt.data.labels.sheet import HEADER, Entry, check, interpret, lost_check, was_written
from graphprompt.data.labels.table import CHECK, Row, Table, read_table
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import unescape_cell


def stored_name(path: str, images: ImageIndex) -> str:
    """Resolves a path that `discover` wrote to its image's name, or else returns it unchanged.

    Partial matches are refused: a file of the same name elsewhere is another image.
    """
    found, above = images.find(path, partial=False)
    is_certain = len(found) == 1 and above in ("", images.root_name)
    return images.names[found[0]] if is_certain else path


def warn_about_other_sheets(folder: OutputFolder, label_file: Path | None) -> None:
    """Warns about copies such as assignments.xlsx, whose edits the user may expect to count."""
    read = {file.resolve() for file in (folder.assignments, label_file) if file}
    for file in sorted(folder.path.glob("[Aa]ssignments*")):
        if file.resolve() not in read:
            warnings.warn(
                f"{file} is not read. If it holds edits, save it as {folder.assignments.name} or "
                "give it to --labels.",
                stacklevel=2,
            )


class EditedSheet:
    """The sheet as it is now, compared with what the last result wrote."""

    def __init__(self, folder: OutputFolder, images: ImageIndex) -> None:
        self._folder, self._file, self._images = folder, folder.assignments, images
        self._record = folder.record()

    def entries(self) -> dict[str, Entry]:
        """Returns each row by its image's name. Of an image's rows, an edited one counts."""
        table = read_table(self._file, self._images)
        if table.columns.check is None:
            raise UserError(
                f"{self._file} has lost its `given` or `check` column, and would be overwritten. "
                "Move it out of the folder, and give it to --labels if all its rows are labels."
            )
        self._check_encoding(table)
        self._warn_about_added_columns(table)
        rows = self._with_restored_paths(table.rows)
        rows = [*(row for row in rows if CHECK.fullmatch(str(row.check))), *self._added(rows)]
        entries: dict[str, Entry] = {}
        for entry in sorted(interpret(rows, self._file), key=lambda e: (e.edited, e.row.check)):
            name = stored_name(entry.row.path, self._images)
            if (other := entries.get(name)) and other.edited and other.label != entry.label:
                raise UserError(
                    f"Lines {other.row.line} and {entry.row.line} of {self._file} give {name} "
                    "different labels. Delete one of them."
                )
            entries[name] = entry
        return entries

    @functools.cached_property
    def written(self) -> dict[str, tuple[str, bool]]:
        """Each path's label as last written, and whether it was given. Empty without the cache."""
        file = self._folder.written_assignments
        if not file.exists() or digest(content := file.read_bytes()) != self._record.get(
            "assignments"
        ):
            return {}
        _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        return {unescape_cell(row[0]): (unescape_cell(row[1]), row[2] == "yes") for row in rows}

    def _with_restored_paths(self, rows: list[Row]) -> list[Row]:
        """Finds by its check the image of a row whose path has changed, as under Replace All."""
        names = [stored_name(row.path, self._images) for row in rows]
        present, counts = {*self._images.names}, collections.Counter(names)

        def is_lost(row: Row, name: str) -> bool:
            if name in present or name in self.written:  # cat/1.jpg may have become dog/1.jpg
                return counts[name] > 1 and not was_written(row, row.label)
            return True

        pairs = zip(rows, names, strict=True)
        lost = {row.line: row for row, name in pairs if row.check and is_lost(row, name)}
        unlisted = collections.defaultdict(list)
        for name in {*(self.written or present)} - {*names} if lost else ():
            labels = self.written[name][:1] if self.written else self._record.get("class_names", ())
            for label in labels:
                unlisted[check(name, label, False)[1:]].append(name)
        restored = {
            line: difflib.get_close_matches(row.path, paths, 1, 0)[0]
            for line, row in lost.items()
            if (paths := unlisted.get(str(row.check)[1:]))
        }
        warn_about(
            f"Paths that were changed in {self._file}, as Replace All does, are restored",
            [f"{lost[line].path} is read as {path}" for line, path in restored.items()],
        )
        return [row._replace(path=restored.get(row.line, row.path)) for row in rows]

    def _added(self, rows: list[Row]) -> list[Row]:
        """Returns the rows that the user typed, whose paths may be partial."""
        listed = {row.path for row in rows if CHECK.fullmatch(str(row.check))}
        added, unmatched = [], []
        for row in (row for row in rows if not CHECK.fullmatch(str(row.check))):
            is_suggestion = self.written.get(row.path) == (row.label, False)
            if is_suggestion and row.path not in listed and not row.given:
                raise lost_check(row, self._file)
            found, above = self._images.find(row.path)
            if len(found) == 1 and above in ("", self._images.root_name):
                added.append(row._replace(path=self._images.names[found[0]]))
            else:
                unmatched.append(
                    f"line {row.line}: {row.path} matches {len(found) * (not above)} images"
                )
        warn_about(f"Rows added to {self._file} that name no single image are left out", unmatched)
        return added

    def _check_encoding(self, table: Table) -> None:
        """Refuses a sheet that Excel misread and saved again: its garbled names are no edits."""
        before = {name for name in self._record.get("class_names", ()) if not name.isascii()}
        if table.is_windows_1252 and (gone := before - {row.label for row in table.rows}):
            raise UserError(
                f"{self._file} was saved in another encoding, and no longer has the label "
                f"{min(gone)}. Replace its garbled form throughout, and save it as CSV UTF-8."
            )

    def _warn_about_added_columns(self, table: Table) -> None:
        columns = table.columns
        filled = {
            at
            for _, cells in columns.records
            for at in range(len(cells))
            if cell(cells, at).strip()
        }
        ours = {at for name in HEADER for at in columns.named(name)[:1]}
        warn_about(
            f"Only the `label` column of {self._file} gives labels. These columns are not read, "
            f"and are kept in {self._folder.edited}",
            [columns.name(at) for at in sorted(filled - ours)],
        )
