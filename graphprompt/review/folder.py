"""A discovery on disk, as the page and `sort` see it: its last result, with the edits on top."""

import contextlib
import functools
import os
import re
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphprompt.data.labels import ImageIndex, LabelOptions, describe_labels
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.discovery import store
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.output import OutputFolder, digest, is_discovery
from graphprompt.discovery.stored import read_result
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

_QUIET_SECONDS = 0.5  # after which a spreadsheet program has finished saving


class Marks(NamedTuple):
    """For some images, each one's class name and whether the user vouches for it."""

    labels: np.ndarray
    confirmed: np.ndarray

    def of(self, rows: np.ndarray) -> "Marks":
        return Marks(self.labels[rows], self.confirmed[rows])


def searchable(text: str) -> str:
    """Folds case, and composes accents as keyboards type them."""
    return unicodedata.normalize("NFC", text.casefold())


class Result:
    """The last result as it was written. `summary` says how it came about, by heading."""

    def __init__(self, folder: OutputFolder) -> None:
        self.found, record = read_result(folder), folder.record()
        self.paths, self.root = self.found.paths, self.found.root
        self.marks = Marks(np.array(self.found.labels, object), self.found.given)
        self.embeddings = self.found.embeddings
        self.rows = {path: row for row, path in enumerate(self.paths)}
        self.options = LabelOptions(**record.get("label_options", {}))
        self.last_novel_number: int = record.get("last_novel_number", 0)
        self.title = printable(self.root.name) if self.root and self.root.name else folder.path.name
        understood = record.get("understood") or describe_labels(
            self.marks.labels[self.marks.confirmed].tolist(), "the last run", {}
        )
        images = f"{len(self.paths):,}" + f" in {record.get('source')}" * bool(self.root)
        if folder.skipped.exists():
            images += f". Files that could not be read are listed in {folder.skipped.name}"
        self.summary = {"Images": images, **understood, **record.get("facts", {})}

    def file(self, row: int) -> Path:
        """Returns an image's file. Stored paths spell bytes that are not UTF-8 as %XX."""
        assert self.root
        if (file := self.root / self.paths[row]).exists():
            return file
        return Path(re.sub("%([89A-F][0-9A-F])", lambda x: chr(0xDC00 + int(x[1], 16)), str(file)))

    @functools.cached_property
    def searchable_paths(self) -> list[str]:
        return [searchable(path) for path in self.paths]


class _Untouched(NamedTuple):
    """An image before this program's first edit of it. The dict is empty or has its correction."""

    marks: tuple[str, bool]
    correction: dict[str, str | None]


