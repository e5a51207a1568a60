"""discovery.sqlite, which `discover`, `sort` and any number of review servers share.

Every change takes one file lock, and applies to what the store holds at that moment. SQLite's own
locks and its write-ahead log are off, because network drives do not support them.
"""

import contextlib
import dataclasses
import errno
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import numpy as np

from graphprompt.discovery.project.class_names import JUNK
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.state import CLASS, EDITABLE, IMAGE, NONE, Facts, State
from graphprompt.runtime.errors import UserError

_LOCK = ".edits.lock"
_LOCK_SECONDS = 120
_SAMPLE = 4
_IMAGE_COLUMNS = ", ".join(f'"{name}"' for name in IMAGE.names or ())
_SCHEMA = f"""
CREATE TABLE facts (value);
CREATE TABLE images (id INTEGER PRIMARY KEY, version, path, {_IMAGE_COLUMNS});
CREATE INDEX images_by_version ON images (version);
CREATE TABLE classes (id INTEGER PRIMARY KEY, name, source, is_merged);
CREATE TABLE log (
    number INTEGER PRIMARY KEY, time, origin, text, notes, sample, undone_by, classes, images
);
CREATE TABLE sheet_rows (
    file, image, revision, label, is_edited, edit, PRIMARY KEY (file, image, revision)
);
"""

Origin = Literal["page", "sheet", "undo", "result", "files"]
_USERS = ("page", "sheet", "undo")


class Event(NamedTuple):
    """A line of the log.

    Attributes:
        sample: The ids of a few of the images that it changed.
        undone_by: The version that undid it, 0 if it is in effect, or NONE if it cannot be undone.
    """

    number: int
    time: float
    origin: Origin
    text: str
    notes: list[str]
    sample: list[int]
    undone_by: int


class Changes(NamedTuple):
    """The values before and after an edit.

    Attributes:
        images: The `EDITABLE` fields, by image id.
        classes: The name and `is_merged`, by entry.
    """

    images: dict[int, tuple[list[int], list[int]]]
    classes: dict[int, tuple[tuple[str, bool], tuple[str, bool]]]


class SeenRow(NamedTuple):
    """A changed row of a sheet as it was last read. `edit` numbers its last edit, or is NONE."""

    label: str | None
    is_edited: bool
    edit: int


SeenRows = dict[tuple[int, int], SeenRow]  # by image, and the revision at which it was written


@contextlib.contextmanager
def locked(folder: OutputFolder) -> Iterator[None]:
    """Keeps other threads and programs from writing edits or a result. It may be nested."""
    if not folder.record_file.exists():  # taking the lock would create the folder again
        raise UserError(f"{folder} has been moved or deleted. Open it at its new place.")
    try:
        held = filelock.FileLock(folder.path / _LOCK, is_singleton=True).acquire(_LOCK_SECONDS)
    except filelock.Timeout:
        raise UserError(
            f"Another program has been writing to {folder} for {_LOCK_SECONDS} seconds. "
            f"If it is suspended, resume or stop it. If none is running, delete {_LOCK} there."
        ) from None
    with held:
        yield


