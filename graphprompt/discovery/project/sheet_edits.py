"""Turns the rows that the user has changed in a sheet into one edit of the store.

A spreadsheet that stays open saves the same rows again and again, even after the review page has
changed their images. A changed row therefore counts only once, and only if its image has not been
edited since the row was written.
"""

import collections
import functools

import numpy as np

from graphprompt.data.labels.names import listing
from graphprompt.data.labels.sheet import Entry
from graphprompt.discovery.project import editing
from graphprompt.discovery.project.class_names import JUNK, counted, is_novel
from graphprompt.discovery.project.editing import grouped
from graphprompt.discovery.project.sheet_rows import SheetRows
from graphprompt.discovery.project.state import NONE
from graphprompt.discovery.project.store import Changes, SeenRow, SeenRows, Store, changes_between
from graphprompt.discovery.project.undoing import restore

_ROWS_FOR_A_CLASS = 3  # the same change in this many rows may be meant for the whole class
_UNCHANGED = SeenRow(None, False, NONE)


def take_back(store: Store, file: str, sheet: SheetRows, written: int) -> None:
    """Undoes the edits made by rows that the user has changed again, such as to the old label.

    This applies only to rows of the file's latest writing, whose revision is `written`.
    """
    draft, seen = store.state.draft(), store.seen_rows(file)
    number, changed = draft.facts.version + 1, {}
    for image, (entry, revision) in sheet.rows.items():
        earlier = seen.get((image, revision), _UNCHANGED)
        is_last = revision >= written and draft.images["edited"][image] <= earlier.edit
        if earlier.is_edited and is_last and _said(entry) != earlier[:2]:
            changed[image, revision] = earlier.edit
    entries, new = draft.entries()[0], dict.fromkeys(changed, SeenRow(None, False, number))
    edited = draft.images["edited"]
    for edit, images in grouped((edit, image) for (image, _), edit in changed.items()).items():
        changes = store.changes(edit)
        # A class keeps its new name if another row or a later edit relies on it.
        held = {entries[x] for (x, _), row in (seen | new).items() if row.edit == edit}
        later = np.setdiff1d(np.flatnonzero(edited > edit), [image for image, _ in new])
        held |= {*entries[later]}
        held |= {x for x, (_, (name, _)) in changes.classes.items() if draft.names[x] != name}
        own = {image: changes.images[image] for image in changes.images.keys() & {*images}}
        restore(draft, Changes(own, {x: y for x, y in changes.classes.items() if x not in held}))
        # If the class keeps its new name, an image whose old label was retyped must leave it.
        for image in images[np.isin(entries[images], [*changes.classes.keys() & held])]:
            if (entry := sheet.rows[image][0]).label and not entry.edited:
                editing.move(draft, np.array([image]), entry.label)
    if new:
        text = f"{file} took back its change of {counted(len(new), 'row')}"
        is_edit = any(changes_between(store.state, draft))
        store.save(draft, "sheet", text if is_edit else "", seen=(file, new))


