"""3×3 convolutions by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

A 6×6 tile of pixels and the kernel are each mapped to 36 points, multiplied there, and mapped back
to 4×4 outputs (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
Stride and padding are 1.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from gcr_jax._internal.platforms import in_chunks
from gcr_jax.backbones.base import Images, Kernel

_TILE = 4
_PIXELS_PER_CHUNK = 8192
# With infinity, these are the six interpolation points. They give smaller rounding errors than the
# usual 0, ±1 and ±2.
_POINTS = np.array([0, 0.75, -0.75, 1.5, -1.5])


def _powers(count: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial of `count` coefficients at the six points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_INPUT = np.linalg.inv(_powers(_TILE + 2)).T.astype(np.float32)
_KERNEL_2D, _OUTPUT_2D = (np.kron(m, m).astype(np.float32) for m in (_powers(3), _powers(_TILE)))


def convolve(x: Images, kernel: Kernel, groups: int) -> Images:
    weights = _KERNEL_2D @ kernel.reshape(9, -1)
    weights = weights.reshape(36, kernel.shape[2], groups, -1).swapaxes(1, 2)

    def one_chunk(x: Images) -> Images:
        n, height, width, _ = x.shape
        rows, columns = -(-height // _TILE), -(-width // _TILE)
        y = jnp.dot(_OUTPUT_2D.T, (_to_points(x, groups) @ weights).reshape(36, -1))
        y = y.reshape(_TILE, _TILE, groups, n, rows, columns, -1).transpose(3, 4, 0, 5, 1, 2, 6)
        return y.reshape(n, _TILE * rows, _TILE * columns, -1)[:, :height, :width]

    return lax.map(one_chunk, _chunks(x)[0]).reshape(*x.shape[:3], -1)


def kernel_gradient(x: Images, dy: Images, groups: int) -> Kernel:
    def add_chunk(total: Array, chunk: list[Images]) -> tuple[Array, None]:
        dy = _whole_tiles(chunk[1], 0)
        n, height, width, features = dy.shape
        dy = dy.reshape(n, height // _TILE, _TILE, width // _TILE, _TILE, groups, -1)
        errors = _OUTPUT_2D @ dy.transpose(2, 4, 5, 0, 1, 3, 6).reshape(_TILE**2, -1)
        errors = errors.reshape(36, groups, -1, features // groups)
        # Transposing the pixels instead would make XLA fuse that into their sums, at 5× the cost.
        return total + errors.mT @ _to_points(chunk[0], groups), None

    zero = jnp.zeros_like(dy, shape=(36, groups, dy.shape[3] // groups, x.shape[3] // groups))
    total, _ = lax.scan(add_chunk, zero, _chunks(x, dy))
    gradient = jnp.dot(_KERNEL_2D.T, total.reshape(36, -1)).reshape(3, 3, dy.shape[3], -1)
    return gradient.mT


def _to_points(x: Images, groups: int) -> Float[Array, "36 groups tiles channels"]:
    """Applies the input transform to each tile.

    It is written out as sums, which makes it a single pass with no copy of the overlapping tiles.
    """
    x = _whole_tiles(x, 1)
    x = jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0)
    x = x.reshape(1, -1, *x.shape[2:])
    factors = _INPUT.T.reshape(6, 6, 1, 1, 1, 1)
    for axis in (2, 3):
        parts = [lax.slice_in_dim(x, i, x.shape[axis] - 5 + i, _TILE, axis) for i in range(6)]
        terms = (part[:, None] * factor for part, factor in zip(parts, factors, strict=True))
        x = functools.reduce(jnp.add, terms).reshape(-1, *parts[0].shape[1:])
    return x.reshape(36, groups, -1, x.shape[-1])


def _chunks(*batches: Images) -> list[Array]:
    return in_chunks(_PIXELS_PER_CHUNK // (batches[0].shape[1] * batches[0].shape[2]), *batches)


def _whole_tiles(x: Images, margin: int) -> Images:
    edges = [(margin, margin + -side % _TILE) for side in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *edges, (0, 0)])
