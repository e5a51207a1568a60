"""Semi-supervised k-means as a clusterer."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from gcr_jax._internal.arrays import dot_rows
from promptcal_jax.class_count import class_count_curve
from promptcal_jax.clusterers.protocol import NOVELTY_QUANTILE, Clustering, checked_inputs
from promptcal_jax.kmeans import semi_supervised_kmeans

_TEMPERATURE = 0.07  # of the softmax over centres, as in the supervised contrastive loss
_ROWS_AT_A_TIME = 4096  # bounds the memory that computing confidence takes


@dataclasses.dataclass(frozen=True)
class KMeansClusterer:
    """Semi-supervised k-means, with which the GCD and PromptCAL papers evaluate.

    Attributes:
        restarts: The number of runs from different initial centres, at least 1. The run with the
            lowest inertia is kept.
        seeding_trials: The number of candidates drawn for each initial centre, at least 1. The
            papers draw one; more usually give a better start.
    """

    restarts: int = 10
    seeding_trials: int = 1

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
    ) -> Clustering:
        """Clusters the embeddings. If `num_clusters` is None, `estimate_num_classes` chooses it."""
        points, labels = checked_inputs(embeddings, labels, num_clusters)
        curve = None if num_clusters else class_count_curve(key, points, labels)
        count = curve.count if curve else num_clusters
        assert count
        assignments, centers = self._group(key, points, labels, count)
        confidence = _confidence(points, centers, assignments)
        distances = np.linalg.norm(points - centers[assignments], axis=1)
        reach = np.quantile(distances, NOVELTY_QUANTILE)
        fitted = {"centers": centers, "reach": np.asarray(max(reach, 1e-12), np.float32)}
        return Clustering(assignments, confidence, count, fitted, curve)

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Returns a softmax of the negative squared distances to the centres.

        The temperature is fixed, and suits embeddings of unit length.
        """
        return _softmax_over_centers(jnp.asarray(embeddings), jnp.asarray(fitted["centers"]))

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"] | None:
        """Returns the distance to the nearest centre, divided by its 95th percentile in `fit`.

        Returns None if `fitted` holds only centres, as it does when they come from a method's own
        classifier or from version 0.1.
        """
        if "reach" not in fitted:
            return None
        points, centers = jnp.asarray(embeddings), jnp.asarray(fitted["centers"])
        nearest = (dot_rows(points, centers) - jnp.square(centers).sum(1) / 2).argmax(1)
        return jnp.linalg.norm(points - centers[nearest], axis=1) / fitted["reach"]

    def _group(
        self, key: PRNGKeyArray, points: np.ndarray, labels: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each point's cluster, and the clusters' centres."""
        found = semi_supervised_kmeans(
            key, points, labels, count, restarts=self.restarts, seeding_trials=self.seeding_trials
        )
        return jax.device_get((found.assignments, found.centers))


@dataclasses.dataclass(frozen=True)
class PlainKMeansClusterer(KMeansClusterer):
    """The papers' k-means baseline, which clusters the unlabelled points without any label.

    The labels are used only afterwards, to number the clusters: a Hungarian matching gives each
    known class the cluster nearest to its labelled points. The options are `KMeansClusterer`'s.
    """

    def _group(
        self, key: PRNGKeyArray, points: np.ndarray, labels: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        free = labels < 0
        if free.sum() < count:  # too few unlabelled points to give each cluster a centre
            return super()._group(key, points, labels, count)
        found, centers = super()._group(key, points[free], labels[free], count)
        nearest = (points @ centers.T - np.square(centers).sum(1) / 2).argmax(1)
        overlap = np.zeros((count, count), np.int64)
        np.add.at(overlap, (labels[~free], nearest[~free]), 1)
        order = linear_sum_assignment(overlap, maximize=True)[1]
        assignments = labels.copy()
        assignments[free] = np.argsort(order)[found]
        return assignments, centers[order]


@jax.jit
def _softmax_over_centers(points: Array, centers: Array) -> Array:
    closeness = dot_rows(points, centers) - jnp.square(centers).sum(1) / 2
    return jax.nn.softmax(closeness / _TEMPERATURE)


def _confidence(points: np.ndarray, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """Each point's probability for its own cluster, after scaling to a mean squared length of 1."""
    scale = np.sqrt(np.einsum("nd,nd->n", points, points).mean()) or 1
    confidence = np.zeros(len(points), np.float32)
    for first in range(0, len(points), _ROWS_AT_A_TIME):
        rows = slice(first, first + _ROWS_AT_A_TIME)
        probabilities = np.asarray(_softmax_over_centers(points[rows] / scale, centers / scale))
        confidence[rows] = probabilities[np.arange(len(probabilities)), assignments[rows]]
    return confidence
