"""Initialisation schemes: each maps a layer's fan-in to its kernel and bias initialisers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array

Initializer = Callable[..., Array]
Init = Callable[[int], tuple[Initializer, Initializer]]


def fan_in_uniform(fan_in: int) -> tuple[Initializer, Initializer]:
    """PyTorch's default initialisation, which the published recipes were tuned with."""
    bound = fan_in**-0.5

    def uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return uniform, uniform


def small_normal(fan_in: int) -> tuple[Initializer, Initializer]:
    """The transformers' initialisation: a standard deviation of 0.02, whatever the fan-in."""
    return initializers.normal(0.02), initializers.zeros


def he_normal(fan_in: int) -> tuple[Initializer, Initializer]:
    return initializers.normal((2 / fan_in) ** 0.5), initializers.zeros
