"""Metrics over pairs of images, computed on the host from the true classes."""

import numpy as np

from graphprompt.training.task import Metrics

_COHESION_SAMPLE = 2000  # cohesion needs all pairwise similarities


def pair_quality(
    name: str,
    positive: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    where: np.ndarray | bool = True,
) -> dict[str, float]:
    """The precision and recall of pseudo-positives, given the classes of their rows and columns."""
    judged = np.outer(rows >= 0, columns >= 0) & where
    predicted, actual = positive & judged, (rows[:, None] == columns) & judged
    hits, totals = (
        (predicted & actual).sum(),
        {"precision": predicted.sum(), "recall": actual.sum()},
    )
    return {f"{name}/{kind}": float(hits / total) for kind, total in totals.items() if total}


def cohesion(embeddings: np.ndarray, labels: np.ndarray) -> Metrics:
    """Applies `graph_cohesion` to the cosine feature graph of a fixed sample of the embeddings."""
    sample = np.random.RandomState(0).permutation(len(labels))[:_COHESION_SAMPLE]
    rows = embeddings[sample]
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return graph_cohesion(np.maximum(rows @ rows.T, 0), labels[sample])


def graph_cohesion(graph: np.ndarray, labels: np.ndarray) -> Metrics:
    """The mean similarity within classes (cohesion), and 1 minus that between them (separation).

    Each is None if there are no such pairs.
    """
    same = labels[:, None] == labels
    within, between = graph[np.triu(same, 1)], graph[~same]
    return {
        "cohesion": float(within.mean()) if within.size else None,
        "separation": 1 - float(between.mean()) if between.size else None,
    }
