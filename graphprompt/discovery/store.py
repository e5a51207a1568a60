"""Where the user's edits are kept: corrections.csv and edits.json, behind one lock.

`discover`, `sort` and any number of review servers share them. Each change is made under the
lock, to what the files hold at that moment, so no writer undoes another's work.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from graphprompt.data.labels import ImageIndex
from graphprompt.data.labels.table import read_table
from graphprompt.discovery.edits import stored_name
from graphprompt.discovery.output import OutputFolder
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import csv_bytes

_NOTES = "edits.json"
_LOCK = ".edits.lock"
_LOCK_SECONDS = 120


class Edits(NamedTuple):
    """What the store holds, each by the image's path.

    Attributes:
        labels: the corrections, which outrank all other labels. None withdraws a label.
        suggested: the class that the page gave an unconfirmed image, as by merging its cluster.
            It lasts until the next clustering.
        taken: the check and label of the sheet's row that the image's correction came from.
        superseded: the same, where the page has changed the image since. A spreadsheet that is
            still open saves such a row again and again, and it must not count again.
    """

    labels: dict[str, str | None]
    suggested: dict[str, str]
    taken: dict[str, list[str | None]]
    superseded: dict[str, list[str | None]]


def stamp(file: Path) -> tuple[int, ...] | None:
    """Returns a value that changes whenever the file does."""
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(folder: OutputFolder) -> object:
    """Returns a value that changes whenever anybody writes to the store."""
    return stamp(folder.corrections), stamp(folder.path / _NOTES)


@contextlib.contextmanager
def locked(folder: OutputFolder) -> Iterator[None]:
    """Keeps other threads and programs from writing edits or a result. It may be nested."""
    try:
        held = filelock.FileLock(folder.path / _LOCK, is_singleton=True).acquire(_LOCK_SECONDS)
    except filelock.Timeout:
        raise UserError(
            f"Another program has been writing to {folder} for {_LOCK_SECONDS} seconds. "
            f"If it is suspended, resume or stop it. If none is running, delete {_LOCK} there."
        ) from None
    with held:
        yield


class EditStore:
    """The edits of one discovery. `edits` is up to date within `locked`, and is never mutated."""

    def __init__(self, folder: OutputFolder, images: ImageIndex) -> None:
        self._folder, self._images, self._notes = folder, images, folder.path / _NOTES
        self._stamps: object = None
        self.edits = Edits({}, {}, {}, {})

    @contextlib.contextmanager
    def locked(self) -> Iterator[Edits]:
        """Keeps other writers out, and reads what they have written."""
        with locked(self._folder):
            if (now := stamps(self._folder)) != self._stamps:
                self.edits, self._stamps = self._read(), now
            yield self.edits

    def write(self, edits: Edits) -> None:
        """Replaces the edits, within `locked`. If that fails, the earlier ones stay."""
        earlier = self.edits
        self._write_labels(edits, earlier)
        try:
            if edits[1:] != earlier[1:]:
                notes = {name: getattr(edits, name) for name in Edits._fields[1:]}
                self._folder.write_json(self._notes, notes)
        except BaseException:
            self._write_labels(earlier, edits)
            raise
        self.edits, self._stamps = edits, stamps(self._folder)

    def _write_labels(self, edits: Edits, on_disk: Edits) -> None:
        if edits.labels != on_disk.labels:
            rows = ((path, label or "") for path, label in edits.labels.items())
            self._folder.write(self._folder.corrections, csv_bytes(("path", "label"), rows))

    def _read(self) -> Edits:
        file, images = self._folder.corrections, self._images
        rows = read_table(file, images, literal=True).rows if file.exists() else []
        notes = self._folder.read_json(self._notes)
        return Edits(
            {stored_name(row.path, images): row.label for row in rows},
            *(notes.get(name, {}) for name in Edits._fields[1:]),
        )
