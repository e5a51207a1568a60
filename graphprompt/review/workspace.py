"""Applies the page's edits to an open discovery, and keeps a current snapshot of it."""

import contextlib
import time
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pydantic

from graphprompt.data.labels import clean_label
from graphprompt.data.labels.names import folded
from graphprompt.discovery.project import editing
from graphprompt.discovery.project.class_names import JUNK, counted
from graphprompt.discovery.project.state import State
from graphprompt.discovery.project.store import changes_between
from graphprompt.discovery.project.undoing import Conflict, Reverted, revert
from graphprompt.review.folder import DiscoveryFolder
from graphprompt.review.jobs import Job
from graphprompt.review.snapshot import Snapshot
from graphprompt.runtime.errors import UserError

_NAME_LENGTH = 200
_IDLE_SECONDS = 3  # writing corrections.csv is slow, so it waits for a pause in the edits

Rows = list[Annotated[int, pydantic.Field(ge=0, lt=2**31)]]


def _class_name(text: str) -> str:
    name = clean_label(text)
    if not name or len(name) > _NAME_LENGTH or {"Cc", "Cs"} & {*map(unicodedata.category, name)}:
        raise ValueError(f"a name has 1 to {_NAME_LENGTH} characters, none of them a control code")
    return name


class Step(pydantic.BaseModel):
    """One action within an edit.

    Attributes:
        rows: The images to act on.
        name: The class to rename.
        to: The target class of a move, suggest or rename. If None, a new novel class is made.
    """

    do: Literal["move", "suggest", "confirm", "withdraw", "keep", "rename"]
    rows: Rows = []
    name: str = ""
    to: Annotated[str, pydantic.AfterValidator(_class_name)] | None = None


class Saved(NamedTuple):
    """The saved edit's number, or None if nothing changed, its text, and its last target class."""

    edit: int | None
    text: str = ""
    name: str | None = None


class Workspace:
    """Serves any number of browser tabs. An edit returns only once it is on disk."""

    def __init__(self, folder: DiscoveryFolder) -> None:
        self.folder = folder
        self.jobs = {"regroup": Job("Regrouping"), "sort": Job("Sorting")}
        self._edited_at = 0.0
        with folder.locked() as state:
            self.view = Snapshot(folder.result, state)
        self.refresh()

    def refresh(self) -> Snapshot:
        """Loads what a sheet, `discover` or another server has changed, and returns the view."""
        with self._following():
            if time.time() - self._edited_at > _IDLE_SECONDS:
                with contextlib.suppress(UserError, OSError):  # the edits are safe in the store
                    self.folder.update_sheets(only_corrections=True)
        return self.view

    def apply(self, steps: Sequence[Step], seen: int, text: str | None = None) -> Saved:
        """Saves the steps as one edit, unless one of their images changed after version `seen`."""
        with self._following() as state:
            draft, names = state.draft(), []
            for step in steps:
                names.append(_apply_step(step, self._unchanged(state, step, seen), draft))
            if not any(changes := changes_between(state, draft)):
                return Saved(None)
            text = text or _describe(state, steps[-1], names[-1], list(changes.images))
            self._edited_at = time.time()
            return Saved(self.folder.store.save(draft, "page", text), text, names[-1])

    def revert(self, number: int | None, *, redo: bool) -> Reverted:
        with self._following():
            self._edited_at = time.time()
            return revert(self.folder.store, number, redo=redo)

    @contextlib.contextmanager
    def _following(self) -> Iterator[State]:
        """Holds the lock, and leaves `view` up to date."""
        with self.folder.locked() as state:
            try:
                yield state
            finally:
                result, state = self.folder.result, self.folder.store.state
                if state is not self.view.state or result is not self.view.result:
                    self.view = Snapshot(result, state, self.view)

    def _unchanged(self, state: State, step: Step, seen: int) -> np.ndarray:
        """Returns the ids of a step's images, or raises Conflict if any changed after `seen`.

        A move by regrouping counts as a change only for "confirm", which relies on the suggestion.
        """
        result = self.folder.result
        if seen >= result.facts.numbering or not step.rows:
            images = result.images[result.checked(step.rows)]
            fields = ("edited", "moved") if step.do == "confirm" else ("edited",)
            if all((state.images[field][images] <= seen).all() for field in fields):
                return images
        raise Conflict(
            "Nothing was changed, because some of these images have just been changed "
            "elsewhere. Look at them again, and repeat the edit if it is still right."
        )


def _apply_step(step: Step, images: np.ndarray, draft: State) -> str | None:
    """Applies a step to the draft, and returns the name of its target class, if it has one."""
    if step.do in ("confirm", "withdraw", "keep"):
        getattr(editing, step.do)(draft, images)
        return None
    name = _resolve_name(draft, step.to, step.name) if step.to else draft.unused_name()
    if step.do == "move":
        editing.move(draft, images, name)
    elif name == JUNK or step.name == JUNK:
        raise UserError("Junk is a mark, not a class. Select the images, and press X.")
    elif step.do == "suggest":
        editing.suggest(draft, images, name)
    elif step.name in draft.classes["name"]:
        editing.rename(draft, {step.name: name})
    else:
        raise Conflict(f"Nothing was changed, because {step.name} has just been renamed elsewhere.")
    return name


def _resolve_name(state: State, typed: str, renamed: str) -> str:
    """Resolves a typed name to an existing class, ignoring case. "junk" means the junk mark."""
    if not state.options.label(typed):
        raise UserError(f"--no-label made {typed} mean unlabelled. Choose another name.")
    if typed in (names := state.names_in_use()):
        return typed
    others = {folded(name): name for name in sorted(names - {renamed})}
    return ({"junk": JUNK} | others).get(folded(typed), typed)


def _describe(before: State, step: Step, name: str | None, changed: list[int]) -> str:
    images = counted(len(changed), "image")
    if step.do == "withdraw":
        are_junk = (before.marks(np.array(changed)).names == JUNK).all()
        return f"Restored {images}" if are_junk else f"Withdrew the label of {images}"
    return {
        "move": f"Marked {images} as junk" if name == JUNK else f"Moved {images} to {name}",
        "suggest": f"Suggested {name} for {images}",
        "confirm": f"Confirmed {images}",
        "keep": f"Kept the label of {images}",
        "rename": f"Renamed {step.name} to {name}",
    }[step.do]
