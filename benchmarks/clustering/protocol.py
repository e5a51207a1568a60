"""Which images get a label, and how a clustering of the others is scored."""

from typing import NamedTuple

import numpy as np

from promptcal_jax import cluster_accuracy

Figures = dict[str, float]


class Images(NamedTuple):
    """Unit-length embeddings, and their true classes from 0 up."""

    points: np.ndarray
    truth: np.ndarray

    @property
    def classes(self) -> int:
        return int(self.truth.max()) + 1


def draw_labels(
    truth: np.ndarray, seed: int, most: int | None = None, share: float = 0.5
) -> np.ndarray:
    """Labels half of the images, but at most `most`, in each of that `share` of the classes."""
    random, labels = np.random.default_rng(seed), np.full(len(truth), -1)
    classes = np.unique(truth)
    for label, known in enumerate(random.permutation(classes)[: int(share * len(classes))]):
        rows = random.permutation(np.flatnonzero(truth == known))
        labels[rows[: len(rows) // 2][:most]] = label
    return labels


def score(truth: np.ndarray, found: np.ndarray, scored: np.ndarray) -> float:
    """All: the percentage of `scored` images that are right after one matching."""
    clusters = np.unique(found[scored], return_inverse=True)[1]
    return 100 * cluster_accuracy(truth[scored], clusters, np.ones(len(clusters), bool)).all


def mean(rows: list[Figures]) -> Figures:
    """Averages each figure over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
