"""The probability that a point is in the right class."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from promptcal_jax.clusterers import edges
from promptcal_jax.clusterers.neighbours import membership, silhouettes

_WRONG_LABELS = 0.05  # the share of given labels that is taken to be wrong, before any evidence


def confidence(
    graph: csr_array, points: np.ndarray, clusters: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """For each unit vector, the probability that its cluster, or its given label, is right."""
    members = membership(clusters)
    blocks = edges.opinions(graph, points, members)
    shares = np.concatenate([each[np.arange(len(each)), clusters[rows]] for rows, each in blocks])
    # A wrong label could have named any other class, so it takes strong evidence to doubt one.
    right = (1 - _WRONG_LABELS) * shares
    wrong = _WRONG_LABELS * (1 - shares) / max(labels.max(), 1)

    # A logistic regression that was fitted to real collections, as the manual describes.
    fit = silhouettes(points, clusters, members.T @ points, np.bincount(clusters))
    given = np.bincount(clusters, labels >= 0)[clusters]
    odds = 0.2 * logit(shares.clip(1e-4, 1 - 1e-4)) + 1.2 * fit + 3 * fit.mean()
    odds -= 0.9 + 1.1 / np.maximum(given, 1)
    return np.where(labels >= 0, right / (right + wrong), expit(odds)).astype(np.float32)
