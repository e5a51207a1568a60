"""The fitted clusters of a discovery, which place new embeddings."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from graphprompt.runs.prediction import Predictions
from promptcal_jax import GraphClusterer, KMeansClusterer
from promptcal_jax.clusterers.neighbours import unit

_ROWS_AT_A_TIME = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class ClusterModel:
    """A clusterer with the arrays that it fitted. Cluster c is called `names[c]`."""

    clusterer: GraphClusterer | KMeansClusterer
    fitted: Mapping[str, np.ndarray]
    names: tuple[str, ...]

    @property
    def width(self) -> int:
        """That of the embeddings."""
        return self.fitted["centers" if "centers" in self.fitted else "origin"].shape[-1]

    def predict(self, embeddings: np.ndarray) -> Predictions:
        """Names each embedding. Centres that the first release stored give no novelty."""
        outputs = self._in_blocks(_most_likely, embeddings)
        return Predictions.of(self.names, *outputs)

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return self._in_blocks(type(self.clusterer).probabilities, embeddings)

    def directions(self, embeddings: np.ndarray) -> np.ndarray:
        """The embeddings as unit vectors, under the learned metric if there is one."""
        if isinstance(self.clusterer, GraphClusterer):
            return self._in_blocks(GraphClusterer.transform, embeddings)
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


def _most_likely(clusterer: Any, fitted: Mapping[str, Any], embeddings: jax.Array) -> tuple:
    shares = clusterer.probabilities(fitted, embeddings)
    novelty = clusterer.novelty(fitted, embeddings) if "reach" in fitted else None
    return shares.argmax(1), shares.max(1), novelty
