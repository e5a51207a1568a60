"""The matrix products behind the CPU's convolutions, in which channels meet only their group."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax.backbones.base import Images
from gcr_jax.platforms import in_chunks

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
    """Chunks of whole images, of which the last batch's hold at most `pixels`."""
    _, height, width, _ = batches[-1].shape
    return in_chunks(pixels // (height * width), *batches)


def _grouped(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
