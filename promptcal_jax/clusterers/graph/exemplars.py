"""The exemplars: clustered points that are stored, so that new points can be compared with them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gcr_jax._internal.arrays import dot_rows
from promptcal_jax.clusterers.neighbours import most_similar
from promptcal_jax.clusterers.protocol import NOVELTY_QUANTILE

_MOST_EXEMPLARS = 20_000  # bounds the size of a stored model, and the time of a prediction
_REACH_SAMPLE = 2000  # how many exemplars `measure_reach` measures


def choose_exemplars(random: np.random.Generator, clusters: np.ndarray) -> np.ndarray:
    """Returns the points to store. If there are too many, the largest clusters are thinned."""
    order = random.permutation(len(clusters))
    order = order[np.argsort(clusters[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:_MOST_EXEMPLARS]])


def measure_reach(random: np.random.Generator, exemplars: np.ndarray) -> np.ndarray:
    """Returns the 95th percentile of the cosine distance from an exemplar to its nearest other."""
    sample = exemplars[random.permutation(len(exemplars))[:_REACH_SAMPLE]]
    distances = 1 - most_similar(sample, exemplars, 2).similarities[:, 1]
    return np.asarray(max(np.quantile(distances, NOVELTY_QUANTILE), 1e-6), np.float32)


def nearest_exemplars(points: Array, exemplars: Array, k: int) -> tuple[Array, Array]:
    """Returns the cosine distances to each point's `k` nearest exemplars, and their indices."""
    near = jax.lax.top_k(dot_rows(points, exemplars), k)[1]
    # Within a very tight class every cosine rounds to 1, but the differences stay accurate.
    distances = jnp.square(points[:, None] - exemplars[near]).sum(2) / 2
    return jax.lax.sort_key_val(distances, near)
