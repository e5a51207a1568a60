"""The one switch between a CPU's fast paths and the plain code that accelerators get."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array

Result = TypeVar("Result")


def by_platform(*operands: Any, cpu: Callable[..., Result], plain: Callable[..., Result]) -> Result:
    """Both compute the same. The choice is made at lowering, so a program holds only one."""
    return jax.lax.platform_dependent(*operands, cpu=cpu, default=plain)


def can_be_chunked(x: Array) -> bool:
    """Not with a symbolic size, nor with an axis that its type shards explicitly over a mesh."""
    is_sharded = any(axis is not None for axis in jax.typeof(x).sharding.spec)
    return not is_sharded and not any(map(jax.export.is_symbolic_dim, x.shape))


def in_chunks(most: int, *batches: Array) -> list[Array]:
    """Splits the leading axis into equal chunks of at most `most`, to stay in a CPU's cache."""
    n = len(batches[0])
    size = max((i for i in range(1, min(most, n) + 1) if n % i == 0), default=1)
    return [batch.reshape(n // size, size, *batch.shape[1:]) for batch in batches]
