"""The edits that a user can make to images and classes. Each function changes a draft."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from graphprompt.discovery.project.class_names import JUNK
from graphprompt.discovery.project.state import JUNK_CLASS, NONE, WITHDRAWN, State

_UNPLACED = "novel_00"  # the class of a restored image that has never been clustered


def move(draft: State, images: np.ndarray, name: str) -> None:
    """Gives the images the label `name`. Those that already have it get no correction."""
    if name == JUNK:
        draft.images["is_junk"][images] = True
        return
    target, fields = draft.entry(name), draft.images
    fields["is_junk"][images] = False
    images = images[draft.names[draft.stated()[images]] != name]
    # Prefer the image's own entry, so that it returns to its old class if a merge is undone.
    suggested = fields["suggestion"][images]
    fields["edit"][images] = np.where(draft.names[suggested] == name, suggested, target)
    fields["is_checked"][images] = False


def confirm(draft: State, images: np.ndarray) -> None:
    """Turns the images' suggestions into labels."""
    images = images[~draft.entries()[1][images]]
    draft.images["edit"][images] = draft.images["suggestion"][images]


def keep(draft: State, images: np.ndarray) -> None:
    """Records that the user has checked these suspect labels and kept them."""
    draft.images["is_checked"][images] = True


def suggest(draft: State, images: np.ndarray, name: str) -> None:
    """Changes the suggestion of the unlabelled images to `name`, without labelling them."""
    images = images[~draft.entries()[1][images]]
    draft.images["suggestion"][images] = draft.entry(name)


def withdraw(draft: State, images: np.ndarray) -> None:
    """Turns labels into suggestions. A junk image only loses its junk mark."""
    fields, stated = draft.images, draft.stated()
    labelled = images[(stated[images] > JUNK_CLASS) & ~fields["is_junk"][images]]
    fields["suggestion"][labelled] = stated[labelled]
    fields["edit"][labelled] = fields["edit"][images[stated[images] == JUNK_CLASS]] = WITHDRAWN
    fields["is_junk"][images] = False
    place_strays(draft, images)


def relabel(draft: State, labels: Mapping[int, str | None]) -> None:
    """Gives each image its own label. A label of None withdraws the current one."""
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
    """Gives a placeholder class to images that have neither a label nor a suggestion."""
    if len(strays := images[draft.entries()[0][images] == NONE]):
        draft.images["suggestion"][strays] = draft.entry(_UNPLACED)


def rename(draft: State, names: Mapping[str, str]) -> None:
    """Renames classes simultaneously, so two can swap names. Using a taken name merges them."""
    entries = {old: draft.classes["name"] == old for old, new in names.items() if old != new}
    taken = draft.names_in_use() - entries.keys()
    for old, own in entries.items():
        draft.classes["name"][own] = names[old]
        draft.classes["is_merged"][own] |= names[old] in taken
        taken.add(names[old])


def grouped(pairs: Iterable[tuple]) -> dict:
    """Turns (key, image) pairs into an array of images for each key."""
    groups = collections.defaultdict(list)
    for key, image in pairs:
        groups[key].append(image)
    return {key: np.array(images) for key, images in groups.items()}
