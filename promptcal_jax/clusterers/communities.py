"""Communities of a graph, and the resolution at which they are the user's classes."""

import numpy as np
import scipy.sparse
from jaxtyping import Int
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from promptcal_jax.clusterers.edges import contract
from promptcal_jax.clusterers.neighbours import membership

RESOLUTIONS = 2.0 ** np.arange(-2, 6.5, 0.5)
_REPEATS = 2
_SHARPNESS = 15
_USUAL_RESOLUTION = 1.0
_PRIOR_WIDTH = 2.5  # in octaves


def communities(graph: csr_array, resolution: float = 1.0, seed: int = 0) -> Int[np.ndarray, " n"]:
    """Louvain communities, from scikit-network. A higher resolution gives more of them."""
    from sknetwork.clustering import Louvain  # slow to import

    if graph.shape[0] < 2 or not graph.nnz:
        return np.arange(graph.shape[0])
    parts = graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    louvain = Louvain(
        resolution,
        modularity="newman",
        shuffle_nodes=True,
        return_probs=False,
        return_aggregate=False,
        random_state=seed,
    )
    return louvain.fit_predict(scipy.sparse.csr_matrix(parts, shape=graph.shape))


def resolution_ladder(graph: csr_array) -> Int[np.ndarray, "resolutions repeats n"]:
    """Communities at each of `RESOLUTIONS`, found without labels, so that labels can judge them."""
    return np.array(
        [[communities(graph, r, seed) for seed in range(_REPEATS)] for r in RESOLUTIONS], np.int32
    )


def labelled_communities(
    graph: csr_array, labels: np.ndarray, resolution: float, seed: int = 0
) -> Int[np.ndarray, " n"]:
    """Communities in which each label's points are together. Two labels may share one."""
    nodes = np.where(labels >= 0, labels, labels.max() + np.cumsum(labels < 0))
    return communities(contract(graph, nodes), resolution, seed)[nodes]


def choose_resolution(
    ladder: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray
) -> tuple[float, np.ndarray]:
    """The resolution at which communities match the known classes, and each rung's accuracy.

    Args:
        ladder: `resolution_ladder`, for the labelled points.
        labels: Their classes, from 0 up.
        class_sizes: The estimated size of each class, for which its labelled points stand.
    """
    accuracy = np.ones(len(ladder))
    if len(class_sizes) > 1:  # one class alone would favour merging everything
        weighted = membership(labels).T * (class_sizes / np.bincount(labels))[:, None]
        for rung, repeats in enumerate(ladder):
            tables = [(weighted @ membership(found)).toarray() for found in repeats]
            matched = [t[linear_sum_assignment(t, maximize=True)].sum() for t in tables]
            accuracy[rung] = np.mean(matched) / class_sizes.sum()
    # The top of a broad peak is noise, so take its centre.
    octaves = np.log2(RESOLUTIONS / _USUAL_RESOLUTION)
    weights = (accuracy / accuracy.max()) ** _SHARPNESS * np.exp(
        -((octaves / _PRIOR_WIDTH) ** 2) / 2
    )
    return _USUAL_RESOLUTION * 2 ** np.average(octaves, weights=weights), accuracy
