"""Names for novel clusters that keep their meaning from one result to the next."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from graphprompt.data.labels import Labels
from graphprompt.discovery.project.class_names import is_novel, last_number

_LEAST_OVERLAP = 1 / 3  # a name is inherited only if both clusters overlap by more than this


class NameHistory(NamedTuple):
    """What earlier results called the images.

    Attributes:
        suggestions: The last result's class for each unlabelled image, and None for the others.
        last_number: The highest number that any novel name has had.
        anchors: The temporary labels from `anchoring.anchors`.
    """

    suggestions: Labels
    last_number: int = 0
    anchors: Labels | None = None


def name_novel_clusters(
    assignments: np.ndarray, known: Sequence[str], history: NameHistory
) -> dict[str, int]:
    """Names the novel clusters, and returns each name's cluster index, sorted by name.

    A cluster inherits the name of an earlier cluster that had largely the same images. The others
    get numbers that were never used, the largest cluster first. Empty clusters get no name.
    """
    clusters, sizes = np.unique(assignments[assignments >= len(known)], return_counts=True)
    clusters = clusters[np.argsort(-sizes, kind="stable")].tolist()
    suggested = {*history.suggestions}
    old = sorted(name for name in suggested - {*known} if name and is_novel(name))
    columns = {name: column for column, name in enumerate(old)}
    before = np.array([columns.get(name, -1) if name else -2 for name in history.suggestions])
    overlap = np.zeros((assignments.max() + 2, len(old) + 1), int)  # plus one for the rest
    np.add.at(overlap, (assignments[before > -2], before[before > -2]), 1)
    larger = np.maximum(overlap.sum(0), overlap.sum(1, keepdims=True))
    overlap = (overlap * (overlap > _LEAST_OVERLAP * larger))[clusters, :-1]
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    kept = {clusters[row]: old[column] for row, column in pairs if overlap[row, column]}
    numbers = itertools.count(max(history.last_number, last_number([*known, *old])) + 1)
    named = {kept.get(place) or f"novel_{next(numbers):02d}": place for place in clusters}
    return dict(sorted(named.items(), key=lambda pair: (len(pair[0]), pair[0])))
