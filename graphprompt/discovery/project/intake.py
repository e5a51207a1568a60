"""Taking what `discover` was given into a draft: the images' places, and their labels."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.data.labels.sheet import Entry, was_written
from graphprompt.discovery.naming import JUNK
from graphprompt.discovery.project import editing
from graphprompt.discovery.project.contents import match
from graphprompt.discovery.project.sheet_rows import read_stamp
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, State


def identify(draft: State, paths: Sequence[str], contents: np.ndarray) -> np.ndarray:
    """Returns each file's image, and adds those that are new."""
    # Of two equal candidates, the one that the last result had comes first.
    old = np.argsort(draft.images["row"] == NONE, kind="stable")
    files = list(zip(paths, contents.tolist(), strict=True))
    images = np.append(old, NONE)[match(draft.files(old), files)]
    new = np.flatnonzero(images == NONE)
    images[new] = draft.add_images([paths[row] for row in new.tolist()])
    draft.images["content"][images[new]] = contents[new]
    return images


def follow_renamed_folders(
    draft: State, images: np.ndarray, paths: Sequence[str], labels: Labels
) -> dict[str, str]:
    """Renames each class whose folder has been renamed, and returns the new names."""
    sources = np.append(draft.classes["source"], np.array(None))[draft.images["given"][images]]
    have_moved = draft.paths[images] != np.array(paths, object)
    pairs = {(old, new) for old, new in zip(sources, labels, strict=True) if old}
    olds, news = (collections.Counter(pair[side] for pair in pairs) for side in (0, 1))
    known, current, names = {*draft.classes["source"]}, {*labels}, {}
    for old, new in sorted(pairs, key=str):
        is_alone = olds[old] == news[new] == 1 and old not in current and new not in known
        if new and old != JUNK and is_alone and have_moved[sources == old].all():
            entry = np.flatnonzero(draft.classes["source"] == old)[0]
            draft.classes["source"][entry] = new
            if not draft.classes["is_merged"][entry] and draft.names[entry] != new:
                names[draft.names[entry]] = new
    editing.rename(draft, names)
    return names


def set_given(draft: State, images: np.ndarray, labels: Labels, *, are_current: bool) -> None:
    """Stores the given labels. Each stands for its class, whatever that is called by now.

    Labels that `are_current`, as in a sheet written from the store, go by today's names first.
    """
    entries: dict[str | None, int] = {name: at for at, name in enumerate(draft.classes["source"])}
    if are_current:
        entries |= {name: draft.entry(name) for name in draft.names_in_use()}
    for name in sorted({label for label in labels if label} - entries.keys()):
        entries[name] = draft.add_class(name, name)
    fields, new = draft.images, np.array([entries[name] if name else NONE for name in labels])
    old = fields["given"][images]
    if are_current:  # such a sheet shows no given label beneath a correction
        is_shown = (draft.names[old] == draft.names[new]) | draft.corrected()[images]
        new = np.where(is_shown, old, new)
    is_lost = (old > JUNK_CLASS) & (new == NONE) & (fields["edit"][images] == NONE)
    fields["suggestion"][images[is_lost]] = old[is_lost]
    fields["is_checked"][images[new != old]] = False
    fields["given"][images] = new
    editing.place_strays(draft, draft.present())


def revise(draft: State, images: np.ndarray, entries: Mapping[int, Entry]) -> None:
    """Takes the edits of a copy of the sheet, where the row shows the image's last correction."""
    labels, corrected = draft.marks().labels, draft.corrected()
    wanted = collections.defaultdict(list)
    for row, entry in entries.items():
        if entry.edited and corrected[image := images[row]]:
            stamp, label = read_stamp(entry.row, draft), labels[image]
            is_given = str(entry.row.check).startswith("g")
            was_shown = is_given and was_written(entry.row, label) if label else not is_given
            if stamp.revision >= draft.images["edited"][image] if stamp else was_shown:
                wanted[entry.label].append(image)
    for label, chosen in wanted.items():
        if label:
            editing.move(draft, np.array(chosen), label)
        else:
            editing.withdraw(draft, np.array(chosen))
