"""Finds a clusterer by name, and holds a user's own to the contract."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from graphprompt.runtime.errors import UserError
from graphprompt.runtime.imports import import_named
from promptcal_jax import (
    Clusterer,
    Clustering,
    GraphClusterer,
    KMeansClusterer,
    PlainKMeansClusterer,
)

ORDER = "cluster_order"

_BUILT_IN: dict[str, Callable[[int, int], Clusterer]] = {
    "graph": lambda restarts, seeding_trials: GraphClusterer(),
    "kmeans": KMeansClusterer,
    "plain_kmeans": PlainKMeansClusterer,
}
_RESERVED = ("params", ORDER)  # an export stores these beside the fitted arrays
_SAMPLE = 512


def find_clusterer(name: str, restarts: int = 10, seeding_trials: int = 1) -> Clusterer:
    """A built-in clusterer, or the one that `module:name` makes. The options are k-means'."""
    return _BUILT_IN[name](restarts, seeding_trials) if name in _BUILT_IN else _imported(name)


def in_order(fitted: Mapping[str, ArrayLike], shares: Array) -> Array:
    """A clusterer's probabilities, for the clusters that `fitted[ORDER]` lists if it is there.

    That lets a result sort its clusters and drop the empty ones, whatever the clusterer.
    """
    if ORDER not in fitted:
        return shares
    shares = jnp.asarray(shares)[:, fitted[ORDER]]
    return shares / jnp.maximum(shares.sum(1, keepdims=True), jnp.finfo(jnp.float32).tiny)


class CheckedClusterer:
    """A clusterer whose every `fit` is checked, since a broken one would name images wrongly."""

    def __init__(self, clusterer: Any) -> None:
        self._own, self._name = clusterer, type(clusterer).__name__
        for needed in ("fit", "probabilities"):
            self._require(hasattr(clusterer, needed), f"it has no method `{needed}`")
        self.probabilities = clusterer.probabilities
        self.survey = getattr(clusterer, "survey", None)
        self.transform = getattr(clusterer, "transform", None)

    def novelty(self, fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array | None:
        return self._own.novelty(fitted, embeddings) if hasattr(self._own, "novelty") else None

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: ArrayLike,
        labels: ArrayLike,
        num_clusters: int | None = None,
        **options: Any,
    ) -> Clustering:
        points, labels = np.asarray(embeddings, np.float32), np.asarray(labels)
        found = self._own.fit(key, points.copy(), labels.copy(), num_clusters, **options)
        self._require(isinstance(found, Clustering), "`fit` must return a promptcal_jax.Clustering")
        self._require(isinstance(found.fitted, Mapping), "`fitted` must map names to arrays")
        found = Clustering(
            np.asarray(found.assignments),
            np.asarray(found.confidence, np.float32),
            int(found.num_clusters),
            {name: np.asarray(array) for name, array in found.fitted.items()},
            found.curve,
            found.count_range,
        )
        self._check_result(found, labels, num_clusters)
        for rows in (np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)):
            if len(rows := np.random.default_rng(0).permutation(rows)[:_SAMPLE]):
                self._check_placing(found, points[rows], found.assignments[rows])
        return found

    def _check_result(self, found: Clustering, labels: np.ndarray, asked: int | None) -> None:
        assignments, confidence, count = found.assignments, found.confidence, found.num_clusters
        self._require(
            asked in (None, count), f"`num_clusters` is {count}, not the {asked} asked for"
        )
        self._require(
            assignments.shape == labels.shape
            and assignments.dtype.kind in "iu"
            and 0 <= assignments.min() <= assignments.max() < count,
            f"`assignments` must hold an integer from 0 to {count - 1} for each point",
        )
        self._require(
            np.array_equal(assignments[labels >= 0], labels[labels >= 0]),
            "a point that is labelled c must be assigned to cluster c",
        )
        self._require(
            confidence.shape == labels.shape and 0 <= confidence.min() <= confidence.max() <= 1.001,
            "`confidence` must hold a number from 0 to 1 for each point",
        )
        self._require(bool(found.fitted), "`fitted` must hold the arrays that place new points")
        for name, array in found.fitted.items():
            is_plain = isinstance(name, str) and name.isidentifier() and name not in _RESERVED
            self._require(is_plain, f"`fitted` cannot have the name {name!r}")
            is_stored = array.dtype.kind in "biuf" and array.size > 0
            self._require(is_stored, f"`fitted[{name!r}]` must be a non-empty array of numbers")

    def _check_placing(self, found: Clustering, points: np.ndarray, clusters: np.ndarray) -> None:
        """Checks `probabilities` and `novelty` on some of the points that were clustered."""
        count, fitted = found.num_clusters, dict(found.fitted)
        try:
            shares = np.asarray(jax.jit(self.probabilities)(fitted, points))
            novelty = jax.jit(self.novelty)(fitted, points)
        except jax.errors.JAXTypeError as error:
            cause = str(error).partition("\n")[0]
            raise self._error(
                f"`probabilities` and `novelty` must work under jit: {cause}"
            ) from error
        self._require(
            shares.shape == (len(points), count)
            and shares.min() >= 0
            and np.allclose(shares.sum(1), 1, atol=1e-3),
            f"`probabilities` must give each point {count} shares that sum to 1",
        )
        self._require(
            novelty is None or (novelty.shape == (len(points),) and np.isfinite(novelty).all()),
            "`novelty` must give None, or a finite number for each point",
        )
        overlap = np.zeros((count, count), int)
        np.add.at(overlap, (clusters, shares.argmax(1)), 1)
        as_numbered = overlap.trace()
        at_best = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
        # Chance lets some other numbering suit a few more points, and any suits a poor fit.
        is_shuffled = at_best >= len(points) / 2 and at_best - as_numbered > 2 + len(points) / 10
        self._require(
            not is_shuffled,
            f"`probabilities` puts {as_numbered} of {len(points)} clustered points in their own "
            f"cluster, and would put {at_best} there under other numbers. Cluster c must be the "
            "one that holds the points labelled c, in `assignments` and in `fitted` alike",
        )

    def _require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise self._error(problem)

    def _error(self, problem: str) -> UserError:
        return UserError(f"The clusterer {self._name} breaks the contract: {problem}.")


def _imported(name: str) -> Clusterer:
    return _made_by(import_named(name, "promptcal.clusterer"))


@functools.cache
def _made_by(make: Callable[[], Any]) -> Clusterer:
    """One instance for each class, so that its compiled functions are kept."""
    return CheckedClusterer(make())
