"""Which images get a label, and how a clustering of the others is scored."""

from typing import NamedTuple

import numpy as np

from promptcal_jax import cluster_accuracy

Metrics = dict[str, float]


class Images(NamedTuple):
    """Unit-length embeddings, and their true classes from 0 up."""

    points: np.ndarray
    truth: np.ndarray

    @property
    def classes(self) -> int:
        return int(self.truth.max()) + 1


def draw_labels(
    truth: np.ndarray, seed: int, most: int | None = None, known: float = 0.5
) -> np.ndarray:
    """Picks the fraction `known` of the classes, and labels half of each, up to `most` images."""
    random, labels = np.random.default_rng(seed), np.full(len(truth), -1)
    classes = np.unique(truth)
    for label, chosen in enumerate(random.permutation(classes)[: int(known * len(classes))]):
        rows = random.permutation(np.flatnonzero(truth == chosen))
        labels[rows[: len(rows) // 2][:most]] = label
    return labels


def score(truth: np.ndarray, found: np.ndarray, scored: np.ndarray) -> float:
    """The All accuracy of the `scored` images in percent, after matching clusters to classes."""
    clusters = np.unique(found[scored], return_inverse=True)[1]
    return 100 * cluster_accuracy(truth[scored], clusters, np.ones(len(clusters), bool)).all


def mean(rows: list[Metrics]) -> Metrics:
    """Averages each metric over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
