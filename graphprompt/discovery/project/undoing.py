"""Undoing and redoing the edits in the log."""

from typing import NamedTuple

import numpy as np

from graphprompt.discovery.project.editing import place_strays
from graphprompt.discovery.project.state import EDITABLE, NONE, State
from graphprompt.discovery.project.store import Changes, Store, changes_between
from graphprompt.runtime.errors import UserError


class Conflict(UserError):
    """An edit of something that has changed since the user last saw it."""


class Reverted(NamedTuple):
    """The outcome of an undo or a redo.

    Attributes:
        text: The edit's line in the log.
        spared: How many images were left alone, because they had changed since the edit.
        renamed: The classes that it renamed, from old name to new.
    """

    text: str
    spared: int
    renamed: dict[str, str]


def revert(store: Store, number: int | None = None, *, redo: bool = False) -> Reverted:
    """Undoes or redoes an edit, by default the last. Images edited since are left alone."""
    verb = "redo" if redo else "undo"
    event = (
        store.event(number) if number else store.next_to_redo() if redo else store.next_to_undo()
    )
    if not event or event.undone_by == NONE or bool(event.undone_by) != redo:
        raise Conflict(f"There is nothing to {verb}.")
    changes, draft = store.changes(event.number), store.state.draft()
    if redo:
        changes = Changes(
            {image: (new, old) for image, (old, new) in changes.images.items()},
            {entry: (new, old) for entry, (old, new) in changes.classes.items()},
        )
    obstacle = _class_obstacle(draft, changes)
    spared = restore(draft, changes, only_if_unchanged=True)
    if obstacle or not any(changes_between(store.state, draft)):
        if not (number or redo):  # skip it from now on, or it would block every earlier undo
            store.save(store.state.draft(), undone={event.number: NONE})
        reason = obstacle or "its images have all changed since"
        raise Conflict(f"Cannot {verb} “{event.text}”: {reason}.")
    undone = {event.number: 0 if redo else draft.facts.version + 1}
    store.save(draft, "undo", f"{verb} {event.number}", undone=undone)
    return Reverted(event.text, spared, {new[0]: old[0] for old, new in changes.classes.values()})


def restore(draft: State, changes: Changes, *, only_if_unchanged: bool = False) -> int:
    """Puts back the values from before an edit, and returns how many images it left alone."""
    for entry, ((name, is_merged), _) in changes.classes.items():
        draft.classes["name"][entry], draft.classes["is_merged"][entry] = name, is_merged
    images = np.array(list(changes.images), int)
    values = np.array(list(changes.images.values()), int).reshape(-1, 2, len(EDITABLE))
    before, after = values[:, 0], values[:, 1]
    now = np.stack([draft.images[field][images] for field in EDITABLE], axis=1)
    wanted = before != after
    if only_if_unchanged:
        # A suggestion that regrouping has changed since does not prevent restoring the label.
        is_label = np.array(EDITABLE) != "suggestion"
        later = (now != after) & wanted
        wanted &= ~later & ~(later & is_label).any(1, keepdims=True)
    for field, values in zip(EDITABLE, np.where(wanted, before, now).T, strict=True):
        draft.images[field][images] = values
    place_strays(draft, images)
    return int((~wanted.any(1)).sum())


def _class_obstacle(state: State, changes: Changes) -> str | None:
    """Returns why a renaming cannot be undone without merging or splitting classes, or None."""
    others = np.delete(state.classes, list(changes.classes))
    in_use = state.names_in_use() & {*others["name"]}
    unmerged = {old[0] for old, _ in changes.classes.values() if not old[1]}
    renamed = {new[0] for _, new in changes.classes.values() if not new[1]}
    for entry, (_, new) in changes.classes.items():
        if state.classes["name"][entry] != new[0]:
            return f"{new[0]} has been renamed or merged since"
    if grown := renamed & {*others["name"][others["is_merged"]]} & in_use:
        return f"another class has been merged into {min(grown)} since"
    if taken := unmerged & in_use:
        return f"another class is now called {min(taken)}"
    return None
