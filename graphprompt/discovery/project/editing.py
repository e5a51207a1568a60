"""What a user can do to images and classes. Each function changes a draft."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from graphprompt.discovery.naming import JUNK
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, WITHDRAWN, State

_UNPLACED = "novel_00"  # for an image that has been junk in every result so far


def move(draft: State, images: np.ndarray, name: str) -> None:
    """Labels the images. Those that already have the label need no correction."""
    if name == JUNK:
        draft.images["is_junk"][images] = True
        return
    target, fields = draft.entry(name), draft.images
    fields["is_junk"][images] = False
    images = images[draft.names[draft.stated()[images]] != name]
    # An image stays in its own entry, and so goes with it if a merge is undone.
    suggested = fields["suggestion"][images]
    fields["edit"][images] = np.where(draft.names[suggested] == name, suggested, target)
    fields["is_checked"][images] = False


def confirm(draft: State, images: np.ndarray) -> None:
    """Makes labels of the suggestions."""
    images = images[~draft.entries()[1][images]]
    draft.images["edit"][images] = draft.images["suggestion"][images]


def keep(draft: State, images: np.ndarray) -> None:
    """Notes that labels which look wrong are right."""
    draft.images["is_checked"][images] = True


def suggest(draft: State, images: np.ndarray, name: str) -> None:
    """Moves the images that have no label, and gives them none."""
    images = images[~draft.entries()[1][images]]
    draft.images["suggestion"][images] = draft.entry(name)


def withdraw(draft: State, images: np.ndarray) -> None:
    """Turns labels into suggestions. Junk only loses its mark, and is as it was before."""
    fields, stated = draft.images, draft.stated()
    labelled = images[(stated[images] > JUNK_CLASS) & ~fields["is_junk"][images]]
    fields["suggestion"][labelled] = stated[labelled]
    fields["edit"][labelled] = fields["edit"][images[stated[images] == JUNK_CLASS]] = WITHDRAWN
    fields["is_junk"][images] = False
    place_strays(draft, images)


def relabel(draft: State, labels: Mapping[int, str | None]) -> None:
    """Gives each image its label, as a sheet does. None withdraws it."""
    for label, images in grouped((label, image) for image, label in labels.items()).items():
        if label:
            move(draft, images, label)
        else:
            withdraw(draft, images)


def forget(draft: State, images: np.ndarray) -> None:
    """Removes the corrections, so that the given labels count again."""
    draft.images["edit"][images], draft.images["is_junk"][images] = NONE, False
    place_strays(draft, images)


def place_strays(draft: State, images: np.ndarray) -> None:
    """Gives a class to those that are left without one."""
    if len(strays := images[draft.entries()[0][images] == NONE]):
        draft.images["suggestion"][strays] = draft.entry(_UNPLACED)


def rename(draft: State, names: Mapping[str, str]) -> None:
    """Renames classes all at once, so two can swap names. A name that is taken makes a merge."""
    entries = {old: draft.classes["name"] == old for old, new in names.items() if old != new}
    taken = draft.names_in_use() - entries.keys()
    for old, own in entries.items():
        draft.classes["name"][own] = names[old]
        draft.classes["is_merged"][own] |= names[old] in taken
        taken.add(names[old])


def grouped(pairs: Iterable[tuple]) -> dict:
    """The images that have each key."""
    groups = collections.defaultdict(list)
    for key, image in pairs:
        groups[key].append(image)
    return {key: np.array(images) for key, images in groups.items()}
