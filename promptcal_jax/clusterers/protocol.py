"""What every clusterer provides."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


@dataclasses.dataclass(frozen=True, eq=False)
class Clustering:
    """A clusterer's result. Cluster c holds the points labelled c, and the novel ones follow.

    Attributes:
        assignments: Each point's cluster, below `num_clusters`.
        confidence: From 0 to 1. It ranks points, and is not calibrated.
        num_clusters: Known and novel clusters together.
        fitted: The named arrays that `Clusterer.probabilities` needs for new points.
    """

    assignments: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]
    num_clusters: int
    fitted: Mapping[str, np.ndarray]


class Clusterer(Protocol):
    """Groups partly labelled embeddings, and places new ones in those groups."""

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
