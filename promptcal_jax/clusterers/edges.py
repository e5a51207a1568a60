"""The sparse graph between points, and labels spread over it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import softmax

from promptcal_jax.clusterers.neighbours import blocks, membership
from promptcal_jax.clusterers.progress import progress

_VOTE_POWER = 2.0
_VOTE_FLOOR = 0.02
_CENTRE_SHARPNESS = 10.0
_LEAST_SHARE = 0.01
_SPREAD_DECAY = 0.8
_SPREAD_STEPS = 12
_HEAVY_EDGE = 0.19  # that to the fifth neighbour
_LEVELS = 6


def neighbour_graph(neighbours: Int[np.ndarray, "n k"]) -> csr_array:
    """A symmetric graph in which each point gives its r-th nearest neighbour the weight 1/r.

    Ranks, unlike distances, mean the same in a tight class and in a loose one.

    >>> neighbour_graph(np.array([[1], [0], [1]])).toarray().tolist()
    [[0.0, 2.0, 0.0], [2.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    n, k = neighbours.shape
    weights = np.tile(rank_weights(k), n)
    starts = np.arange(n + 1, dtype=np.int32) * k
    directed = csr_array((weights, neighbours.astype(np.int32).ravel(), starts), shape=(n, n))
    return (directed + directed.T).tocsr()


def rank_weights(k: int) -> np.ndarray:
    return 1 / np.arange(1, k + 1, dtype=np.float32)


def cut_between(graph: csr_array, labels: np.ndarray) -> csr_array:
    """The graph without its edges between different labels. Those of a point at -1 stay."""
    ends = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
    cut = graph.copy()
    cut.data[(ends[0] != ends[1]) & (ends[0] >= 0) & (ends[1] >= 0)] = 0
    cut.eliminate_zeros()
    return cut


def contract(graph: csr_array, groups: np.ndarray) -> csr_array:
    """The graph between groups. Edges within a group become its loop."""
    members = membership(groups)
    return (members.T.tocsr() @ graph @ members).tocsr()


def communities(graph: csr_array, resolution: float) -> Int[np.ndarray, " n"]:
    """Louvain communities of the heavier edges. A higher resolution gives more of them.

    scikit-network cannot report progress, so it is called for one level of merging at a time.
    """
    from sknetwork.clustering import Louvain  # slow to import

    graph, found = graph * (graph >= _HEAVY_EDGE), np.arange(graph.shape[0])
    louvain = Louvain(
        resolution, "newman", n_aggregations=1, return_probs=False, return_aggregate=False
    )
    for _ in progress(range(_LEVELS), "grouping neighbours", is_slow=len(found) > 100_000):
        parts = graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
        level = louvain.fit_predict(scipy.sparse.csr_matrix(parts, shape=graph.shape))
        graph, found = contract(graph, level), level[found]
    return found


def random_walk(graph: csr_array) -> csr_array:
    """The graph with each row summing to 1."""
    return (scipy.sparse.diags_array(1 / np.maximum(graph.sum(1), 1e-9)) @ graph).tocsr()


def spread_labels(
    graph: csr_array, labels: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n classes"]:
    """Each point's share in each class, by label spreading (Zhou et al., 2004).

    A class's pull grows only with the root of its labels. A point that none reaches gets zeros.

    >>> path = neighbour_graph(np.array([[1], [0], [1], [2]]))
    >>> spread_labels(path, np.array([0, -1, -1, 1])).argmax(1).tolist()
    [0, 0, 1, 1]
    """
    scale = scipy.sparse.diags_array(np.maximum(graph.sum(1), 1e-9) ** -0.5)
    step, seeds = (_SPREAD_DECAY * scale @ graph @ scale).tocsr(), membership(labels).toarray()
    shares = seeds = seeds / np.sqrt(np.maximum(seeds.sum(0), 1))
    for _ in range(_SPREAD_STEPS):
        shares = step @ shares + seeds
    return shares / np.maximum(shares.sum(1, keepdims=True), 1e-30)


def cluster_scores(votes: Any, closeness: Any, log: Callable[[Any], Any] = np.log) -> Any:
    """A point's logits, from its neighbours' votes and its cosines to the clusters' centres."""
    return _VOTE_POWER * log(votes + _VOTE_FLOOR) + _CENTRE_SHARPNESS * closeness


def refine_shares(
    graph: csr_array,
    points: Float[np.ndarray, "n d"],
    shares: csr_array,
    held: Int[np.ndarray, " n"],
    rounds: int = 3,
) -> csr_array:
    """Lets each point's neighbours and the clusters' centres revise its shares in the clusters.

    A point with a cluster in `held` keeps it.
    """
    for _ in range(rounds):
        revised = []
        for rows, new in opinions(graph, points, shares):
            new[new < _LEAST_SHARE * new.max(1, keepdims=True)] = 0
            fixed = np.flatnonzero(held[rows] >= 0)
            new[fixed] = 0
            new[fixed, held[rows][fixed]] = 1
            revised.append(csr_array(new))
        shares = scipy.sparse.vstack(revised, format="csr")
    return shares


def opinions(
    graph: csr_array, points: np.ndarray, shares: csr_array
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows, with the shares that the other points would give them.

    A point does not count towards the centre that it is compared with, or a small cluster would
    always keep its members.
    """
    walk, sums = random_walk(graph), shares.T @ points
    squares = np.square(sums).sum(1)
    for rows in progress(blocks(len(points), 4 * len(sums)), "refining"):
        own, dots = shares[rows].toarray(), points[rows] @ sums.T
        lengths = np.sqrt(np.maximum(squares - 2 * own * dots + own * own, 1e-3))
        scores = cluster_scores((walk[rows] @ shares).toarray(), (dots - own) / lengths)
        yield rows, softmax(scores, axis=1)
