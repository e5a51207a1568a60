"""Which points are most worth labelling next."""

import heapq

import numpy as np
from jaxtyping import Bool, Float, Int

_MOST_POINTS = 5000  # of each kind, labelled and not
_LEAST_DOUBT = 0.1
_SHARPNESS = 3


def choose_questions(
    points: Float[np.ndarray, "n d"],
    labelled: Bool[np.ndarray, " n"],
    confidence: Float[np.ndarray, " n"],
    count: int,
) -> Int[np.ndarray, " count"]:
    """Chooses the unlabelled points to label next, the best first. Runs on the host.

    Each choice is the unit vector that brings the most others closer to a label, each weighted by
    its doubt: greedy facility location. Give a `confidence` of 0 to points in unnamed clusters.

    >>> points = np.repeat(np.eye(3), [4, 6, 5], axis=0)
    >>> choose_questions(points, np.arange(15) == 5, np.ones(15), 2).tolist()
    [10, 0]
    """
    order = np.random.default_rng(0).permutation(len(points))
    free = np.sort(order[~labelled[order]][: max(_MOST_POINTS, count)])
    if len(free) < 2 or not count:
        return free[:count]
    asked, judges = points[order[labelled[order]][:_MOST_POINTS]], points[free[:_MOST_POINTS]]
    weights = (1 + _LEAST_DOUBT - confidence[free[:_MOST_POINTS]]).astype(np.float32)

    def closeness(others: np.ndarray) -> np.ndarray:
        return np.maximum(others @ judges.T, 0) ** _SHARPNESS

    def gain(row: int) -> float:
        near = among_judges[row] if row < len(judges) else closeness(points[free[row]])
        return float(np.maximum(near - covered, 0) @ weights)

    covered, among_judges = closeness(asked).max(0, initial=0), closeness(judges)
    # Gains only fall, so a point whose fresh gain still leads the queue is the best.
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
