"""The probability that a point is in the right class."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from promptcal_jax.clusterers import edges
from promptcal_jax.clusterers.neighbours import membership, silhouettes

_WRONG_LABELS = 0.05  # the share of given labels that is taken to be wrong, before any evidence


def cluster_confidence(
    graph: csr_array, points: np.ndarray, clusters: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """For each unit vector without a label, the probability that its cluster is right.

    It is a logistic regression that was fitted to real collections, as the manual describes.
    """
    shares = _own_shares(graph, points, clusters)
    fit = silhouettes(points, clusters, membership(clusters).T @ points, np.bincount(clusters))
    given = np.bincount(clusters, labels >= 0)[clusters]
    odds = 0.2 * logit(shares.clip(1e-4, 1 - 1e-4)) + 1.2 * fit + 3 * fit.mean()
    return expit(odds - 0.9 - 1.1 / np.maximum(given, 1)).astype(np.float32)


def label_confidence(
    graph: csr_array, points: np.ndarray, clusters: np.ndarray, classes: int
) -> np.ndarray:
    """For each unit vector with one of `classes` labels, the probability that this is right.

    The points' metric must not have been learned from the labels, or it would fit the wrong ones.
    """
    shares = _own_shares(graph, points, clusters)
    # A wrong label could have named any other class, so it takes strong evidence to doubt one.
    right = (1 - _WRONG_LABELS) * shares
    wrong = _WRONG_LABELS * (1 - shares) / max(classes - 1, 1)
    return (right / (right + wrong)).astype(np.float32)


def _own_shares(graph: csr_array, points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The share that the other points give each point in its own cluster."""
    blocks = edges.opinions(graph, points, membership(clusters))
    return np.concatenate([each[np.arange(len(each)), clusters[rows]] for rows, each in blocks])
