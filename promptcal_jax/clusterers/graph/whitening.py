"""A linear metric that shrinks what varies within a class, learned from neighbours and labels."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from promptcal_jax.clusterers.neighbours import blocks, group_means, unit

_RESIDUAL_NEIGHBOURS = 3  # this many nearest neighbours are assumed to be of a point's class
# The trace of the identity matrix that regularises the within-class covariance. The neighbours'
# and the labels' covariances each have a trace of 1.
_SHRINKAGE = 0.5
_MOST_RESIDUALS = 20_000  # each covariance is estimated from a sample of at most this many points
_MOST_WIDTH = 512  # wider embeddings are first reduced to this many principal components
_MOST_DIRECTIONS = 128  # the most dimensions that the projection keeps


def within_class_whitening(
    points: Float[np.ndarray, "n d"],
    neighbours: Int[np.ndarray, "n k"],
    labels: Int[np.ndarray, " n"] | None = None,
) -> Float[np.ndarray, "d e"]:
    """Learns a projection under which a class's points are closer by cosine.

    The projection whitens the within-class covariance. That covariance is estimated from two kinds
    of residual: each point minus the mean of its nearest neighbours, and each labelled point minus
    its class's mean. Directions in which the whitened points vary little are then damped.

    Args:
        points: Centred embeddings.
        neighbours: The `indices` of `nearest_neighbours`.
        labels: Each point's class, or -1 if it is unlabelled.
    """
    width, near = points.shape[1], neighbours[:, :_RESIDUAL_NEIGHBOURS]
    everyone = np.arange(len(points))
    if width > _MOST_WIDTH:  # the work below grows with the cube of the width
        basis = _leading_subspace(points[_sample(everyone)])
        return basis @ within_class_whitening(points @ basis, neighbours, labels)
    within = np.eye(width) * _SHRINKAGE / width
    within += _scatter(lambda rows: points[rows] - points[near[rows]].mean(1), everyone, width)
    if labels is not None and len(given := np.flatnonzero(labels >= 0)):
        means = group_means(points, labels)
        within += _scatter(lambda rows: points[rows] - means[labels[rows]], given, width)
    variances, axes = np.linalg.eigh(within)
    whitening = axes / np.sqrt(variances)
    total = whitening.T @ _scatter(points.__getitem__, everyone, width) @ whitening
    variances, axes = np.linalg.eigh(total)
    variances = np.maximum(variances, 1e-12)
    damped = whitening @ axes * np.sqrt(variances / (variances + variances.mean()))
    return damped[:, -_MOST_DIRECTIONS:].astype(np.float32)


def project(points: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Projects the points, and scales them to unit length."""
    return unit(points @ projection)


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:_MOST_RESIDUALS]


def _leading_subspace(points: np.ndarray) -> np.ndarray:
    """Returns orthonormal columns that roughly span the leading principal components."""
    basis = np.random.default_rng(0).standard_normal((points.shape[1], _MOST_WIDTH), np.float32)
    for _ in range(2):
        basis = scipy.linalg.qr(points.T @ (points @ basis), mode="economic")[0]
    return basis


def _scatter(
    residuals: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, width: int
) -> np.ndarray:
    """Returns the second-moment matrix of a sample of the rows' residuals, scaled to trace 1."""
    rows = _sample(rows)
    scatter = np.zeros((width, width))
    for block in blocks(len(rows), width):
        values = residuals(rows[block])
        scatter += values.T @ values
    return scatter / max(np.trace(scatter), 1e-12)
