"""t-SNE (van der Maaten and Hinton, 2008) with exact gradients, for up to about 1,000 points.

A PromptCAL report draws six maps. At this size, dense float32 arithmetic is several times quicker
than scikit-learn's tree.
"""

import numpy as np
from jaxtyping import Float
from threadpoolctl import threadpool_limits

_PERPLEXITY = 30
_STEPS, _EXAGGERATED_STEPS, _EXAGGERATION = 300, 80, 12


@threadpool_limits.wrap(1, "blas")  # on products this small, more threads only spin
def tsne(points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n 2"]:
    """Starts from the principal components, so the same points give the same map."""
    points = np.nan_to_num(points).astype(np.float64)
    points -= points.mean(0)
    if not points.any():
        return np.zeros((len(points), 2))
    points /= np.abs(points).max()
    left, spread, _ = np.linalg.svd(points, full_matrices=False)
    layout = np.pad(left * spread, ((0, 0), (0, 1)))[:, :2].astype(np.float32)
    if len(points) < 8:
        return layout

    wanted = _affinities(points).astype(np.float32)
    layout *= 1e-4 / layout[:, 0].std()
    velocity, gains = np.zeros_like(layout), np.ones_like(layout)
    ones = np.ones((len(points), 1), np.float32)
    kernel = np.empty_like(wanted)
    for step in range(_STEPS):
        exaggeration, momentum = (_EXAGGERATION, 0.5) if step < _EXAGGERATED_STEPS else (1, 0.8)
        # One product gives 1 + ‖a − b‖², and one more gives each force's sum and weighted sum.
        squared = np.square(layout).sum(1, keepdims=True)
        rows, columns = [layout, squared + 1, ones], [-2 * layout, ones, squared]
        np.reciprocal(np.matmul(np.hstack(rows), np.hstack(columns).T, out=kernel), out=kernel)
        np.fill_diagonal(kernel, 0)
        targets, total = np.hstack([layout, ones]), kernel.sum()
        force = exaggeration * ((wanted * kernel) @ targets)
        force -= np.square(kernel, out=kernel) @ targets / total
        gradient = force[:, 2:] * layout - force[:, :2]
        gains = np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clip(0.01)
        velocity = momentum * velocity - len(points) / _EXAGGERATION * gains * gradient
        layout += velocity
    return layout


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    lengths = [np.einsum("nd,nd->n", points, points) for points in (left, right)]
    return lengths[0][:, None] - 2 * left @ right.T + lengths[1]


def _affinities(points: np.ndarray) -> np.ndarray:
    """Symmetric neighbour probabilities. Bisection finds each point's bandwidth."""
    count = min(3 * _PERPLEXITY, len(points) - 1)
    distances = squared_distances(points, points)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, count - 1)[:, :count]
    distances = np.take_along_axis(distances, nearest, 1)
    distances -= distances.min(1, keepdims=True)

    log_precision = np.zeros((len(points), 1))
    for stride in 16 / 2 ** np.arange(16):
        energy = distances * np.exp(log_precision)
        weights = np.exp(-energy)
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energy).sum(1, keepdims=True) / total
        log_precision += np.where(entropy > np.log(count / 3), stride, -stride)
    conditional = np.zeros((len(points), len(points)))
    np.put_along_axis(conditional, nearest, weights / total, 1)
    conditional[conditional < 1e-12] = 0  # denormal numbers are slow
    return (conditional + conditional.T) / (2 * len(points))
