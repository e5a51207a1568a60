"""Compiles a large ViT's programs with the CPU's faster matrix products."""

import platform
from collections.abc import Callable
from typing import Any

import jax

# XLA then multiplies through Eigen. That is quicker for a large ViT, a tenth slower for the same
# one at 56 px, and far slower for a CNN.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_LEAST_WIDTH, _LEAST_PATCHES = 384, 196


def is_large_vit(width: int, patches: int) -> bool:
    return width >= _LEAST_WIDTH and patches >= _LEAST_PATCHES


def tuned(mapped: Any, large_vit: bool) -> Callable[..., Any]:
    """`mapped` is from `pmap` or `jit`. It is returned as it is wherever no gain was measured."""
    is_one_x86 = platform.machine() == "x86_64" and jax.process_count() == 1
    if not (large_vit and is_one_x86 and jax.default_backend() == "cpu"):
        return mapped
    programs: dict[Any, Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if key not in programs:
            lowered = mapped.lower(*arguments)
            try:
                programs[key] = lowered.compile(compiler_options=_OPTIONS)
            except jax.errors.JaxRuntimeError:  # the option is experimental, and may go
                programs[key] = mapped
        return programs[key](*arguments)

    return call
