"""What every clusterer provides."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from gcr_jax.arrays import check_shape
from promptcal_jax.class_count import ClassCountCurve

USUAL_SHARE = 0.95  # of the clustered points would have a novelty below 1


@dataclasses.dataclass(frozen=True, eq=False)
class Clustering:
    """A clusterer's result. Cluster c holds the points labelled c, and the novel ones follow.

    Attributes:
        assignments: Each point's cluster, below `num_clusters`.
        confidence: From 0 to 1. `GraphClusterer` gives the probability that the cluster is right.
        num_clusters: Known and novel clusters together.
        fitted: The named arrays that `Clusterer.probabilities` needs for new points.
        curve: The counts that were tried and their scores, if the count was estimated.
        count_range: The lowest and the highest likely count, if the clusterer can tell.
    """

    assignments: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]
    num_clusters: int
    fitted: Mapping[str, np.ndarray]
    curve: ClassCountCurve | None = None
    count_range: tuple[int, int] | None = None


class Clusterer(Protocol):
    """Groups partly labelled embeddings, and places new ones in those groups.

    `novelty` may be left out. Two more methods are used if they are there:

    - `survey(embeddings)` does the work that no label changes, and returns a tuple of arrays.
      `discover` caches it, and gives it to `fit` as the keyword `survey`.
    - `transform(fitted, embeddings)` is pure, and gives unit vectors under the clusterer's own
      metric. Questions and similar images are then chosen by those.
    """

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
    ) -> Clustering:
        """Clusters on the host. Label -1 is unlabelled, and a count of None is estimated."""
        ...

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Each new point's share in each cluster. Pure: it works under `jit`, `vmap` and export."""
        ...

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"] | None:
        """How far each new point is from the clustered ones. Above 1, it is unlike every class.

        Pure, like `probabilities`. None if the clusterer cannot tell.
        """
        ...


def checked_inputs(
    embeddings: ArrayLike, labels: ArrayLike, num_clusters: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The arguments of `fit` as NumPy arrays. Raises a ValueError that names a wrong one."""
    check_shape("embeddings", points := np.asarray(embeddings, np.float32), None, None)
    if not points.size or not np.isfinite([points.min(), points.max()]).all():
        raise ValueError("`embeddings` must not be empty, and must hold no NaN or infinity.")
    check_shape("labels", ids := np.asarray(labels), len(points))
    if not np.issubdtype(ids.dtype, np.integer):
        raise ValueError(f"`labels` must be integers, with -1 for unlabelled, not {ids.dtype}.")
    if num_clusters is not None and num_clusters < (least := max(int(ids.max()) + 1, 1)):
        raise ValueError(f"`num_clusters` must be at least {least} for these `labels`.")
    return points, np.maximum(ids.astype(np.int32), -1)
