"""Semi-supervised k-means as a clusterer."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from gcr_jax.arrays import dot_rows
from promptcal_jax.class_count import estimate_num_classes
from promptcal_jax.clusterers.protocol import Clustering
from promptcal_jax.kmeans import semi_supervised_kmeans

_TEMPERATURE = 0.07  # that of the losses which shape unit embeddings
_ROWS_AT_A_TIME = 4096


@dataclasses.dataclass(frozen=True)
class KMeansClusterer:
    """The papers' clusterer. Its options are those of `semi_supervised_kmeans`."""

    restarts: int = 10
    seeding_trials: int = 1

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
    ) -> Clustering:
        """Clusters the embeddings. Without a count, `estimate_num_classes` gives one."""
        points = np.asarray(embeddings, np.float32)
        count = num_clusters or estimate_num_classes(key, points, labels)
        found = semi_supervised_kmeans(
            key, points, labels, count, restarts=self.restarts, seeding_trials=self.seeding_trials
        )
        assignments, centers = jax.device_get((found.assignments, found.centers))
        confidence = _confidence(points, centers, assignments)
        return Clustering(assignments, confidence, count, {"centers": centers})

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """A softmax over closeness to the centres, at a temperature for unit embeddings."""
        return _closeness(jnp.asarray(embeddings), jnp.asarray(fitted["centers"]))


@jax.jit
def _closeness(points: Array, centers: Array) -> Array:
    closeness = dot_rows(points, centers) - jnp.square(centers).sum(1) / 2
    return jax.nn.softmax(closeness / _TEMPERATURE)


def _confidence(points: np.ndarray, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """Each point's share in its own cluster, with the points scaled to a mean square of 1."""
    scale = np.sqrt(np.einsum("nd,nd->n", points, points).mean()) or 1
    confidence = np.zeros(len(points), np.float32)
    for first in range(0, len(points), _ROWS_AT_A_TIME):
        rows = slice(first, first + _ROWS_AT_A_TIME)
        shares = np.asarray(_closeness(points[rows] / scale, centers / scale))
        confidence[rows] = shares[np.arange(len(shares)), assignments[rows]]
    return confidence
