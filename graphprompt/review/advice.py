"""Finds what needs the user's attention: questions, likely names, duplicates and moved images."""

import collections
from typing import Any

import numpy as np

from graphprompt.discovery.project.class_names import JUNK
from graphprompt.review.snapshot import Snapshot, typical

_VOTERS = 30  # the number of neighbours that vote on an image's likely names
_CONFIRMED_VOTES = 3
_MOVE_IMAGES = 8


def settled(now: Snapshot) -> np.ndarray:
    """Returns a mask of the images that need no question.

    They are confirmed, or in a cluster that has received its first label since the last result.
    """
    clusters, is_labelled = now.fields["clustered"], now.confirmed & (now.labels != JUNK)
    answered = np.setdiff1d(clusters[is_labelled], clusters[now.fields["was_labelled"]])
    return now.confirmed | np.isin(clusters, answered)


def questions(now: Snapshot, count: int, skipped: np.ndarray) -> np.ndarray:
    """Returns the rows most worth labelling, given the answers so far."""
    answered = np.flatnonzero(settled(now))
    rows = np.asarray(now.result.found.questions(count + len(skipped), answered=answered), int)
    return rows[~np.isin(rows, skipped)][:count]


def likely_names(now: Snapshot, row: int) -> list[str]:
    """Ranks the classes for an image by its own and its neighbours' votes, then by distance."""
    votes: dict[str, float] = collections.defaultdict(float)
    for rank, voter in enumerate(now.similar(row, _VOTERS), 1):
        votes[now.labels[voter]] += (_CONFIRMED_VOTES if now.confirmed[voter] else 1) / rank
    return sorted(now.nearest_classes(now.result.embeddings[row]), key=lambda name: -votes[name])


def duplicates(now: Snapshot) -> list[list[int]]:
    """Returns the groups of two or more copies that are not junk, with confirmed images first."""
    groups = ([row for row in rows if now.labels[row] != JUNK] for rows in now.result.duplicates)
    return [sorted(rows, key=lambda x: not now.confirmed[x]) for rows in groups if len(rows) > 1]


def moves(now: Snapshot) -> list[dict[str, Any]]:
    """Lists the images that regrouping moved, for each pair of classes, the largest group first."""
    pairs = collections.defaultdict(list)
    for row in np.flatnonzero(now.moved_from != np.array(None)).tolist():
        pairs[now.moved_from[row], now.labels[row]].append(row)
    return [
        {
            "from": source,
            "to": target,
            "size": len(rows),
            "open": [row for row in rows if not now.confirmed[row]],
            "typical": typical(np.array(rows), _MOVE_IMAGES).tolist(),
        }
        for (source, target), rows in sorted(pairs.items(), key=lambda x: (-len(x[1]), x[0]))
    ]
