"""The fitted clusters of a discovery, which place new embeddings."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from graphprompt.methods.discovering.clusterers import find_clusterer, in_order
from graphprompt.runs.prediction import Predictions
from promptcal_jax import Clusterer
from promptcal_jax.clusterers.neighbours import unit

_ROWS_AT_A_TIME = 1024


def discovery_clusterer(kind: str, restarts: int = 10) -> Clusterer:
    """The clusterer of this name. Its k-means seeds more carefully than the papers' does."""
    return find_clusterer(kind, restarts, seeding_trials=8)


@dataclasses.dataclass(frozen=True, eq=False)
class ClusterModel:
    """The arrays that a clusterer fitted. Cluster c is called `names[c]`.

    Attributes:
        kind: The clusterer, or its name. A user's own is not imported until it must place images.
        width: That of the embeddings.
    """

    kind: str | Clusterer
    fitted: Mapping[str, np.ndarray]
    names: tuple[str, ...]
    width: int

    @property
    def clusterer(self) -> Any:
        return discovery_clusterer(self.kind) if isinstance(self.kind, str) else self.kind

    def predict(self, embeddings: np.ndarray) -> Predictions:
        """Names each embedding, and gives its novelty if the clusterer can tell."""
        return Predictions.of(self.names, *self._in_blocks(_most_likely, embeddings))

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return self._in_blocks(_probabilities, embeddings)

    def directions(self, embeddings: np.ndarray) -> np.ndarray:
        """The embeddings as unit vectors, under the learned metric if there is one."""
        if getattr(self.clusterer, "transform", None):
            return self._in_blocks(_transformed, embeddings)
        return unit(embeddings - embeddings.mean(0))

    def _in_blocks(self, function: Callable[..., Any], embeddings: np.ndarray) -> Any:
        """Pads each block to a power of two, so that few programs are compiled."""
        size = min(1 << (len(embeddings) - 1).bit_length(), _ROWS_AT_A_TIME)
        fitted, parts = jax.device_put(dict(self.fitted)), []
        for first in range(0, len(embeddings), size):
            block = np.resize(embeddings[first : first + size], (size, embeddings.shape[1]))
            parts.append(jax.device_get(_compiled(function)(self.clusterer, fitted, block)))
        return jax.tree.map(lambda *blocks: np.concatenate(blocks)[: len(embeddings)], *parts)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0)


def _probabilities(clusterer: Any, fitted: Mapping[str, Any], embeddings: jax.Array) -> jax.Array:
    return in_order(fitted, clusterer.probabilities(fitted, embeddings))


def _most_likely(clusterer: Any, fitted: Mapping[str, Any], embeddings: jax.Array) -> tuple:
    shares = _probabilities(clusterer, fitted, embeddings)
    return shares.argmax(1), shares.max(1), clusterer.novelty(fitted, embeddings)


def _transformed(clusterer: Any, fitted: Mapping[str, Any], embeddings: jax.Array) -> jax.Array:
    return clusterer.transform(fitted, embeddings)
