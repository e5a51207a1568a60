"""The matrix products behind the CPU's convolutions, in which channels meet only their group."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax.backbones.base import Images

Kernel = Float[Array, "height width channels_per_group features"]
Rows = Float[Array, "*batch rows channels"]
Weights = Float[Array, "*batch channels_per_group features"]


def mix_channels(rows: Rows, weights: Weights, groups: int) -> Rows:
    if groups == 1:
        return rows @ weights
    mixed = jnp.einsum("...rgi,...igo->...rgo", _grouped(rows, groups), _grouped(weights, groups))
    return mixed.reshape(*rows.shape[:-1], weights.shape[-1])


def sum_outer_products(rows: Rows, errors: Rows, groups: int) -> Weights:
    """The gradient of `mix_channels` for its weights."""
    if groups == 1:
        return rows.mT @ errors
    sums = jnp.einsum("...rgi,...rgo->...igo", _grouped(rows, groups), _grouped(errors, groups))
    return sums.reshape(*sums.shape[:-2], errors.shape[-1])


def chunks(pixels: int, *batches: Images) -> list[Float[Array, "chunks n height width channels"]]:
    """Equal chunks of images, with at most `pixels` in the last batch's, to stay in the cache."""
    n, height, width, _ = batches[-1].shape
    most = min(pixels // (height * width), n)
    images = max((i for i in range(1, most + 1) if n % i == 0), default=1)
    return [batch.reshape(n // images, images, *batch.shape[1:]) for batch in batches]


def _grouped(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
