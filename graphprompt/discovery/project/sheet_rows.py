"""Finds the image that each row of a sheet refers to, even if a spreadsheet has altered the row.

A row's `check` cell ends in a stamp, which holds the image's id, the sheet's revision and two short
checksums called seals. One seal ties the stamp to this store, and the other to the row's path.
"""

import collections
import difflib
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphprompt.data.labels import ImageIndex
from graphprompt.data.labels.classes import is_missing
from graphprompt.data.labels.columns import cell
from graphprompt.data.labels.names import listing
from graphprompt.data.labels.sheet import HEADER, Entry, check, interpret, lost_check, was_written
from graphprompt.data.labels.table import CHECK, Row, Table
from graphprompt.discovery.project.state import NONE, State
from graphprompt.runtime.errors import UserError

_SHOWN = ("clustered", "given", "suggestion")  # the classes that an old row may have shown


class Stamp(NamedTuple):
    """A row's image and revision, and whether the row still has the path it was written with."""

    image: int
    revision: int
    has_own_path: bool = True


class ImageFinder(NamedTuple):
    """Looks up images by a path that the user typed. `images` has the id of each of the `paths`."""

    paths: ImageIndex
    images: np.ndarray

    def find(self, path: str, partial: bool = True) -> list[int]:
        match = self.paths.find(path, partial)
        return self.images[list(match.images)].tolist() if self.paths.is_own(match) else []


def stamps(state: State, images: np.ndarray) -> list[str]:
    revision, paths = state.facts.last_edit, state.paths[images]
    pairs = zip(images.tolist(), paths, strict=True)
    return [
        f"{image}-{revision}-{_seal(state.facts.id, image, revision)}{_seal(path.strip())}"
        for image, path in pairs
    ]


def read_stamp(row: Row, state: State) -> Stamp | None:
    """Returns None for a row that was typed, is of format 1, or is from another discovery."""
    if not ((found := CHECK.fullmatch(str(row.check))) and found["stamp"]):
        return None
    image, revision, seals = found["stamp"].split("-")
    if seals[:4] != _seal(state.facts.id, image, revision) or int(image) >= len(state.images):
        return None
    return Stamp(int(image), int(revision), seals[4:] == _seal(row.path.strip()))


