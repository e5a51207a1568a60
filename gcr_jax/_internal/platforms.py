"""Chooses between a platform's fast path and the plain code that other platforms run."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array

Result = TypeVar("Result")

AMPERE = 8  # the first NVIDIA generation with bfloat16 products and cuDNN's fused attention


def by_platform(*operands: Any, cpu: Callable[..., Result], plain: Callable[..., Result]) -> Result:
    """Calls `cpu` on a CPU and `plain` elsewhere. Both must compute the same result.

    The choice is made at lowering, so a compiled program holds only one of them.
    """
    return jax.lax.platform_dependent(*operands, cpu=cpu, default=plain)


def nvidia_generation() -> int | None:
    """The major compute capability of JAX's first device. None unless it is an NVIDIA GPU."""
    device = jax.local_devices()[0]
    major = getattr(device, "compute_capability", "").partition(".")[0]  # AMD's is "gfx90a"
    return int(major) if major.isdigit() else None


def can_be_chunked(x: Array) -> bool:
    """Whether `x` has a static shape and no axis that is explicitly sharded over a mesh."""
    is_sharded = any(axis is not None for axis in jax.typeof(x).sharding.spec)
    return not is_sharded and not any(map(jax.export.is_symbolic_dim, x.shape))


def chunk_size(count: int, most: int) -> int:
    """The largest divisor of `count` that is at most `most`, or 1."""
    return max((size for size in range(1, min(most, count) + 1) if count % size == 0), default=1)


def in_chunks(most: int, *batches: Array) -> list[Array]:
    """Splits the leading axis into equal chunks of at most `most`, to stay in a CPU's cache."""
    n = len(batches[0])
    size = chunk_size(n, most)
    return [batch.reshape(n // size, size, *batch.shape[1:]) for batch in batches]