class DiscoveryFolder:
    """Reads and edits a discovery, beside any other programs that do.

    Attributes:
        result, marks: the last result, and every image's class now, as of the last `locked`.
        problem: why a file that has changed cannot be read, if so. What was read before stands.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not is_discovery(path):
            raise UserError(
                f"{path} holds no discovery. Give the folder that `graphprompt discover` wrote, "
                "which is its --out."
            )
        self.files = OutputFolder(path)
        self.problem: str | None = None
        self._stamps: object = None
        with store.locked(self.files):
            self._read_result()
            self._follow()

    def __str__(self) -> str:
        return str(self.files)

    def has_changed(self) -> bool:
        """Whether `locked` would find anything new. Quick enough to ask every second."""
        return self._stamps != self._stamps_now()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out, and takes in what they and the sheet have changed."""
        with store.locked(self.files):
            if self.has_changed():
                self._follow()
            yield

    def save(self, rows: np.ndarray, marks: Marks) -> None:
        """Stores new marks for some images. They are on disk when this returns."""
        for label in {*marks.labels}:
            if not self.result.options.label(label):
                raise UserError(f"--no-label made {label} mean unlabelled. Choose another name.")
        with self.locked(), self._corrections.store.locked() as before:
            edits = store.Edits(*map(dict, before))  # type: ignore[arg-type]
            for row, label, confirmed in zip(rows, *marks, strict=True):
                self._edit(edits, row, label, confirmed)
            self._corrections.store.write(edits)
            self._follow()

    def sheet(self) -> bytes:
        """Returns assignments.csv as it would be with every edit in it."""
        with self.locked():
            result, (labels, confirmed) = self.result, self.marks
        placed = confirmed & (labels != result.marks.labels)
        confidence = np.where(placed, 1, result.found.confidence)
        return assignments_csv(result.paths, labels, confirmed, confidence)

    def update_sheet(self) -> bool:
        """Writes the edits into assignments.csv, unless it cannot be read. Says whether it did."""
        with self.locked():
            if self.problem or not differs(self.marks, self.result.marks).any():
                return False
            files, content = self.files, self.sheet()
            # In this order, the sheet or its copy matches the record whenever a write fails.
            files.write(files.assignments, content)
            files.write_record(files.record() | {"assignments": digest(content), "pending": {}})
            files.write(files.written_assignments, content)
            self._corrections.written(content, {})
        return True

    def _edit(self, edits: store.Edits, row: int, label: str, confirmed: bool) -> None:
        """An image that is put back as it was leaves no correction to overrule later labels."""
        path, now = self.result.paths[row], (self.marks.labels[row], self.marks.confirmed[row])
        correction = {path: edits.labels[path]} if path in edits.labels else {}
        untouched = self._untouched.setdefault(row, _Untouched(now, correction))
        if (label, confirmed) == untouched.marks:
            edits.labels.pop(path, None)
            edits.labels.update(untouched.correction)
        elif confirmed or now[1]:
            edits.labels[path] = label if confirmed else None
        edits.suggested.pop(path, None)
        if not confirmed and label != self.result.marks.labels[row]:
            edits.suggested[path] = label
        if path in edits.taken:
            edits.superseded[path] = edits.taken.pop(path)

    def _result_stamps(self) -> object:
        return store.stamp(self.files.written_assignments), store.stamp(self.files.embeddings)

    def _stamps_now(self) -> object:
        return self._result_stamps(), store.stamp(self.files.assignments), store.stamps(self.files)

    def _read_result(self) -> None:
        self.result, self._result_read = Result(self.files), self._result_stamps()
        root = self.result.root
        index = ImageIndex(self.result.paths, root.name if root else "")
        self._corrections = Corrections(self.files, index)
        self._untouched: dict[int, _Untouched] = {}

    def _follow(self) -> None:
        """Reads whatever has changed. A full disk is an error, and the next call tries again."""
        _wait_until_saved(self.files.assignments)
        stamps, self.problem = self._stamps_now(), None
        try:
            if self._result_read != self._result_stamps():
                self._read_result()
            self._corrections.collect()
        except UserError as error:
            self.problem = str(error)
        self.marks = self._with_edits(self._corrections.store.edits)
        self._stamps = stamps

    def _with_edits(self, edits: store.Edits) -> Marks:
        rows, marks = self.result.rows, Marks(*(column.copy() for column in self.result.marks))
        for path in edits.suggested.keys() & rows.keys():
            if not marks.confirmed[rows[path]] or path in edits.labels:
                marks.labels[rows[path]] = edits.suggested[path]
        names = {text: self.result.options.label(text) for text in {*edits.labels.values()}}
        for path in edits.labels.keys() & rows.keys():
            row, label = rows[path], names[edits.labels[path]]
            marks.labels[row], marks.confirmed[row] = label or marks.labels[row], bool(label)
        return marks


def differs(one: Marks, other: Marks) -> np.ndarray:
    """Returns, for each image, whether its marks differ."""
    return (one.labels != other.labels) | (one.confirmed != other.confirmed)


def _wait_until_saved(file: Path) -> None:
    """Waits while a file is being written. In half a sheet, a cut label would look like an edit."""
    with contextlib.suppress(FileNotFoundError):
        while 0 <= (age := time.time() - file.stat().st_mtime) < _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS - age)
