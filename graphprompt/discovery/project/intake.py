"""Puts the paths and labels that `discover` was given into a draft of the store."""

import collections
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.data.labels.sheet import Entry, was_written
from graphprompt.discovery.project import editing
from graphprompt.discovery.project.contents import match
from graphprompt.discovery.project.sheet_rows import SheetRows, read_stamp
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, State
from graphprompt.discovery.project.store import Store


def identify(draft: State, paths: Sequence[str], contents: np.ndarray) -> np.ndarray:
    """Returns the store's id for each file, and adds the files that are new to the draft."""
    files = list(zip(paths, contents.tolist(), strict=True))
    images, is_absent = np.full(len(files), NONE), draft.images["row"] == NONE
    for old in (np.flatnonzero(~is_absent), np.flatnonzero(is_absent)):
        rows = np.flatnonzero(images == NONE)
        images[rows] = np.r_[old, NONE][match(draft.files(old), [files[x] for x in rows])]
    new = np.flatnonzero(images == NONE)
    images[new] = draft.add_images([paths[row] for row in new.tolist()])
    draft.images["content"][images[new]] = contents[new]
    return images


def follow_new_names(
    draft: State, images: np.ndarray, labels: Labels, paths: Sequence[str] | None
) -> dict[str, str]:
    """Detects classes that have a new name in the user's folders or label file.

    The user may have updated the files to match a renaming in the store, which only changes the
    class's `source`. Or, if the labels are the folders of `paths`, the user may have renamed a
    folder, which renames its class. Returns the renamed classes, from old name to new.
    """
    given, sources = draft.images["given"][images], draft.classes["source"]
    have_moved = draft.paths[images] != np.array(paths or draft.paths[images], object)
    fates: dict[int, collections.Counter] = collections.defaultdict(collections.Counter)
    for entry, label in zip(given.tolist(), labels, strict=True):
        if entry > JUNK_CLASS:
            fates[entry][label] += 1
    sizes, names = sum(fates.values(), collections.Counter()), {}
    in_use = {sources[entry] for entry, counts in fates.items() if sources[entry] in counts}
    known, current = {*sources}, {*labels}
    for entry, counts in fates.items():
        (new, count), old = counts.most_common(1)[0], sources[entry]
        if (
            not new
            or new in in_use
            or old in counts
            or 2 * count <= max(counts.total(), sizes[new])
        ):
            continue
        is_renamed = new not in known and old not in current and have_moved[given == entry].all()
        if is_renamed or new == draft.names[entry]:
            sources[sources == new], sources[entry] = "", new
            if new != draft.names[entry] and not draft.classes["is_merged"][entry]:
                names[draft.names[entry]] = new
    editing.rename(draft, names)
    return names


def own_sheet_entries(store: Store, images: np.ndarray, sheet: SheetRows) -> dict[int, Entry]:
    """Reads a copy of this store's own sheet as a label file. The keys are indices into `images`.

    Class names are updated to the current ones. A row that is older than the last edit of its image
    keeps the given label that is already stored.
    """
    state, entries = store.state, {}
    names_since, given = functools.cache(store.names_since), state.names[state.images["given"]]
    for place, image in enumerate(images.tolist()):
        if image in sheet.rows:
            entry, revision = sheet.rows[image]
            label = entry.label and names_since(revision).get(entry.label, entry.label)
            is_old = state.images["edited"][image] > revision
            entries[place] = (
                Entry(entry.row, given[image]) if is_old else entry._replace(label=label)
            )
    return entries


def set_given(draft: State, images: np.ndarray, labels: Labels, *, are_current: bool) -> None:
    """Stores the given labels. A label keeps pointing to its class after the class is renamed.

    If the labels `are_current`, as in a sheet written from the store, they are looked up among the
    classes' current names first.
    """
    entries: dict[str | None, int] = {name: at for at, name in enumerate(draft.classes["source"])}
    if are_current:
        entries |= {name: draft.entry(name) for name in draft.names_in_use()}
    for name in sorted({label for label in labels if label} - entries.keys()):
        entries[name] = draft.add_class(name, name)
    fields, new = draft.images, np.array([entries[name] if name else NONE for name in labels])
    old = fields["given"][images]
    if are_current:  # such a sheet shows corrections, not the given labels beneath them
        is_shown = (draft.names[old] == draft.names[new]) | draft.corrected()[images]
        new = np.where(is_shown, old, new)
    is_lost = (old > JUNK_CLASS) & (new == NONE) & (fields["edit"][images] == NONE)
    fields["suggestion"][images[is_lost]] = old[is_lost]
    fields["is_checked"][images[new != old]] = False
    fields["given"][images] = new
    editing.place_strays(draft, draft.present())


def revise(draft: State, images: np.ndarray, entries: Mapping[int, Entry]) -> None:
    """Updates the corrections that the user edited in a copy of the sheet given as a label file.

    A row counts only if it was written with the image's last correction, or has this store's stamp.
    """
    labels, corrected = draft.marks().labels, draft.corrected()
    wanted = {}
    for row, entry in entries.items():
        if entry.edited and corrected[image := images[row]]:
            label, is_given = labels[image], str(entry.row.check).startswith("g")
            was_shown = is_given and was_written(entry.row, label) if label else not is_given
            if was_shown or read_stamp(entry.row, draft):
                wanted[image] = entry.label
    editing.relabel(draft, wanted)
