"""The sparse graph of nearest neighbours, and the ways in which labels propagate over it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import softmax

from promptcal_jax.clusterers.neighbours import blocks, membership
from promptcal_jax.clusterers.progress import progress

# A point's logit for a cluster combines its neighbours' votes with its cosine to the centre.
_VOTE_WEIGHT = 2.0  # multiplies the logarithm of the votes
_VOTE_FLOOR = 0.02  # added to the votes, so that a cluster without any can still win
_CENTRE_WEIGHT = 10.0  # multiplies the cosine
_LEAST_PROBABILITY = 0.01  # below this fraction of a row's largest, 0 is stored to save memory
_SPREAD_DECAY = 0.8  # the fraction of a label's influence that survives each edge (Zhou's alpha)
_SPREAD_STEPS = 12  # the most edges that a label travels
_HEAVY_EDGE = 0.19  # Louvain ignores lighter edges; the edge to a fifth neighbour weighs 0.2
_LOUVAIN_LEVELS = 6  # how many times Louvain merges communities


def neighbour_graph(neighbours: Int[np.ndarray, "n k"]) -> csr_array:
    """Builds a symmetric graph in which each point gives its r-th neighbour the weight 1/r.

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
    """Removes the edges between points with different labels. A point labelled -1 keeps all."""
    ends = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
    cut = graph.copy()
    cut.data[(ends[0] != ends[1]) & (ends[0] >= 0) & (ends[1] >= 0)] = 0
    cut.eliminate_zeros()
    return cut


def contract(graph: csr_array, groups: np.ndarray) -> csr_array:
    """Merges each group into one node. The edges within a group become that node's self-loop."""
    members = membership(groups)
    return (members.T.tocsr() @ graph @ members).tocsr()


def communities(graph: csr_array, resolution: float) -> Int[np.ndarray, " n"]:
    """Returns each point's Louvain community. A higher resolution gives more communities.

    scikit-network cannot report progress, so it is called for one level of merging at a time.
    """
    from sknetwork.clustering import Louvain  # slow to import

    graph, found = graph * (graph >= _HEAVY_EDGE), np.arange(graph.shape[0])
    louvain = Louvain(
        resolution, "newman", n_aggregations=1, return_probs=False, return_aggregate=False
    )
    for _ in progress(range(_LOUVAIN_LEVELS), "grouping neighbours", is_slow=len(found) > 100_000):
        parts = graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
        level = louvain.fit_predict(scipy.sparse.csr_matrix(parts, shape=graph.shape))
        graph, found = contract(graph, level), level[found]
    return found


def random_walk(graph: csr_array) -> csr_array:
    """Returns the transition matrix: the graph with each row scaled to sum to 1."""
    return (scipy.sparse.diags_array(1 / np.maximum(graph.sum(1), 1e-9)) @ graph).tocsr()


def spread_labels(
    graph: csr_array, labels: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n classes"]:
    """Returns each point's class probabilities, by label spreading (Zhou et al., 2004).

    A class's influence grows only with the square root of its number of labels, so that a well
    labelled class does not swamp the others. A point that no label reaches gets zeros.

    >>> path = neighbour_graph(np.array([[1], [0], [1], [2]]))
    >>> spread_labels(path, np.array([0, -1, -1, 1])).argmax(1).tolist()
    [0, 0, 1, 1]
    """
    scale = scipy.sparse.diags_array(np.maximum(graph.sum(1), 1e-9) ** -0.5)
    step, seeds = (_SPREAD_DECAY * scale @ graph @ scale).tocsr(), membership(labels).toarray()
    probabilities = seeds = seeds / np.sqrt(np.maximum(seeds.sum(0), 1))
    for _ in range(_SPREAD_STEPS):
        probabilities = step @ probabilities + seeds
    return probabilities / np.maximum(probabilities.sum(1, keepdims=True), 1e-30)


def cluster_logits(votes: Any, cosines: Any, log: Callable[[Any], Any] = np.log) -> Any:
    """Returns a point's logits, from its neighbours' votes and its cosines to the centres."""
    return _VOTE_WEIGHT * log(votes + _VOTE_FLOOR) + _CENTRE_WEIGHT * cosines


def refine(
    graph: csr_array,
    points: Float[np.ndarray, "n d"],
    probabilities: csr_array,
    labels: Int[np.ndarray, " n"],
    rounds: int,
) -> csr_array:
    """Replaces each point's cluster probabilities by `predict_from_others`, `rounds` times.

    A labelled point stays in the cluster of its label.
    """
    for _ in range(rounds):
        revised = []
        for rows, new in predict_from_others(graph, points, probabilities):
            new[new < _LEAST_PROBABILITY * new.max(1, keepdims=True)] = 0
            fixed = np.flatnonzero(labels[rows] >= 0)
            new[fixed] = 0
            new[fixed, labels[rows][fixed]] = 1
            revised.append(csr_array(new))
        probabilities = scipy.sparse.vstack(revised, format="csr")
    return probabilities


def predict_from_others(
    graph: csr_array, points: np.ndarray, probabilities: csr_array
) -> Iterator[tuple[slice, np.ndarray]]:
    """Predicts each point's cluster probabilities from its neighbours and the clusters' centres.

    Yields a slice of the points with their predictions, one block at a time. Each point is left
    out of the centres that it is compared with, or a small cluster would always keep its members.
    """
    walk, sums = random_walk(graph), probabilities.T @ points
    squares = np.square(sums).sum(1)
    for rows in progress(blocks(len(points), 4 * len(sums)), "refining"):
        own, dots = probabilities[rows].toarray(), points[rows] @ sums.T
        lengths = np.sqrt(np.maximum(squares - 2 * own * dots + own * own, 1e-3))
        logits = cluster_logits((walk[rows] @ probabilities).toarray(), (dots - own) / lengths)
        yield rows, softmax(logits, axis=1)
