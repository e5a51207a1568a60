"""Active learning: chooses the points that are most worth labelling next."""

import heapq

import numpy as np
from jaxtyping import Bool, Float, Int

_MOST_POINTS = 5000  # the labelled points, and the unlabelled ones, are each sampled down to this
_LEAST_WEIGHT = 0.1  # the weight of a point whose confidence is 1
_SIMILARITY_POWER = 3  # cosines are raised to this power, so that a label covers only close points


def choose_questions(
    points: Float[np.ndarray, "n d"],
    labelled: Bool[np.ndarray, " n"],
    confidence: Float[np.ndarray, " n"],
    count: int,
) -> Int[np.ndarray, " count"]:
    """Returns the rows of `count` unlabelled points to label next, the most useful first.

    This is greedy facility location on unit vectors. Each choice is the point whose label would
    most increase the unlabelled points' similarity to their nearest label, where points of low
    `confidence` weigh more. Pass a confidence of 0 for the points of unnamed clusters.

    >>> points = np.repeat(np.eye(3), [4, 6, 5], axis=0)
    >>> choose_questions(points, np.arange(15) == 5, np.ones(15), 2).tolist()
    [10, 0]
    """
    order = np.random.default_rng(0).permutation(len(points))
    free = np.sort(order[~labelled[order]][: max(_MOST_POINTS, count)])
    if len(free) < 2 or not count:
        return free[:count]
    known, targets = points[order[labelled[order]][:_MOST_POINTS]], points[free[:_MOST_POINTS]]
    weights = (1 + _LEAST_WEIGHT - confidence[free[:_MOST_POINTS]]).astype(np.float32)

    def closeness(others: np.ndarray) -> np.ndarray:
        return np.maximum(others @ targets.T, 0) ** _SIMILARITY_POWER

    def gain(row: int) -> float:
        near = among_targets[row] if row < len(targets) else closeness(points[free[row]])
        return float(np.maximum(near - covered, 0) @ weights)

    covered, among_targets = closeness(known).max(0, initial=0), closeness(targets)
    # Gains can only fall, so a point that still leads the queue after an update is the best.
    queue = sorted((-gain(row), row) for row in range(len(free)))
    chosen: list[int] = []
    while len(chosen) < min(count, len(free)):
        row = heapq.heappop(queue)[1]
        if (fresh := -gain(row)) > (queue[0][0] if queue else 0):
            heapq.heappush(queue, (fresh, row))
        else:
            chosen.append(row)
            covered = np.maximum(covered, closeness(points[free[row]]))
    return free[chosen]
