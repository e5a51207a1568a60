"""Clustering accuracy under the best matching of clusters to classes. Runs on the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Int
from scipy.optimize import linear_sum_assignment

from gcr_jax._internal.arrays import check_shape


class ClusterAccuracy(NamedTuple):
    """Clustering accuracies from 0 to 1. A group without samples scores 0.

    Attributes:
        all: The accuracy on all samples.
        known: The accuracy on the samples of known classes.
        new: The accuracy on the samples of novel classes.
    """

    all: float
    known: float
    new: float


def cluster_accuracy(
    truth: Int[ArrayLike, " n"],
    clusters: Int[ArrayLike, " n"],
    known: Bool[ArrayLike, " n"],
    *,
    matching: str = "joint",
) -> ClusterAccuracy:
    """Computes the All, Known and New accuracies of generalized category discovery.

    Clusters are matched one to one with classes, and a sample is right if its cluster is matched
    with its class. This runs on the host.

    Args:
        truth: Each sample's true class. Samples of class -1 are left out.
        clusters: Each sample's cluster, under any numbering.
        known: Whether each sample's class is a known one.
        matching: `joint` is one Hungarian matching over all samples, as in the published tables.
            `separate` matches the samples of known and of novel classes independently, which
            gives the papers' Known* and New*.

    >>> cluster_accuracy([0, 0, 1, 1], [5, 5, 5, 2], [True, True, False, False])
    ClusterAccuracy(all=0.75, known=1.0, new=0.5)
    """
    if matching not in ("joint", "separate"):
        raise ValueError(f"`matching` must be 'joint' or 'separate', not {matching!r}.")
    truth, clusters, known = np.asarray(truth), np.asarray(clusters), np.asarray(known)
    check_shape("truth", truth, None)
    check_shape("clusters", clusters, len(truth))
    check_shape("known", known, len(truth))
    if not np.isin(known, (0, 1)).all():
        raise ValueError("`known` must hold True or False for each sample, not a list of classes.")

    scored = truth >= 0
    old, new = scored & (known == 1), scored & (known == 0)
    hits = np.zeros(len(truth), bool)
    for group in [scored] if matching == "joint" else [old, new]:
        hits[group] = _matched(truth[group], clusters[group])
    return ClusterAccuracy(*(float(hits[g].sum() / max(g.sum(), 1)) for g in (scored, old, new)))


def _matched(truth: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Whether each sample lies in the cluster that is matched to its class."""
    class_ids, truth = np.unique(truth, return_inverse=True)
    cluster_ids, clusters = np.unique(clusters, return_inverse=True)
    overlap = np.zeros((len(cluster_ids), len(class_ids)), np.int64)
    np.add.at(overlap, (clusters, truth), 1)
    matched = np.zeros(overlap.shape, bool)
    matched[linear_sum_assignment(overlap, maximize=True)] = True
    return matched[clusters, truth]
