"""Finds a clusterer by name, and checks that a user's clusterer follows the protocol."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.imports import import_named
from promptcal_jax import Clusterer, Clustering, KMeansClusterer
from promptcal_jax.clusterers.registry import BUILT_IN

ORDER = "cluster_order"  # the fitted array that `in_order` reads

_RESERVED = ("params", ORDER)  # an export stores these beside the fitted arrays
_SAMPLE = 512  # how many labelled points, and how many unlabelled ones, prediction is checked on


def find_clusterer(name: str, restarts: int = 10, seeding_trials: int = 1) -> Clusterer:
    """Returns the built-in clusterer of this name, or a user's own for `module:name`.

    Only the k-means clusterers use `restarts` and `seeding_trials`.
    """
    if ":" in name:
        return _checked_instance(import_named(name, "promptcal.clusterer"))
    if name not in BUILT_IN:
        raise unknown("promptcal.clusterer", name, [*BUILT_IN, "module:name"])
    kind = BUILT_IN[name]
    return kind(restarts, seeding_trials) if issubclass(kind, KMeansClusterer) else kind()


def in_order(fitted: Mapping[str, ArrayLike], probabilities: Array) -> Array:
    """Selects the columns of `probabilities` that `fitted[ORDER]` lists, and renormalises them.

    A result can thus sort its clusters and drop the empty ones without the clusterer's help.
    If `fitted` has no such array, the probabilities are returned unchanged.
    """
    if ORDER not in fitted:
        return probabilities
    kept = jnp.asarray(probabilities)[:, fitted[ORDER]]
    return kept / jnp.maximum(kept.sum(1, keepdims=True), jnp.finfo(jnp.float32).tiny)


class CheckedClusterer:
    """Wraps a user's clusterer and checks each `fit`, since a fault would mislabel images."""

    def __init__(self, clusterer: Any) -> None:
        self._own, self._name = clusterer, type(clusterer).__name__
        for needed in ("fit", "probabilities"):
            self._require(hasattr(clusterer, needed), f"it has no method `{needed}`")
        self.__wrapped__ = clusterer  # lets `inspect.unwrap` reach the signature of its `fit`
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
                self._check_prediction(found, points[rows], found.assignments[rows])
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
        self._require(
            bool(found.fitted), "`fitted` must hold the arrays that `probabilities` needs"
        )
        for name, array in found.fitted.items():
            is_plain = isinstance(name, str) and name.isidentifier() and name not in _RESERVED
            self._require(is_plain, f"`fitted` cannot have the name {name!r}")
            is_stored = array.dtype.kind in "biuf" and array.size > 0
            self._require(is_stored, f"`fitted[{name!r}]` must be a non-empty array of numbers")

    def _check_prediction(
        self, found: Clustering, points: np.ndarray, clusters: np.ndarray
    ) -> None:
        """Checks `probabilities` and `novelty` on some of the points that were clustered."""
        count, fitted = found.num_clusters, dict(found.fitted)
        try:
            probabilities = np.asarray(jax.jit(self.probabilities)(fitted, points))
            novelty = jax.jit(self.novelty)(fitted, points)
        except jax.errors.JAXTypeError as error:
            cause = str(error).partition("\n")[0]
            raise self._error(
                f"`probabilities` and `novelty` must work under jit: {cause}"
            ) from error
        self._require(
            probabilities.shape == (len(points), count)
            and probabilities.min() >= 0
            and np.allclose(probabilities.sum(1), 1, atol=1e-3),
            f"`probabilities` must give each point {count} probabilities that sum to 1",
        )
        self._require(
            novelty is None or (novelty.shape == (len(points),) and np.isfinite(novelty).all()),
            "`novelty` must give None, or a finite number for each point",
        )
        overlap = np.zeros((count, count), int)
        np.add.at(overlap, (clusters, probabilities.argmax(1)), 1)
        as_numbered = overlap.trace()
        at_best = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
        # Another numbering can match a few more points by chance, especially if the fit is poor.
        # So the best numbering must match half of the points, and clearly more than this one.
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


@functools.cache
def _checked_instance(make: Callable[[], Any]) -> Clusterer:
    """Creates one instance of each class, so that `jax.jit` can reuse what it has compiled."""
    return CheckedClusterer(make())