class SheetRows:
    """A sheet's rows, matched to the store's images.

    Attributes:
        rows: Each image's parsed row and that row's revision, by image id.
        revision: The oldest revision of any row.
        notes: Warnings about rows and columns that were ignored or repaired.
    """

    def __init__(
        self, file: Path, table: Table, state: State, finder: ImageFinder, written: int
    ) -> None:
        """`written` is the file's revision, which is used if no row has a stamp."""
        self._file, self._state, self._finder = file, state, finder
        self._marks = state.marks()
        self._restored: list[str] = []
        self._unmatched: list[str] = []
        found = [read_stamp(row, state) for row in table.rows]
        has_checks = any(CHECK.fullmatch(str(row.check)) for row in table.rows)
        default = 0 if has_checks else written
        self.revision = min((stamp.revision for stamp in found if stamp), default=default)
        placed = self._place(table.rows, found)
        self.rows: dict[int, tuple[Entry, int]] = {}
        entries = interpret([row for row, _ in placed], file)
        for entry, (_, stamp) in zip(entries, placed, strict=True):
            if entry.row.check is None:
                entry = entry._replace(edited=True)
            self._add(entry, stamp)
        self._check_encoding()
        for image, (entry, revision) in self.rows.items():
            if entry.edited and is_missing(entry.label or "") and entry.label not in state.names:
                self.rows[image] = entry._replace(label=None), revision  # as an empty cell does
        self.notes = [
            *listing(
                f"Paths that were changed in {file.name}, as Replace All does, are restored",
                self._restored,
            ),
            *listing(
                f"Rows of {file.name} that name no single image are left out", self._unmatched
            ),
            *listing(
                f"Only the `label` column of {file.name} gives labels. These columns are not "
                "read, and are kept in the folder `edited`",
                _added_columns(table),
            ),
        ]

    def _add(self, entry: Entry, stamp: Stamp) -> None:
        """Adds a row. If an image has several rows, the edited one wins."""
        if stamp.image == NONE:
            if entry.edited:
                count = len(self._finder.find(entry.row.path))
                self._unmatched.append(
                    f"line {entry.row.line}: {entry.row.path} matches {count} images"
                )
            return
        other, _ = self.rows.get(stamp.image, (None, 0))
        if other and other.edited and entry.edited and other.label != entry.label:
            raise UserError(
                f"Lines {other.row.line} and {entry.row.line} of {self._file} give "
                f"{self._state.paths[stamp.image]} different labels. Delete one of them."
            )
        if entry.edited or not other:
            self.rows[stamp.image] = entry, stamp.revision

    def _place(self, rows: Sequence[Row], found: Sequence[Stamp | None]) -> list[tuple[Row, Stamp]]:
        listed = {stamp.image for stamp in found if stamp and stamp.has_own_path}
        placed: list[tuple[Row, Stamp]] = []
        typed: list[Row] = []
        unstamped: list[Row] = []
        for row, stamp in zip(rows, found, strict=True):
            if not stamp:
                (unstamped if CHECK.fullmatch(str(row.check)) else typed).append(row)
            elif stamp.has_own_path:
                placed.append((row, stamp))
            elif stamp.image in listed:  # a row was copied, and given another path
                typed.append(row._replace(given="yes", check=""))
            else:
                self._check_alignment(row, stamp, listed)
                placed.append((row, stamp))
        placed += self._place_by_path(unstamped)
        listed = {stamp.image for _, stamp in placed}
        for row in typed:
            images = self._finder.find(row.path)
            image = images[0] if len(images) == 1 else NONE
            if images and image not in listed and row.given == "" and self._suggests(image, row):
                raise lost_check(row, self._file)
            placed.append((row, Stamp(image, self.revision)))
        return placed

    def _suggests(self, image: int, row: Row) -> bool:
        is_own = image != NONE and self._state.paths[image] == row.path
        return is_own and not self._marks.confirmed[image] and self._marks.names[image] == row.label

    def _check_alignment(self, row: Row, stamp: Stamp, listed: set[int]) -> None:
        """Handles a row whose path has changed since it was written.

        If the path is now another image's, the columns were sorted separately, which is an error.
        Otherwise Replace All has changed the path, and the original is restored.
        """
        named = {*self._finder.find(row.path, partial=False)}
        if named - listed - {stamp.image} and not was_written(row, row.label):
            raise UserError(
                f"Line {row.line} of {self._file} has the `check` of another image, as when only "
                "some columns are sorted. Undo that, or empty `check` and set `given` to yes in "
                "the rows whose labels are right, and delete the others."
            )
        if stamp.image not in named:
            self._restored.append(f"{row.path} is read as {self._state.paths[stamp.image]}")

    def _place_by_path(self, rows: Sequence[Row]) -> list[tuple[Row, Stamp]]:
        """Matches rows without a stamp, as in format 1, to images by their paths.

        If a path has changed, the row's checksum of file name and label still finds the image.
        """
        if not rows:
            return []
        fields, names, known = self._state.images, self._state.names, self._state.paths
        order = np.argsort(fields["row"] != NONE, kind="stable").tolist()
        by_path = dict(zip(known[order], order, strict=True))
        images = [
            by_path.get(row.path, next(iter(self._finder.find(row.path, partial=False)), NONE))
            for row in rows
        ]
        counts = collections.Counter(images)
        unlisted = collections.defaultdict(list)
        for image in {*by_path.values()} - counts.keys():
            written = {self._marks.names[image], *names[[fields[f][image] for f in _SHOWN]]}
            for label in written - {None} or names[:-1]:
                unlisted[check(known[image], label, False)[1:]].append(known[image])
        placed = []
        for row, image in zip(rows, images, strict=True):
            is_lost = image == NONE or (counts[image] > 1 and not was_written(row, row.label))
            if is_lost and (paths := unlisted.get(str(row.check)[1:])):
                (path,) = difflib.get_close_matches(row.path, paths, 1, 0)
                self._restored.append(f"{row.path} is read as {path}")
                row, image = row._replace(path=path), by_path[path]
            placed.append((row, Stamp(image, 0)))
        return placed

    def _check_encoding(self) -> None:
        """Refuses class names that lost characters because the sheet was saved as Windows-1252."""
        names = {*self._state.names[:-1]}
        lost = {n.encode("cp1252", "replace").decode("cp1252"): n for n in sorted(names)}
        for entry, _ in self.rows.values():
            if entry.edited and entry.label in lost and entry.label not in names:
                raise UserError(
                    f"{self._file} was saved in another encoding, which turned {lost[entry.label]} "
                    f"into {entry.label}. Save it again as CSV UTF-8, or type the name anew."
                )


def _added_columns(table: Table) -> list[str]:
    columns = table.columns
    filled = {
        at for _, cells in columns.records for at in range(len(cells)) if cell(cells, at).strip()
    }
    ours = {at for name in HEADER for at in columns.named(name)[:1]}
    return [columns.name(at) for at in sorted(filled - ours)]


def _seal(*parts: object) -> str:
    return f"{zlib.crc32(' '.join(map(str, parts)).encode()) & 0xFFFF:04x}"
