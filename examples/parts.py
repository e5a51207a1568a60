"""A data source, an augmentation and a clusterer of your own. From this folder:

graphprompt train promptcal/digits data.source=parts:bars data.augmentation=parts:shifted \
    promptcal.clusterer=parts:Leaders split.known_classes=[rows,columns] --out run
"""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from graphprompt import Dataset, Examples
from promptcal_jax import Clustering


def bars(path: Path | None) -> Dataset:
    """Noisy stripes in four directions. A real source would read them from `path`."""
    down, across = np.indices((8, 8))
    phases = {"rising": down + across, "rows": down, "falling": down - across, "columns": across}
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    waves = np.sin(np.array([*phases.values()])[labels] * np.pi / 2 + random.random((400, 1, 1)))
    images = 128 + 90 * waves[..., None] + random.uniform(-30, 30, (400, 8, 8, 3))
    names = [f"bar_{index}" for index in range(400)]
    return Dataset("bars", list(phases), Examples(images.astype(np.uint8), labels, names))


def shifted(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shifts the image by up to one pixel along each axis, wrapping around the edges."""
    return np.roll(image, rng.integers(-1, 2, 2), (0, 1))


class Leaders:
    """A clusterer that picks centres greedily.

    A known class's centre is the mean of its labelled points. Each novel class's centre is the
    point farthest from all centres so far.
    """

    radius = 0.9  # without a count, a point farther than this from every centre starts a class

    def fit(
        self, key: jax.Array, points: np.ndarray, labels: np.ndarray, count: int | None = None
    ) -> Clustering:
        centres = {label: points[labels == label].mean(0) for label in {*labels} - {-1}}
        for cluster in (x for x in range(count or len(points)) if x not in centres):
            distances = [np.linalg.norm(points - centre, axis=1) for centre in centres.values()]
            nearest = np.min(distances, 0) if centres else np.full(len(points), np.inf)
            if not count and cluster > labels.max() and nearest.max() < self.radius:
                break
            centres[cluster] = points[nearest.argmax()]
        fitted = {"centres": np.stack([centres[cluster] for cluster in sorted(centres)])}
        probabilities = np.asarray(self.probabilities(fitted, points))
        assignments = np.where(labels >= 0, labels, probabilities.argmax(1))
        return Clustering(assignments, probabilities.max(1), len(centres), fitted)

    def probabilities(self, fitted: Mapping, points: jax.Array) -> jax.Array:
        return jax.nn.softmax(-10 * self._distances(fitted, points))

    def novelty(self, fitted: Mapping, points: jax.Array) -> jax.Array:
        return self._distances(fitted, points).min(1) / self.radius

    def _distances(self, fitted: Mapping, points: jax.Array) -> jax.Array:
        return jax.numpy.linalg.norm(points[:, None] - fitted["centres"], axis=2)
