"""Points that belong together whatever the labels say: near-duplicates, and islands."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from promptcal_jax.clusterers.neighbours import Neighbours, nearest_neighbours

_DUPLICATE_RADIUS = 0.25  # of the distance between neighbours in a sparse sample
_BURST_REACH = 0.02  # of 1 - cosine between distant points
_KIN_REACH = 0.5  # of that between most bursts
_LEAST_BURSTS = 10
_LONGEST_USUAL_BURST = 50
_CLEAR_GAP = 1.3  # between two successive lengths in the spanning tree
_TESTED_POINTS = 400


def duplicate_groups(points: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """Numbers the unit vectors so that near-duplicates share a number.

    The shots of a burst would be each other's only neighbours. They are told by a distance far
    below that between neighbours in a sample too sparse to hold many shots of one burst.
    """
    order = np.random.default_rng(0).permutation(len(points))
    sample = points[order[: max(int(2 * len(points) ** 0.5), 2)]]
    usual = np.median(1 - nearest_neighbours(sample, 1).similarities)
    reach = max(_DUPLICATE_RADIUS**2 * usual, 1e-6)  # 1 - cosine is half the squared distance
    # Among few, long bursts, even that sample holds shots of one. They look like very tight
    # classes, except that they have kin: other bursts, much nearer than most points are.
    if reach < (wider := _BURST_REACH * np.quantile(1 - sample @ sample.T, 0.9)):
        groups = _within_reach(points, neighbours, wider)
        heads = points[np.unique(groups, return_index=True)[1][:_TESTED_POINTS]]
        if _LEAST_BURSTS <= len(heads) < len(points):
            kin = np.median(1 - nearest_neighbours(heads, 1).similarities)
            if 4 * wider < kin < _KIN_REACH * np.median(1 - heads @ heads.T):
                return groups
    return _within_reach(points, neighbours, reach)


def _within_reach(points: np.ndarray, neighbours: Neighbours, reach: float) -> np.ndarray:
    """Numbers the groups that steps of at most `reach`, as 1 - cosine, hold together."""
    n = len(points)
    rows, ranks = np.nonzero(1 - neighbours.similarities <= reach)
    links = csr_array((np.ones(len(rows), bool), (rows, neighbours.indices[rows, ranks])), (n, n))
    groups = connected_components(links, directed=False)[1]
    if np.median(np.bincount(groups)) > _LONGEST_USUAL_BURST:  # tight classes, then
        return np.arange(n)
    first = np.unique(groups, return_index=True)[1][groups]
    linked = np.flatnonzero(first != np.arange(n))
    # A chain of small steps, as in a video, is no burst.
    far = linked[1 - np.einsum("nd,nd->n", points[linked], points[first[linked]]) > 4 * reach]
    first[far] = far
    return np.unique(first, return_inverse=True)[1]


def separate_islands(neighbours: Neighbours) -> np.ndarray:
    """Numbers the pieces into which the graph falls at a clear gap in its edges' lengths.

    Ranks alone would tie a class with fewer points than neighbours to others, however far away.
    """
    n, k = neighbours.indices.shape
    lengths = np.sqrt(np.maximum(1 - neighbours.similarities.ravel(), 1e-6))
    starts = np.arange(n + 1, dtype=np.int32) * k
    tree = minimum_spanning_tree(csr_array((lengths, neighbours.indices.ravel(), starts), (n, n)))
    upper = np.sort(tree.data)[max(len(tree.data) // 2 - 1, 0) :]
    tree.data[tree.data > upper[:-1][upper[1:] > _CLEAR_GAP * upper[:-1]].min(initial=2)] = 0
    tree.eliminate_zeros()
    return connected_components(tree, directed=False)[1]
