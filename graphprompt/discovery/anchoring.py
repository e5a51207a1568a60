"""Holding a cluster in the class that the user has put it in, although few of it have labels."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from graphprompt.data.labels import Labels
from graphprompt.discovery.naming import is_novel
from graphprompt.discovery.project.state import JUNK_CLASS, State

_MOST_ANCHORS = 50  # in a cluster


def anchors(state: State, images: np.ndarray, points: np.ndarray) -> Labels:
    """Labels the core of each cluster that was merged, or is novel and has been given an image.

    A core is chosen once. Choosing it anew from each result would move images without an edit.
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
            # Where the user has since labelled a part of the cluster otherwise, that part is free.
            own = (entries == entry) | (fields["suggestion"] == entry)
            if not len(labelled := np.flatnonzero(is_labelled & own)):
                continue
            nearest = labelled[pairwise_distances_argmin(points[core], points[labelled])]
            core = core[names[entries[nearest]] == name]
        held[core] = name
    return held.tolist()
