"""Keeps a cluster in the class that the user put it in, even if few of its images have labels."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from graphprompt.data.labels import Labels
from graphprompt.discovery.project.class_names import is_novel
from graphprompt.discovery.project.state import JUNK_CLASS, State

_MOST_ANCHORS = 50  # per cluster


def anchors(state: State, images: np.ndarray, points: np.ndarray) -> Labels:
    """Returns a temporary label for each anchor, and None for every other image.

    Anchors are unconfirmed images from the central half of a cluster. A cluster gets them if the
    user merged it into a class, or labelled an image with its novel name. They are chosen only
    once, because choosing them again from each result would move images without any edit.
    """
    fields, names = state.images[images], state.names
    entries, confirmed = (column[images] for column in state.entries())
    is_labelled = confirmed & (entries != JUNK_CLASS)
    known, held = {*names[entries[is_labelled]]}, np.full(len(images), None, object)
    for entry, (name, _, is_merged) in enumerate(state.classes.tolist()):
        if name not in known or not (is_merged or is_novel(name)):
            continue
        members = np.flatnonzero(~confirmed & (entries == entry))
        core = members[fields["is_anchor"][members]]
        if len(members) and not len(core):
            distances = np.linalg.norm(points[members] - points[members].mean(0), axis=1)
            core = members[np.argsort(distances)[: (len(members) + 1) // 2]]
            core = core[:: -(-len(core) // _MOST_ANCHORS)]
        if is_merged and len(core):
            # Release the anchors whose nearest labelled member the user has put in another class.
            own = (entries == entry) | (fields["suggestion"] == entry)
            if not len(labelled := np.flatnonzero(is_labelled & own)):
                continue
            nearest = labelled[pairwise_distances_argmin(points[core], points[labelled])]
            core = core[names[entries[nearest]] == name]
        held[core] = name
    return held.tolist()
