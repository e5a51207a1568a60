"""The fitted clusters of a discovery, which classify new embeddings."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from graphprompt.methods.base.discovering.clusterers import find_clusterer, in_order
from graphprompt.runs.prediction import Predictions
from promptcal_jax import Clusterer
from promptcal_jax.clusterers.neighbours import unit

_FEWEST_ROWS, _MOST_ROWS = 32, 1024  # in one block

_Fitted = Mapping[str, jax.Array]


def discovery_clusterer(kind: str, restarts: int = 10) -> Clusterer:
    """Returns the named clusterer. k-means tries 8 candidates for each seed; the papers try 1."""
    return find_clusterer(kind, restarts, seeding_trials=8)


def accepts_guide(clusterer: Clusterer) -> bool:
    """Whether the clusterer's `fit` has the optional parameter `guide`."""
    own = inspect.unwrap(clusterer)  # type: ignore[arg-type]
    return "guide" in inspect.signature(own.fit).parameters


@dataclasses.dataclass(frozen=True, eq=False)
class ClusterModel:
    """The arrays that a clusterer fitted. Cluster c is called `names[c]`.

    Attributes:
        kind: The clusterer, or its name. A user's own clusterer is imported only when it is needed.
        width: The embedding dimension.
    """

    kind: str | Clusterer
    fitted: Mapping[str, np.ndarray]
    names: tuple[str, ...]
    width: int

    @property
    def clusterer(self) -> Clusterer:
        return discovery_clusterer(self.kind) if isinstance(self.kind, str) else self.kind

    def predict(self, embeddings: np.ndarray) -> Predictions:
        """Returns each embedding's class and confidence, and its novelty if that is available."""
        return Predictions.of(self.names, *self.most_likely(embeddings), self.novelty(embeddings))

    def most_likely(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each embedding's most probable cluster, and that probability."""
        blocks = self._in_blocks(_probabilities, embeddings)
        return _joined((block.argmax(1), block.max(1)) for block in blocks)

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return _joined(self._in_blocks(_probabilities, embeddings))

    def novelty(self, embeddings: np.ndarray) -> np.ndarray | None:
        return _joined(self._in_blocks(_novelty, embeddings))

    def directions(self, embeddings: np.ndarray) -> np.ndarray:
        """Returns the embeddings as unit vectors, under the clusterer's metric if it has one."""
        if getattr(self.clusterer, "transform", None):
            return _joined(self._in_blocks(_transformed, embeddings))
        return unit(embeddings - embeddings.mean(0))

    def _in_blocks(self, function: Callable[..., Any], embeddings: np.ndarray) -> Iterator[Any]:
        """Yields `function` of each block of rows, padded so that few shapes are compiled."""
        size = min(max(1 << (len(embeddings) - 1).bit_length(), _FEWEST_ROWS), _MOST_ROWS)
        clusterer, fitted = self.clusterer, jax.device_put(dict(self.fitted))
        for first in range(0, len(embeddings), size):
            rows = embeddings[first : first + size]
            found = function(clusterer, fitted, np.resize(rows, (size, rows.shape[1])))
            yield None if found is None else np.asarray(found)[: len(rows)]


def _joined(blocks: Iterator[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


@functools.partial(jax.jit, static_argnums=0)
def _probabilities(clusterer: Clusterer, fitted: _Fitted, embeddings: jax.Array) -> jax.Array:
    return in_order(fitted, clusterer.probabilities(fitted, embeddings))


@functools.partial(jax.jit, static_argnums=0)
def _novelty(clusterer: Clusterer, fitted: _Fitted, embeddings: jax.Array) -> jax.Array | None:
    return clusterer.novelty(fitted, embeddings)


@functools.partial(jax.jit, static_argnums=0)
def _transformed(clusterer: Clusterer, fitted: _Fitted, embeddings: jax.Array) -> jax.Array:
    return clusterer.transform(fitted, embeddings)  # type: ignore[attr-defined]  # it is optional
