"""The metrics of category discovery, computed on the host."""

import numpy as np

from graphprompt.training.task import Metrics
from promptcal_jax import cluster_accuracy

_SILHOUETTE_SAMPLE = 5000  # the silhouette needs all pairwise distances


def accuracies(
    truth: np.ndarray, clusters: np.ndarray, num_known: int, separate: bool = False
) -> Metrics:
    """The clustering accuracies All, Known and New, under one matching of clusters to classes.

    `separate` adds Known* and New*, which match each group by itself. A group without images gets
    None.
    """
    known = truth < num_known
    joint = cluster_accuracy(truth, clusters, known)
    groups = {"all": truth >= 0, "known": known & (truth >= 0), "new": ~known}
    metrics = {name: getattr(joint, name) if rows.any() else None for name, rows in groups.items()}
    if separate:
        apart = cluster_accuracy(truth, clusters, known, matching="separate")
        for name in ("known", "new"):
            metrics[f"{name}_star"] = getattr(apart, name) if groups[name].any() else None
    return metrics


def labelled_accuracy(points: np.ndarray, labels: np.ndarray) -> float | None:
    """The leave-one-out accuracy of a nearest-class-mean classifier on the labelled points."""
    points, labels = points[labels >= 0].astype(np.float64), labels[labels >= 0]
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    scored = sizes[labels] > 1
    if len(sizes) < 2 or not scored.any():
        return None
    means = np.stack([points[labels == label].mean(0) for label in range(len(sizes))])
    distances = np.square(points).sum(1)[:, None] - 2 * points @ means.T + np.square(means).sum(1)
    # Without the point itself, its class's mean is n / (n − 1) times as far away.
    distances[np.arange(len(labels)), labels] *= np.square(sizes / np.maximum(sizes - 1, 1))[labels]
    return float((distances.argmin(1) == labels)[scored].mean())


def spread(points: np.ndarray) -> float:
    """1 minus the mean cosine between unit embeddings. It is 0 when they have collapsed."""
    return float(max(1 - np.square(points.mean(0, dtype=np.float64)).sum(), 0))


def validation_metrics(points: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> Metrics:
    """The metrics that need no hidden labels: accuracy on labelled points, and the silhouette."""
    from sklearn.metrics import silhouette_score  # slow to import, and few runs validate

    sample = np.random.default_rng(0).permutation(len(points))[:_SILHOUETTE_SAMPLE]
    is_defined = 1 < len(np.unique(clusters[sample])) < len(sample)
    matched = cluster_accuracy(labels, clusters, labels >= 0).all if (labels >= 0).any() else None
    silhouette = silhouette_score(points[sample], clusters[sample]) if is_defined else 0.0
    return {"validation_accuracy": matched, "validation_silhouette": float(silhouette)}
