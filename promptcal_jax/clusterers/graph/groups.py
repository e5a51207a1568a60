"""Finds groups of points that belong together whatever the labels say.

A burst is a group of near-duplicates, such as the shots that a camera takes in quick succession.
An island is a group that a clear gap separates from all other points. Distances in this file are
cosine distances, 1 - cosine, unless a comment says otherwise.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from promptcal_jax.clusterers.neighbours import Neighbours, nearest_neighbours

# Points are near-duplicates within this fraction of the usual Euclidean distance between
# neighbours in a sparse sample.
_DUPLICATE_RADIUS = 0.25
_BURST_SPAN = 4  # the widest that a burst can be, as a multiple of the radius that links its shots
_LONGEST_USUAL_BURST = 50  # if the median group is larger, the groups are tight classes
# The next four constants serve `_long_bursts`.
_LONG_BURST_RADIUS = 0.02  # as a fraction of the distance between far-apart points
_LEAST_BURSTS = 10  # fewer groups than this are too few to test
_TESTED_BURSTS = 400  # the most groups that are tested
_RELATED_DISTANCE = 0.5  # groups nearer than this fraction of the median distance are related
_CLEAR_GAP = 1.3  # a ratio of successive edge lengths in the spanning tree that separates islands


def duplicate_groups(points: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """Returns a group number for each unit vector. Near-duplicates get the same number.

    Left unmerged, the shots of a burst would be each other's only neighbours, and would look like a
    class. They are recognised by being far closer together than the neighbours in a sparse sample,
    which rarely holds two shots of one burst.
    """
    order = np.random.default_rng(0).permutation(len(points))
    sample = points[order[: max(int(2 * len(points) ** 0.5), 2)]]
    usual = np.median(1 - nearest_neighbours(sample, 1).similarities)
    radius = max(_DUPLICATE_RADIUS**2 * usual, 1e-6)  # 1 - cosine is half the squared distance
    wider = _LONG_BURST_RADIUS * np.quantile(1 - sample @ sample.T, 0.9)
    if radius < wider and (groups := _long_bursts(points, neighbours, wider)) is not None:
        return groups
    return _linked_groups(points, neighbours, radius)


def _long_bursts(points: np.ndarray, neighbours: Neighbours, radius: float) -> np.ndarray | None:
    """Returns the groups within a wider `radius` if they are bursts, and otherwise None.

    If a collection consists of a few long bursts, even a sparse sample holds several shots of each,
    and the usual radius is too small. Such bursts resemble very tight classes. The difference is
    that a burst has related bursts, of its own class, which are much nearer than most others.
    """
    groups = _linked_groups(points, neighbours, radius)
    firsts = points[np.unique(groups, return_index=True)[1][:_TESTED_BURSTS]]
    if not _LEAST_BURSTS <= len(firsts) < len(points):
        return None
    nearest = np.median(1 - nearest_neighbours(firsts, 1).similarities)
    related = _RELATED_DISTANCE * np.median(1 - firsts @ firsts.T)
    return groups if _BURST_SPAN * radius < nearest < related else None


def _linked_groups(points: np.ndarray, neighbours: Neighbours, radius: float) -> np.ndarray:
    """Links the neighbours within `radius`, and returns each point's connected component."""
    n = len(points)
    rows, ranks = np.nonzero(1 - neighbours.similarities <= radius)
    links = csr_array((np.ones(len(rows), bool), (rows, neighbours.indices[rows, ranks])), (n, n))
    groups = connected_components(links, directed=False)[1]
    if np.median(np.bincount(groups)) > _LONGEST_USUAL_BURST:
        return np.arange(n)
    first = np.unique(groups, return_index=True)[1][groups]
    linked = np.flatnonzero(first != np.arange(n))
    # Small steps can add up to a long way, as in a video. Split off the points that lie far from
    # their group's first point.
    distances = 1 - np.einsum("nd,nd->n", points[linked], points[first[linked]])
    far = linked[distances > _BURST_SPAN * radius]
    first[far] = far
    return np.unique(first, return_inverse=True)[1]


def separate_islands(neighbours: Neighbours) -> np.ndarray:
    """Returns each point's island.

    The minimum spanning tree is cut at the first clear gap among the Euclidean lengths of its
    longer half. Without this, a class with fewer points than each point has neighbours would always
    be joined to other classes, however far away they are.
    """
    n, k = neighbours.indices.shape
    lengths = np.sqrt(np.maximum(1 - neighbours.similarities.ravel(), 1e-6))
    starts = np.arange(n + 1, dtype=np.int32) * k
    tree = minimum_spanning_tree(csr_array((lengths, neighbours.indices.ravel(), starts), (n, n)))
    upper = np.sort(tree.data)[max(len(tree.data) // 2 - 1, 0) :]
    tree.data[tree.data > upper[:-1][upper[1:] > _CLEAR_GAP * upper[:-1]].min(initial=2)] = 0
    tree.eliminate_zeros()
    return connected_components(tree, directed=False)[1]
