"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019) on the global batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from graphprompt.runtime.devices import AXIS


class Mixed(NamedTuple):
    """A batch after Mixup or CutMix.

    GCR's mask needs one class per image, so `labels` has the class of the image that contributes
    more.
    """

    images: Float[Array, "n side side 3"]
    targets: Float[Array, "n classes"]
    labels: Int[Array, " n"]


def mix(
    key: PRNGKeyArray, images: Array, labels: Array, num_classes: int, mixup: float, cutmix: float
) -> Mixed:
    """Blends image i with image n − 1 − i of the global batch.

    If both Mixup and CutMix are on, each step picks one of them at random.
    """
    if not (mixup or cutmix):
        return Mixed(images, jax.nn.one_hot(labels, num_classes), labels)
    coin, blend_key, area_key, place_key = jax.random.split(key, 4)
    side = images.shape[1]
    own = jnp.full((side, side), jax.random.beta(blend_key, mixup, mixup) if mixup else 1.0)
    if cutmix:
        reach = side * jnp.sqrt(1 - jax.random.beta(area_key, cutmix, cutmix)) / 2
        centre = jax.random.uniform(place_key, (2, 1), maxval=side)
        rows, columns = jnp.abs(jnp.arange(side) + 0.5 - centre) < reach
        cut = jax.random.bernoulli(coin) if mixup else True
        own = jnp.where(cut, ~jnp.outer(rows, columns), own)

    own_fraction, other_labels = own.mean(), _mirror(labels)
    own_targets, other_targets = (jax.nn.one_hot(y, num_classes) for y in (labels, other_labels))
    return Mixed(
        own[..., None] * images + (1 - own[..., None]) * _mirror(images),
        own_fraction * own_targets + (1 - own_fraction) * other_targets,
        jnp.where(own_fraction >= 0.5, labels, other_labels),
    )


def _mirror(rows: Array) -> Array:
    """This device's rows of the reversed global batch."""
    last = jax.lax.axis_size(AXIS) - 1
    return jax.lax.ppermute(rows[::-1], AXIS, [(i, last - i) for i in range(last + 1)])
