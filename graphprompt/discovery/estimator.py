"""Category discovery as a scikit-learn estimator."""

import itertools
import numbers
import re
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from graphprompt.data.labels import sequence_labels
from graphprompt.discovery.fitting.cluster_model import ClusterModel, discovery_clusterer
from graphprompt.discovery.fitting.clustering import encode
from graphprompt.methods.base.discovering.clusterers import ORDER, CheckedClusterer
from graphprompt.methods.base.discovering.names import novel_names
from promptcal_jax import Clusterer


class CategoryDiscovery(ClusterMixin, BaseEstimator):
    """Clusters partly labelled embeddings into known and novel classes, in scikit-learn's style.

    Args:
        n_classes: The number of known and novel classes together, or None to estimate it. It must
            be at least the number of classes in `y`, and at most that plus the unlabelled samples.
            It is ignored if every sample has a label.
        clusterer: "graph", "kmeans", or an instance of your own `Clusterer`.
        random_state: An integer seed, a `numpy.random.RandomState` or None.

    Attributes:
        labels_: Each sample's class. If `y` holds integers, known classes keep theirs, and novel
            classes are numbered on from the highest. If `y` holds names, novel classes are called
            novel_01 and so on.
        classes_: The known classes, then the novel ones, in the column order of `predict_proba`.
        n_classes_: The length of `classes_`.
        confidence_: The estimated probability that each sample's class is right. With k-means it is
            not calibrated, and only ranks the samples.
    """

    def __init__(
        self,
        n_classes: int | None = None,
        *,
        clusterer: str | Clusterer = "graph",
        random_state: Any = 0,
    ) -> None:
        self.n_classes, self.clusterer, self.random_state = n_classes, clusterer, random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Clusters the rows of `X`. In `y`, -1, None and NaN mean unlabelled."""
        points = validate_data(self, X, dtype=np.float32)
        if self.clusterer in ("graph", "kmeans"):
            clusterer = discovery_clusterer(str(self.clusterer))
        elif hasattr(self.clusterer, "fit"):
            clusterer = CheckedClusterer(self.clusterer)
        else:
            raise ValueError(
                f"`clusterer` must be 'graph', 'kmeans' or a Clusterer, not {self.clusterer!r}."
            )
        known, ids = _encode(np.full(len(points), -1) if y is None else y)
        check_consistent_length(points, ids)
        count = len(known) if ids.min() >= 0 else self.n_classes
        if self.n_classes is not None:
            check_scalar(self.n_classes, "n_classes", numbers.Integral, min_val=1)
            if ids.min() < 0 and not len(known) <= self.n_classes <= len(known) + (ids < 0).sum():
                raise ValueError(
                    f"n_classes={self.n_classes} counts known and novel classes, but `y` has "
                    f"{len(known)} known classes and n_samples={(ids < 0).sum()} without a label."
                )
        key = jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))
        found = clusterer.fit(key, points, ids, count)
        filled, places = np.unique(found.assignments, return_inverse=True)
        self.classes_ = _with_novel(known, len(filled) - len(known))
        self.n_classes_, self.confidence_ = len(filled), found.confidence
        self.labels_ = self.classes_[places]
        fitted = {**found.fitted, ORDER: filled}
        self._model = ClusterModel(clusterer, fitted, tuple(self.classes_), points.shape[1])
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fits and returns `labels_`. Unlike scikit-learn's clusterers, it uses `y`."""
        return self.fit(X, y).labels_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the class of each new row."""
        points = self._checked(X)
        return self.classes_[self._model.most_likely(points)[0]]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns each new row's probability of belonging to each of `classes_`."""
        points = self._checked(X)
        return self._model.probabilities(points)

    def novelty(self, X: ArrayLike) -> np.ndarray | None:
        """Returns each new row's distance from the fitted rows. Above 1, it resembles no class.

        Returns None if the clusterer has no measure of novelty.
        """
        points = self._checked(X)
        return self._model.novelty(points)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float32, reset=False)


def _encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted known classes, and each label's index among them, or -1.

    The classes are integers if every label is an integer, and otherwise strings.
    """
    labels = sequence_labels(y, len(np.asarray(y, object)))
    names, ids = encode(labels)
    if not all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return np.array(names, object), ids
    known, places = np.unique(np.array(names, np.int64), return_inverse=True)
    return known, np.append(places, -1)[ids]


def _with_novel(known: np.ndarray, novel: int) -> np.ndarray:
    if known.dtype == object:
        return np.array([*known, *itertools.islice(novel_names({*known}), novel)], object)
    return np.append(known, known.max(initial=-1) + 1 + np.arange(novel))
