"""Names for novel clusters that keep their meaning from one result to the next."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from graphprompt.data.labels import Labels

JUNK = "(junk)"  # the label of images that are left out of every class

_NOVEL = re.compile(r"novel_(\d{1,9})")
_LEAST_OVERLAP = 1 / 3  # of both the old cluster and the new one, for the name to pass on


class History(NamedTuple):
    """What earlier results called the images.

    Attributes:
        suggestions: The last result's class for each image that has no label, or None.
        last_number: The highest number that a novel name has had.
        anchors: The class in which each image without a label is held, or None.
    """

    suggestions: Labels
    last_number: int = 0
    anchors: Labels | None = None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def is_novel(name: str | None) -> bool:
    return bool(name and _NOVEL.fullmatch(name))


def last_number(names: Iterable[str | None]) -> int:
    """Returns the highest number among the novel names, or 0."""
    return max((int(m[1]) for name in names if (m := _NOVEL.fullmatch(name or ""))), default=0)


def name_novel_clusters(
    assignments: np.ndarray, known: Sequence[str], history: History
) -> dict[str, int]:
    """Returns the clusters after the known ones by name, in the order of the names.

    A cluster keeps the name of an earlier one that had much the same images. The others get
    numbers that were never used, the largest cluster first. Empty clusters get no name.
    """
    clusters, sizes = np.unique(assignments[assignments >= len(known)], return_counts=True)
    clusters = clusters[np.argsort(-sizes, kind="stable")].tolist()
    suggested = {*history.suggestions}
    old = sorted(name for name in suggested - {*known} if name and is_novel(name))
    columns = {name: column for column, name in enumerate(old)}
    before = np.array([columns.get(name, -1) if name else -2 for name in history.suggestions])
    overlap = np.zeros((assignments.max() + 2, len(old) + 1), int)  # the last of each: all others
    np.add.at(overlap, (assignments[before > -2], before[before > -2]), 1)
    larger = np.maximum(overlap.sum(0), overlap.sum(1, keepdims=True))
    overlap = (overlap * (overlap > _LEAST_OVERLAP * larger))[clusters, :-1]
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    kept = {clusters[row]: old[column] for row, column in pairs if overlap[row, column]}
    numbers = itertools.count(max(history.last_number, last_number([*known, *old])) + 1)
    named = {kept.get(place) or f"novel_{next(numbers):02d}": place for place in clusters}
    return dict(sorted(named.items(), key=lambda pair: (len(pair[0]), pair[0])))
