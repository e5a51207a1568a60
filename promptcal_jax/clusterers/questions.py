"""Which points are most worth labelling next."""

import heapq

import numpy as np
from jaxtyping import Bool, Float, Int

from promptcal_jax.clusterers.edges import neighbour_graph, random_walk
from promptcal_jax.clusterers.neighbours import nearest_neighbours, unit

_MOST_POINTS = 5000  # of each kind, labelled and not
_NEIGHBOURS = 20
_SMOOTHING_STEPS = 2
_OWN_SHARE = 0.1
_SHARPNESS = 3


def choose_questions(
    points: Float[np.ndarray, "n d"],
    labelled: Bool[np.ndarray, " n"],
    confidence: Float[np.ndarray, " n"],
    count: int,
) -> Int[np.ndarray, " count"]:
    """Chooses the unlabelled points to label next, the best first. Runs on the host.

    The unit vectors are smoothed over their graph. Each choice is then the point that brings the
    most others closer to a label, counting the doubtful ones double: greedy facility location.

    >>> points = np.repeat(np.eye(3), [4, 6, 5], axis=0)
    >>> choose_questions(points, np.arange(15) == 5, np.ones(15), 2).tolist()
    [10, 0]
    """
    order = np.random.default_rng(0).permutation(len(points))
    free = np.sort(order[~labelled[order]][: max(_MOST_POINTS, count)])
    if len(free) < 2 or not count:
        return free[:count]
    rows = np.concatenate([free, order[labelled[order]][:_MOST_POINTS]])
    smooth = _smoothed(points[rows])
    asked, judges = smooth[len(free) :], smooth[: min(len(free), _MOST_POINTS)]
    weights = (2 - confidence[free[: len(judges)]]).astype(np.float32)

    def closeness(others: np.ndarray) -> np.ndarray:
        return np.maximum(others @ judges.T, 0) ** _SHARPNESS

    def gain(row: int) -> float:
        return float(np.maximum(closeness(smooth[row]) - covered, 0) @ weights)

    covered = closeness(asked).max(0, initial=0)
    # Gains only fall, so a point whose fresh gain still leads the queue is the best.
    queue = sorted((-gain(row), row) for row in range(len(free)))
    chosen: list[int] = []
    while len(chosen) < min(count, len(free)):
        row = heapq.heappop(queue)[1]
        if (fresh := -gain(row)) > (queue[0][0] if queue else 0):
            heapq.heappush(queue, (fresh, row))
        else:
            chosen.append(row)
            covered = np.maximum(covered, closeness(smooth[row]))
    return free[chosen]


def _smoothed(points: np.ndarray) -> np.ndarray:
    k = min(_NEIGHBOURS, max(len(points) // 5, 1))
    walk, smooth = random_walk(neighbour_graph(nearest_neighbours(points, k).indices)), points
    for _ in range(_SMOOTHING_STEPS):
        smooth = (1 - _OWN_SHARE) * (walk @ smooth) + _OWN_SHARE * points
    return unit(smooth).astype(np.float32)
