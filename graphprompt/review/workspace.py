"""The open discovery: it follows the folder as others change it, and applies the page's edits."""

import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphprompt.discovery.clustering import JUNK
from graphprompt.review.folder import DiscoveryFolder, Marks, differs
from graphprompt.review.grouping import Grouping
from graphprompt.review.jobs import Job
from graphprompt.runtime.errors import UserError

_UNDO_STEPS = 1000


class Conflict(UserError):
    """An edit of images that have changed since the page last showed them."""


class Change(NamedTuple):
    """What to set for some images. None keeps what each of them has."""

    rows: Sequence[int]
    label: str | None = None
    confirmed: bool | None = None


class Saved(NamedTuple):
    """`edit` is the number by which to undo it, or None if no image changed.

    `skipped` counts the images that an undo left alone, because they have changed since.
    """

    edit: int | None
    changed: int
    skipped: int = 0


class View(NamedTuple):
    """All that the page shows at one moment.

    Attributes:
        version: grows with every change.
        numbering: the version since which row numbers have meant the same images.
        moved: for each image that the last regrouping moved, the class that it came from.
    """

    grouping: Grouping
    version: int
    numbering: int
    moved: dict[int, str]


class _Edit(NamedTuple):
    rows: np.ndarray
    before: Marks
    after: Marks


class Workspace:
    """Serves any number of tabs. An edit returns once it is on disk."""

    def __init__(self, folder: DiscoveryFolder) -> None:
        self.folder = folder
        self.jobs = {"regroup": Job("Regrouping"), "sort": Job("Sorting")}
        self._lock = threading.Lock()
        self._edits: dict[int, _Edit] = {}
        self._numbers = itertools.count(1)
        with folder.locked():
            grouping = Grouping(folder.result, folder.marks)
        self.view, self._followed = View(grouping, 1, 1, {}), grouping.marks
        self._changed_at = np.ones(len(grouping.labels), int)

    def refresh(self) -> View:
        """Takes in what the sheet, `discover` or another server has written."""
        with self._lock:
            # Sorting reads the folder too, and may have been the first to see a change.
            if self.folder.has_changed() or self.folder.marks is not self._followed:
                with self.folder.locked():
                    self._follow_folder()
        return self.view

    def apply(self, changes: Sequence[Change], seen: int) -> Saved:
        """Makes the changes in order, unless one of their images changed after version `seen`."""
        with self._lock, self.folder.locked():
            self._follow_folder()
            grouping = self.view.grouping
            rows = np.unique(np.array([row for change in changes for row in change.rows], int))
            if seen < self.view.numbering or (self._changed_at[self.checked(rows)] > seen).any():
                raise Conflict(
                    "Nothing was changed, because some of these images have just been changed "
                    "elsewhere. Look at them again, and repeat the edit if it is still right."
                )
            labels, confirmed = grouping.labels.copy(), grouping.confirmed.copy()
            for change in changes:
                if change.label is not None:
                    labels[list(change.rows)] = change.label
                if change.confirmed is not None:
                    confirmed[list(change.rows)] = change.confirmed
            for row in rows[(labels[rows] == JUNK) & ~confirmed[rows]]:
                labels[row] = self._class_after_junk(row)
            return self._save(rows, Marks(labels, confirmed).of(rows))

    def undo(self, number: int) -> Saved:
        """Reverts an edit. That is an edit too, so undoing it redoes the first."""
        with self._lock, self.folder.locked():
            self._follow_folder()
            if number not in self._edits:
                raise Conflict("That edit is too old to undo, or the images have changed since.")
            rows, before, after = self._edits[number]
            stands = ~self._differs(rows, after)
            saved = self._save(rows[stands], before.of(stands))
            return saved._replace(skipped=int((~stands).sum()))

    def checked(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """The rows as an array. Refuses numbers that are no image's."""
        count = len(self.view.grouping.labels)
        if len(rows) and not 0 <= min(rows) <= max(rows) < count:
            raise UserError(f"Images are numbered from 0 to {count - 1}. Reload the page.")
        return np.array(rows, int)

    def _class_after_junk(self, row: int) -> str:
        grouping = self.view.grouping
        if (last := grouping.result.marks.labels[row]) != JUNK and last in grouping.groups:
            return last
        nearest = grouping.nearest_classes(grouping.result.embeddings[row])
        return nearest[0] if nearest else grouping.unused_name()

    def _differs(self, rows: np.ndarray, marks: Marks) -> np.ndarray:
        return differs(self.view.grouping.marks.of(rows), marks)

    def _save(self, rows: np.ndarray, marks: Marks) -> Saved:
        if not (changed := self._differs(rows, marks)).any():
            return Saved(None, 0)
        rows, after = rows[changed], marks.of(changed)
        before = self.view.grouping.marks.of(rows)
        self.folder.save(rows, after)
        self._follow_folder()
        number = next(self._numbers)
        self._edits[number] = _Edit(rows, before, after)
        self._edits.pop(number - _UNDO_STEPS, None)
        return Saved(number, len(rows))

    def _follow_folder(self) -> None:
        """Makes a new view if the folder differs from the last, and notes which images do."""
        old, version, numbering, moved = self.view
        result, marks = self.folder.result, self.folder.marks
        version, self._followed = version + 1, marks
        if result is not old.result and result.paths != old.result.paths:
            numbering, self._changed_at = version, np.full(len(result.paths), version)
            self._edits.clear()
        else:
            changed = differs(marks, old.marks)
            if result is old.result and not changed.any():
                return
            self._changed_at[changed] = version
        if result is not old.result:
            earlier = dict(zip(old.result.paths, old.labels, strict=True))
            moved = {
                row: earlier[path]
                for row, (path, label) in enumerate(zip(result.paths, marks.labels, strict=True))
                if earlier.get(path, label) != label
            }
        self.view = View(Grouping(result, marks, old), version, numbering, moved)
