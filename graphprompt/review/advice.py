"""What deserves the user's look: questions, suspect labels, duplicates, and what has moved."""

import collections
from typing import Any

import numpy as np

from graphprompt.discovery.naming import JUNK
from graphprompt.review.grouping import Grouping, typical

_VOTERS = 30  # the neighbours whose classes are an image's likely names
_CONFIRMED_VOTES = 3
_MOVE_IMAGES = 8


def settled(now: Grouping) -> np.ndarray:
    """Whether an image is confirmed, or in a cluster that has had an answer since the result."""
    clusters, is_labelled = now.fields["clustered"], now.confirmed & (now.labels != JUNK)
    answered = np.setdiff1d(clusters[is_labelled], clusters[now.fields["was_labelled"]])
    return now.confirmed | np.isin(clusters, answered)


def questions(now: Grouping, count: int, skipped: np.ndarray) -> np.ndarray:
    """The images most worth labelling, in the light of the answers so far."""
    answered = np.flatnonzero(settled(now))
    rows = np.asarray(now.result.found.questions(count + len(skipped), answered=answered), int)
    return rows[~np.isin(rows, skipped)][:count]


def likely_names(now: Grouping, row: int) -> list[str]:
    """Every class, by the votes of an image and its neighbours, then by distance."""
    votes: dict[str, float] = collections.defaultdict(float)
    for rank, voter in enumerate(now.similar(row, _VOTERS), 1):
        votes[now.labels[voter]] += (_CONFIRMED_VOTES if now.confirmed[voter] else 1) / rank
    return sorted(now.nearest_classes(now.result.embeddings[row]), key=lambda name: -votes[name])


def duplicates(now: Grouping) -> list[list[int]]:
    """The groups of copies of which two or more are not junk. Confirmed images come first."""
    groups = ([row for row in rows if now.labels[row] != JUNK] for rows in now.result.duplicates)
    return [sorted(rows, key=lambda x: not now.confirmed[x]) for rows in groups if len(rows) > 1]


def moves(now: Grouping) -> list[dict[str, Any]]:
    """The images that went from one class to another in the last regrouping, the most first."""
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