class SheetEdit:
    """Applies the changed rows of one sheet to a draft.

    Attributes:
        draft: The store's state with the changes applied.
        seen: The changed rows, which the store must remember so that they do not count again.
    """

    def __init__(self, store: Store, file: str, sheet: SheetRows) -> None:
        self._store, self._file, self._sheet = store, file, sheet
        self._earlier, self.draft = store.seen_rows(file), store.state.draft()
        self._names_since = functools.cache(store.names_since)
        self._labels = store.state.marks().labels
        self.seen: SeenRows = {}
        self._wanted: dict[int, str | None] = {}
        self._stale: list[str] = []
        for image in sheet.rows:
            self._read(image)
        editing.rename(self.draft, self._replaced_classes())
        self._follow_typed_names()
        editing.relabel(self.draft, self._wanted)

    def forget_unlisted(self) -> None:
        """Removes the corrections whose rows were deleted."""
        state = self._store.state
        was_listed = state.corrected() & (state.images["edited"] <= self._sheet.revision)
        was_listed[list(self._sheet.rows)] = False
        editing.forget(self.draft, np.flatnonzero(was_listed))

    def text(self) -> str:
        """Describes the changes for the log. Empty if there are none."""
        changes, in_use = (
            changes_between(self._store.state, self.draft),
            self._store.state.names_in_use(),
        )
        renamed = {old[0]: new[0] for old, new in changes.classes.values() if old[0] != new[0]}
        parts = [
            f"merged {old} into {new}"
            if new in in_use - renamed.keys()
            else f"renamed {old} to {new}"
            for old, new in renamed.items()
        ]
        if changes.images:
            parts.append(f"changed {counted(len(changes.images), 'image')}")
        return f"{self._file} {', '.join(parts)}" if parts else ""

    def notes(self) -> list[str]:
        return listing(
            f"Your corrections are newer than rows of {self._file}, as when it stays open "
            "meanwhile, and they stand. To change them, use the page or open the sheet anew",
            self._stale,
        )

    def _read(self, image: int) -> None:
        entry, revision = self._sheet.rows[image]
        earlier, label = self._earlier.get((image, revision), _UNCHANGED), entry.label
        if (now := _said(entry)) == earlier[:2]:
            return
        number, fields = self.draft.facts.version + 1, self.draft.images
        if entry.edited and fields["edited"][image] <= max(revision, earlier.edit):
            self.seen[image, revision] = SeenRow(*now, number)
            self._wanted[image] = label and self._current_name(label, revision)
        else:
            self.seen[image, revision] = SeenRow(*now, earlier.edit)
            if (stands := self._labels[image]) != (label and self._current_name(label, revision)):
                shown = self.draft.paths[image], stands or "unlabelled", label or "unlabelled"
                self._stale.append("{}: {}, not {}".format(*shown))

    def _current_name(self, name: str, revision: int) -> str:
        """Returns the current name of the class that was called `name` at `revision`."""
        return self._names_since(revision).get(name, name)

    def _replaced_classes(self) -> dict[str, str]:
        """Returns the classes whose images all got one new name, as by Replace All, old to new."""
        present = self.draft.present()
        members = grouped(zip(self.draft.marks(present).names, present.tolist(), strict=True))
        fates = {
            name: {self._wanted.get(image) for image in images.tolist()}
            for name, images in members.items()
            if len(images) >= _ROWS_FOR_A_CLASS and name != JUNK
        }
        return {
            name: new
            for name, (new, *others) in fates.items()
            if name and new and new != JUNK and not others
        }

    def _follow_typed_names(self) -> None:
        """Renames a whole novel cluster if the user typed one name into several of its rows."""
        seen, fields = self._earlier | self.seen, self.draft.images
        typed = {
            image: entry.label
            for image, (entry, revision) in self._sheet.rows.items()
            if entry.edited
            and str(entry.row.check).startswith("s")
            and seen[image, revision].edit >= fields["edited"][image]
        }
        confirmed = {label for image, label in enumerate(self._labels) if image not in typed}
        clusters = {}
        for entry, images in grouped((fields["suggestion"][x], x) for x in typed).items():
            label, count = collections.Counter(map(typed.get, images)).most_common(1)[0]
            old = self.draft.names[entry]
            is_clear = count >= _ROWS_FOR_A_CLASS and 2 * count > len(images)
            if is_clear and is_novel(old) and old not in confirmed:
                clusters[old] = [image for image in images.tolist() if typed[image] == label]
        # Among many single corrections, three from one cluster may agree by chance.
        singles = len(typed) - sum(map(len, clusters.values()))
        for old, rows in clusters.items():
            new = next(filter(None, map(self._wanted.get, rows)), None)
            if new and new != JUNK and not is_novel(new) and singles <= len(rows):
                editing.rename(self.draft, {old: new})


def _said(entry: Entry) -> tuple[str | None, bool]:
    return (entry.label, True) if entry.edited else (None, False)
