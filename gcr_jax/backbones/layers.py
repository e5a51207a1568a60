"""Layers with the constants of the PyTorch originals, computing in the type of their input.

The functions create their modules inside the calling module's compact method.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.mesh import reshape_samples
from gcr_jax.backbones.base import Images, Logits
from gcr_jax.backbones.batch_norm import BatchNorm
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.initializers import Init, fan_in_uniform

Features = Float[Array, "n ... channels"]
Activation = Callable[[Features], Features]


def linear(
    x: Features, features: int, name: str, *, bias: bool = True, weights: Init = fan_in_uniform
) -> Features:
    kernel_init, bias_init = weights(x.shape[-1])
    return nn.Dense(
        features, bias, dtype=x.dtype, kernel_init=kernel_init, bias_init=bias_init, name=name
    )(x)


def head(x: Float[Array, "n width"], num_classes: int, weights: Init = fan_in_uniform) -> Logits:
    """The classification layer. It runs in float32, which is cheap and keeps the logits precise."""
    return linear(x.astype(jnp.float32), num_classes, "head", weights=weights)


def batch_norm(x: Features, train: bool, name: str) -> Features:
    return BatchNorm(not train, name=name)(x)


def layer_norm(x: Features, name: str, epsilon: float = 1e-5) -> Features:
    return nn.LayerNorm(epsilon, dtype=x.dtype, name=name)(x)


def conv_bn(
    x: Images,
    features: int,
    size: int,
    train: bool,
    name: str,
    *,
    activation: Activation | None = nn.relu,
    **conv: Any,
) -> Images:
    """Convolution `name`, batch norm `name_bn` and an activation. `conv` goes to `Conv`."""
    x = batch_norm(Conv(features, size, name=name, **conv)(x), train, f"{name}_bn")
    return activation(x) if activation else x


class Dropout(nn.Dropout):
    """Flax's dropout with the same random masks, but also for an explicitly sharded batch."""

    @nn.compact
    def __call__(self, x: Features) -> Features:  # type: ignore[override]
        if self.deterministic or not self.rate:
            return x
        is_kept = super().__call__(jnp.ones(x.shape)) > 0
        return jnp.where(is_kept, x / (1 - self.rate), 0)


def drop_path(x: Features, rate: float, train: bool) -> Features:
    """Drops a residual branch for whole samples."""
    return Dropout(rate, tuple(range(1, x.ndim)), deterministic=not train)(x)


def _cells(x: Images) -> Float[Array, "n rows 2 columns 2 channels"]:
    """Splits a map into 2×2 cells. An odd last row or column is dropped, as in PyTorch's pools."""
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    return reshape_samples(x[:, : 2 * rows, : 2 * columns], rows, 2, columns, 2, channels)


def largest(candidates: Iterable[Array]) -> Array:
    """Returns the elementwise maximum. In a tie the first gets the gradient, and a NaN propagates.

    The gradient of `max` finds the winner by comparing each input with the result. It vanishes if
    XLA recomputes the input, such as a batch norm, with different rounding.
    """
    return functools.reduce(lambda a, b: jnp.where((a >= b) | jnp.isnan(a), a, b), candidates)


def max_pool_2x2(x: Images) -> Images:
    return _largest_of_cells(_cells(x))


@jax.custom_vjp
def _largest_of_cells(cells: Array) -> Images:
    """Returns each cell's maximum. Its gradient takes one pass; autodiff would pad and add four."""
    return _pool_and_places(cells)[0]


def _pool_and_places(cells: Array) -> tuple[Images, Array]:
    top, *others = (cells[:, :, row, :, column] for row in (0, 1) for column in (0, 1))
    places = jnp.zeros_like(top, jnp.int8)
    for place, other in enumerate(others, 1):
        stays = (top >= other) | jnp.isnan(top)  # as in `largest`
        top, places = jnp.where(stays, top, other), jnp.where(stays, places, place)
    return top, places


def _unpool(places: Array, dy: Images) -> tuple[Array]:
    won = places[:, :, None, :, None] == jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1)
    return (jnp.where(won, dy[:, :, None, :, None], 0),)


_largest_of_cells.defvjp(_pool_and_places, _unpool)


def average_pool_2x2(x: Images) -> Images:
    return _cells(x).mean(axis=(2, 4))


def max_pool_3x3(x: Images, stride: int) -> Images:
    return nn.max_pool(x, (3, 3), (stride, stride), [(1, 1), (1, 1)])


def global_average(x: Images) -> Float[Array, "n channels"]:
    return x.mean(axis=(1, 2))