class Store:
    """The store of one folder. Call its methods within `locked`, which also refreshes `state`."""

    def __init__(self, folder: OutputFolder, file: Path | None = None) -> None:
        self.folder, self._file = folder, file or folder.store
        self.state = State(
            np.zeros(0, IMAGE), np.zeros(0, object), np.zeros(0, CLASS), Facts("", NONE)
        )

    @classmethod
    @contextlib.contextmanager
    def creating(cls, folder: OutputFolder) -> Iterator["Store"]:
        """Yields an empty store, which appears in the folder only once it has been filled."""
        store = cls(folder, partial := folder.store.with_name(".discovery.partial"))
        for file in folder.path.glob(f"{partial.name}*"):
            file.unlink()
        partial.touch()
        with store._transaction() as database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO facts VALUES (?)", [_json(Facts())])
            database.execute("INSERT INTO classes VALUES (0, ?, ?, 0)", [JUNK, JUNK])
        with store.locked():
            yield store
            partial.replace(folder.store)

    @contextlib.contextmanager
    def locked(self) -> Iterator[State]:
        """Locks out other writers, and yields the state with their changes loaded."""
        with locked(self.folder):
            self._load()
            yield self.state

    def save(
        self,
        draft: State,
        origin: Origin = "files",
        text: str = "",
        *,
        notes: Sequence[str] = (),
        seen: tuple[str, SeenRows] = ("", {}),
        undone: Mapping[int, int] = {},
    ) -> int:
        """Saves `draft` as the new state in one transaction, and returns the new version.

        Args:
            draft: A changed draft of the current state.
            origin: Where the change came from.
            text: The line for the log. If both this and `notes` are empty, nothing is logged.
            notes: Warnings to show the user with that line.
            seen: A sheet's name, and its changed rows to remember.
            undone: The new `undone_by` of earlier edits, by their numbers.
        """
        old, facts = self.state, draft.facts
        number = facts.version = old.facts.version + 1
        edited = _image_changes(old, draft) if origin in _USERS else {}
        changes = Changes(edited, _class_changes(old, draft))
        if changes.images or changes.classes:
            draft.images["edited"][list(changes.images)] = facts.last_edit = number
        can_be_undone = facts.last_edit == number and origin in ("page", "sheet")
        images = np.flatnonzero(_differ(old.images, draft.images) | _differ(old.paths, draft.paths))
        entries = np.flatnonzero(_differ(old.classes, draft.classes))
        with self._transaction() as database:
            database.execute("UPDATE facts SET value = ?", [_json(facts)])
            rows = zip(
                images.tolist(), draft.paths[images], draft.images[images].tolist(), strict=True
            )
            database.executemany(
                f"REPLACE INTO images VALUES (?, ?, ?{', ?' * len(IMAGE.descr)})",
                ((image, number, path, *values) for image, path, values in rows),
            )
            database.executemany(
                "REPLACE INTO classes VALUES (?, ?, ?, ?)",
                ((int(entry), *draft.classes[entry].tolist()) for entry in entries),
            )
            database.executemany(
                "REPLACE INTO sheet_rows VALUES (?, ?, ?, ?, ?, ?)",
                ((seen[0], *key, *row) for key, row in seen[1].items()),
            )
            database.executemany("UPDATE log SET undone_by = ?2 WHERE number = ?1", undone.items())
            if text or notes:
                sample = json.dumps([*changes.images][:_SAMPLE])
                line = number, time.time(), origin, text, json.dumps(notes), sample
                lists = (json.dumps([*each.items()]) for each in (changes.classes, changes.images))
                database.execute(
                    "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*line, 0 if can_be_undone else NONE, *lists),
                )
        self.state = draft
        return number

    def events(self, count: int) -> list[Event]:
        """The latest lines of the log, the newest first. Undoing and redoing are left out."""
        return self._events("origin != 'undo' ORDER BY number DESC LIMIT ?", count)

    def event(self, number: int) -> Event | None:
        return next(iter(self._events("number = ?", number)), None)

    def next_to_undo(self) -> Event | None:
        return next(iter(self._events("undone_by = 0 ORDER BY number DESC LIMIT 1")), None)

    def next_to_redo(self) -> Event | None:
        """The edit that was undone last, unless a new one has been made since."""
        newest = "SELECT max(number) FROM log WHERE undone_by >= 0"
        where = f"undone_by > ({newest}) ORDER BY undone_by DESC LIMIT 1"
        return next(iter(self._events(where)), None)

    def changes(self, number: int) -> Changes:
        """Returns what the edit with this number changed, or no changes if there is none."""
        found = self._select("SELECT images, classes FROM log WHERE number = ?", number)
        return Changes(*(dict(json.loads(text)) for text in (found[0] if found else ("[]", "[]"))))

    def names_since(self, version: int) -> dict[str, str]:
        """Maps the name that each class had at `version` to its current name.

        Renamings made in a sheet are not applied, since that sheet already shows the new name.
        """
        then, now = self.state.classes[["name", "is_merged"]].tolist(), self.state.names
        where = "number > ? AND classes != '[]' ORDER BY number DESC"
        for origin, text in self._select(f"SELECT origin, classes FROM log WHERE {where}", version):
            for entry, (old, _) in json.loads(text):
                then[entry] = tuple(old)
                now[entry] = None if origin == "sheet" else now[entry]
        # Of several entries with one name, the first that was not merged counts.
        order = sorted(range(len(then)), key=lambda entry: (then[entry][1], entry), reverse=True)
        return {then[entry][0]: now[entry] or then[entry][0] for entry in order}

    def seen_rows(self, file: str) -> SeenRows:
        rows = self._select("SELECT * FROM sheet_rows WHERE file = ?", file)
        return {(image, revision): SeenRow(*rest) for _, image, revision, *rest in rows}

    def _events(self, where: str, *values: int) -> list[Event]:
        rows = self._select(f"SELECT {', '.join(Event._fields)} FROM log WHERE {where}", *values)
        return [
            Event(*row)._replace(notes=json.loads(row[4]), sample=json.loads(row[5]))
            for row in rows
        ]

    def _load(self) -> None:
        """Refreshes `state`, reading only the images that have changed."""
        old, facts = self.state, Facts(**json.loads(self._select("SELECT * FROM facts")[0][0]))
        if old.facts.id not in ("", facts.id) or facts.version < old.facts.version:
            raise UserError(f"{self.folder} has been replaced by another discovery. Open it again.")
        if facts.version == old.facts.version:
            return
        classes = self._select("SELECT name, source, is_merged FROM classes ORDER BY id")
        new = State(old.images, old.paths, np.array(classes, CLASS), facts)
        query = f"SELECT id, path, {_IMAGE_COLUMNS} FROM images WHERE version > ?"
        with self._transaction() as database:
            found = database.execute(query, [old.facts.version])
            rows = np.fromiter(found, [("id", np.int64), ("path", object), *IMAGE.descr])
        new.add_images([""] * int(rows["id"].max(initial=NONE) + 1 - len(old.images)))
        new.images[rows["id"]] = rows[list(IMAGE.names or ())]
        new.paths[rows["id"]] = rows["path"]
        self.state = new

    def _select(self, query: str, *values: object) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Opens the file for one transaction only, so no edit goes to a folder that has moved."""
        address = f"{self._file.as_uri()}?mode=rw&nolock=1"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._file)) from error
            raise UserError(
                f"Cannot use {self._file}: {error}. If it is lost or damaged, restore it, or give "
                f"--out another folder and --labels {self.folder.assignments}."
            ) from error


def changes_between(old: State, new: State) -> Changes:
    """What an edit has changed. Both states have the same images."""
    return Changes(_image_changes(old, new), _class_changes(old, new))


def _image_changes(old: State, new: State) -> dict[int, Any]:
    images = np.flatnonzero(_differ(old.images[EDITABLE], new.images[EDITABLE]))
    pairs = zip(*(state.images[EDITABLE][images].tolist() for state in (old, new)), strict=True)
    return dict(zip(images.tolist(), pairs, strict=True))


def _class_changes(old: State, new: State) -> dict[int, Any]:
    before, after = (state.classes[["name", "is_merged"]].tolist() for state in (old, new))
    pairs = enumerate(zip(before, after, strict=False))
    return {entry: pair for entry, pair in pairs if pair[0] != pair[1]}


def _differ(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Whether each record of `new` is changed, or is beyond the end of `old`."""
    return np.append(old != new[: len(old)], np.ones(len(new) - len(old), bool))


def _json(facts: Facts) -> str:
    return json.dumps(dataclasses.asdict(facts))
