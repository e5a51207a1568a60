"""assignments.csv and corrections.csv: written from the store, and read for the user's changes."""

import contextlib
import itertools
import os
import re
import time
import warnings
from pathlib import Path

import numpy as np

from graphprompt.data.labels import ImageIndex
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.data.labels.table import read_table
from graphprompt.discovery.project.folder import OutputFolder, digest
from graphprompt.discovery.project.sheet_edits import SheetEdit, take_back
from graphprompt.discovery.project.sheet_rows import ImageFinder, SheetRows, stamps
from graphprompt.discovery.project.state import State
from graphprompt.discovery.project.store import Store
from graphprompt.runtime.errors import UserError

_QUIET_SECONDS = 0.5  # a file that is unchanged for this long has been saved completely


def assignments(state: State) -> bytes:
    """Returns assignments.csv with every edit in it."""
    images = state.present()
    fields, (names, confirmed) = state.images[images], state.marks(images)
    is_placed = confirmed & (names != state.names[fields["clustered"]])
    confidence = np.where(is_placed, 1, fields["confidence"])
    return assignments_csv(state.paths[images], names, confirmed, stamps(state, images), confidence)


def corrections(state: State) -> bytes:
    images = np.flatnonzero(state.corrected())
    marks, paths = state.marks(images), state.paths[images]
    labels = np.where(marks.confirmed, marks.names, "")
    content = assignments_csv(paths, labels, marks.confirmed, stamps(state, images))
    # The header holds the revision too, in case the user deletes every row.
    return content.replace(b"check", b"check,after edit %d" % state.facts.last_edit, 1)


class Sheets:
    """Keeps assignments.csv and corrections.csv in step with a store, in both directions.

    `finder` looks up the paths that the user types. By default it knows the last result's images.
    """

    def __init__(self, store: Store, finder: ImageFinder | None = None) -> None:
        self._store, self._folder, self._finder = store, store.folder, finder
        self._files = self._folder.corrections, self._folder.assignments
        self._read_at: dict[Path, object] = {}
        self._problems: dict[Path, UserError] = {}

    def follow(self) -> str:
        """Stores the user's changes in the files as edits, and returns a description of them."""
        with self._store.locked():
            texts = [self._follow(file) for file in self._files]
        for problem in self._problems.values():
            raise problem.with_traceback(None)
        return "; ".join(filter(None, texts))

    def update(self, *, only_corrections: bool = False) -> bool:
        """Rewrites the files that are out of date. Returns whether assignments.csv was written."""
        with self._store.locked():
            self.follow()
            self._write(self._folder.corrections)
            return not only_corrections and self._write(self._folder.assignments)

    def write(self) -> None:
        """Rewrites both files unconditionally, as is needed after a new result."""
        with self._store.locked():
            for file in self._files:
                self._write(file, always=True)

    def _write(self, file: Path, always: bool = False) -> bool:
        is_sheet = file == self._folder.assignments
        while True:
            state = self._store.state
            _, revision = state.facts.sheets.get(file.name, ("", 0))
            is_due = always or revision < state.facts.last_edit or not file.exists()
            if not is_due or not (is_sheet or file.exists() or state.corrected().any()):
                return False
            content = assignments(state) if is_sheet else corrections(state)
            self.follow()  # the user may have saved it in the meantime
            if self._store.state is state:
                break
        self._folder.write(file, content)
        draft = state.draft()
        draft.facts.sheets[file.name] = digest(content), state.facts.last_edit
        self._store.save(draft)
        return True

    def _follow(self, file: Path) -> str:
        """Reads a file if it has changed. After an OSError, the next call reads it again."""
        if (stamp := _stamp(file)) == self._read_at.get(file, ()):
            return ""
        self._problems.pop(file, None)
        known, _ = self._store.state.facts.sheets.get(file.name, ("", 0))
        text = ""
        if stamp and digest(file.read_bytes()) != known:
            _wait_until_saved(file)
            stamp = _stamp(file)
            try:
                text = self._take(file)
            except UserError as error:
                self._problems[file] = error
        self._read_at[file] = stamp
        return text

    def _take(self, file: Path) -> str:
        store, state, is_sheet = self._store, self._store.state, file == self._folder.assignments
        if not (content := file.read_bytes()).strip():
            return ""
        finder = self._finder or _result_finder(state)
        _, written = state.facts.sheets.get(file.name, ("", 0))
        table = read_table(file, finder.paths, literal=True)
        if is_sheet and table.columns.check is None:
            raise UserError(
                f"{file} has lost its `given` or `check` column, and would be overwritten. "
                "Move it out of the folder, and give it to --labels if all its rows are labels."
            )
        age = re.search(r"after edit (\d{1,12})", " ".join(table.columns.header))
        rows = SheetRows(file, table, state, finder, int(age[1]) if age else written)
        take_back(store, file.name, rows, written)
        edit = SheetEdit(store, file.name, rows)
        if not is_sheet:
            edit.forget_unlisted()
        _keep_copy(self._folder, file, content)
        text, notes = edit.text(), [*edit.notes(), *rows.notes]
        edit.draft.facts.sheets[file.name] = digest(content), written
        store.save(edit.draft, "sheet", text, notes=notes, seen=(file.name, edit.seen))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        has_edits = store.state.facts.last_edit > state.facts.last_edit
        return text or (f"{file.name} took back changes" if has_edits else "")


def _result_finder(state: State) -> ImageFinder:
    images, root = state.present(), Path(state.facts.roots[-1] if state.facts.roots else "")
    return ImageFinder(ImageIndex(state.paths[images].tolist(), root.name), images)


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


def _keep_copy(folder: OutputFolder, file: Path, content: bytes) -> None:
    """Keeps a copy of an edited sheet, since it may hold more than labels, such as notes."""
    for number in itertools.count(1):
        copy = folder.edited / f"{file.stem}-{number}.csv"
        if not copy.exists():
            folder.write(copy, content)
        if copy.read_bytes() == content:
            return


def _stamp(file: Path) -> tuple[int, ...] | None:
    """Returns a value that changes whenever the file does."""
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _wait_until_saved(file: Path) -> None:
    """Waits until a file stops changing. In a half-saved sheet, a cut label looks like an edit."""
    with contextlib.suppress(FileNotFoundError):
        while 0 <= (age := time.time() - file.stat().st_mtime) < _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS - age)
