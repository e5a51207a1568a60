"""The interface that every clusterer implements, and the result that it returns."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from gcr_jax._internal.arrays import check_shape
from promptcal_jax.class_count import ClassCountCurve

NOVELTY_QUANTILE = 0.95  # novelty is scaled so that this fraction of the fitted points is below 1


@dataclasses.dataclass(frozen=True, eq=False)
class Clustering:
    """The result of a clusterer's `fit`.

    Cluster c holds the points labelled c. The novel clusters take the remaining numbers.

    Attributes:
        assignments: Each point's cluster, from 0 to `num_clusters - 1`.
        confidence: How sure each assignment is, from 0 to 1. With `GraphClusterer` it estimates the
            probability that the assignment is right. With k-means it only ranks the points.
        num_clusters: The number of clusters, known and novel together.
        fitted: The named arrays that `Clusterer.probabilities` needs for new points.
        curve: The class counts that were tried and their scores, or None if the count was given.
        count_range: The lowest and the highest likely class count, if the clusterer estimates them.
    """

    assignments: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]
    num_clusters: int
    fitted: Mapping[str, np.ndarray]
    curve: ClassCountCurve | None = None
    count_range: tuple[int, int] | None = None


class Clusterer(Protocol):
    """Clusters partly labelled embeddings, and assigns new embeddings to those clusters.

    Only `fit` and `probabilities` are required. Besides `novelty`, a clusterer may offer three more
    things, which `discover` uses if they are present:

    - A method `survey(embeddings)` does the work that does not depend on the labels, and returns a
      tuple of arrays. `discover` caches the tuple, and passes it to `fit` as the keyword `survey`.
    - A pure method `transform(fitted, embeddings)` returns unit vectors under the clusterer's own
      metric. Questions and similar images are then chosen under that metric.
    - A keyword parameter `guide=None` of `fit` takes a `Clustering` of the same items and labels,
      made from other embeddings. `fit` should keep the guide's clusters and their number, and only
      move the borders between them. After training, `discover` passes the frozen model's clustering
      as the guide, unless `trained_classes` is set.

    To split a class, the review page calls `fit` on its members, with no labels and a count of 2.
    """

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
    ) -> Clustering:
        """Clusters the points, outside `jit`. A label of -1 means unlabelled.

        `num_clusters` counts known and novel clusters together. If it is None, `fit` estimates it.
        """
        ...

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Returns each new point's probability of belonging to each cluster.

        It must be a pure function that works under `jit`, `vmap` and export.
        """
        ...

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"] | None:
        """Returns each new point's distance from the fitted points, or None if there is no measure.

        The distance is scaled so that a point above 1 resembles no class. Like `probabilities`,
        this must be a pure function.
        """
        ...


def checked_inputs(
    embeddings: ArrayLike, labels: ArrayLike, num_clusters: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the embeddings and labels as NumPy arrays. An invalid argument is a ValueError."""
    check_shape("embeddings", points := np.asarray(embeddings, np.float32), None, None)
    if not points.size or not np.isfinite([points.min(), points.max()]).all():
        raise ValueError("`embeddings` must not be empty, and must hold no NaN or infinity.")
    check_shape("labels", ids := np.asarray(labels), len(points))
    if not np.issubdtype(ids.dtype, np.integer):
        raise ValueError(f"`labels` must be integers, with -1 for unlabelled, not {ids.dtype}.")
    if num_clusters is not None and num_clusters < (least := max(int(ids.max()) + 1, 1)):
        raise ValueError(f"`num_clusters` must be at least {least} for these `labels`.")
    return points, np.maximum(ids.astype(np.int32), -1)
