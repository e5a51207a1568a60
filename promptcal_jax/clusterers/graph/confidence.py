"""Estimates the probability that a point is in the right class."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from promptcal_jax.clusterers.graph import edges
from promptcal_jax.clusterers.neighbours import membership, silhouettes

_WRONG_LABELS = 0.05  # the prior probability that a labelled label is wrong


def cluster_confidence(
    graph: csr_array, points: np.ndarray, clusters: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Returns the probability that each unlabelled point's cluster is right.

    This is a logistic regression whose coefficients were fitted to real collections. Its features
    are the support of the other points for the assignment, the point's silhouette, the mean
    silhouette, and the number of labels in the point's cluster.
    """
    support = _support(graph, points, clusters)
    silhouette = silhouettes(
        points, clusters, membership(clusters).T @ points, np.bincount(clusters)
    )
    labelled = np.bincount(clusters, labels >= 0)[clusters]
    log_odds = 0.2 * logit(support.clip(1e-4, 1 - 1e-4)) + 1.2 * silhouette + 3 * silhouette.mean()
    return expit(log_odds - 0.9 - 1.1 / np.maximum(labelled, 1)).astype(np.float32)


def label_confidence(
    graph: csr_array, points: np.ndarray, clusters: np.ndarray, classes: int
) -> np.ndarray:
    """Returns the probability that each labelled point's label is right, by Bayes' rule.

    `classes` is the number of known classes. The points' metric must have been learned without
    labels, or it would make the wrong labels look right.
    """
    support = _support(graph, points, clusters)
    # A wrong label is equally likely to name any other class. So the more classes there are, the
    # less likely it is that a label with some support is wrong.
    right = (1 - _WRONG_LABELS) * support
    wrong = _WRONG_LABELS * (1 - support) / max(classes - 1, 1)
    return (right / (right + wrong)).astype(np.float32)


def _support(graph: csr_array, points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Returns the probability of each point's own cluster, as predicted from the other points."""
    blocks = edges.predict_from_others(graph, points, membership(clusters))
    return np.concatenate([each[np.arange(len(each)), clusters[rows]] for rows, each in blocks])
