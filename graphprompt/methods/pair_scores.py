"""Figures over pairs of images, judged by their true classes. Runs on the host."""

import numpy as np

from graphprompt.training.task import Figures

_COHESION_SAMPLE = 2000  # it needs the similarity of every two images


def pair_quality(
    name: str,
    positive: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    where: np.ndarray | bool = True,
) -> dict[str, float]:
    """Precision and recall of guessed pairs, given the true classes of their rows and columns."""
    judged = np.outer(rows >= 0, columns >= 0) & where
    guessed, actual = positive & judged, (rows[:, None] == columns) & judged
    hits, totals = (guessed & actual).sum(), {"precision": guessed.sum(), "recall": actual.sum()}
    return {f"{name}/{kind}": float(hits / total) for kind, total in totals.items() if total}


def cohesion(embeddings: np.ndarray, labels: np.ndarray) -> Figures:
    """`graph_cohesion` of the cosine feature graph of a fixed sample."""
    sample = np.random.RandomState(0).permutation(len(labels))[:_COHESION_SAMPLE]
    rows = embeddings[sample]
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return graph_cohesion(np.maximum(rows @ rows.T, 0), labels[sample])


def graph_cohesion(graph: np.ndarray, labels: np.ndarray) -> Figures:
    """The mean similarity within classes, and 1 less the mean between them; None without pairs."""
    same = labels[:, None] == labels
    within, between = graph[np.triu(same, 1)], graph[~same]
    return {
        "cohesion": float(within.mean()) if within.size else None,
        "separation": 1 - float(between.mean()) if between.size else None,
    }
