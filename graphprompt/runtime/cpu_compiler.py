"""Chooses a CPU's faster matrix products for a ViT."""

import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

# With this option XLA multiplies matrices through Eigen. That is quicker for a large ViT in
# float32, a tenth slower for the same ViT at 56 px, and far slower for a CNN or in bfloat16.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def has_bfloat16_instructions() -> bool:
    """Whether this is a Linux host whose CPU has AVX-512 BF16, the kind that has been measured."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def with_fast_products(mapped: Any) -> Callable[..., Any]:
    """Compiles a function from `pmap` or `jit` with `_OPTIONS`, if it runs on a single x86 host."""
    is_one_x86 = platform.machine() == "x86_64" and jax.process_count() == 1
    if not (is_one_x86 and jax.default_backend() == "cpu"):
        return mapped
    programs: dict[Any, Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if key not in programs:
            lowered = mapped.lower(*arguments)
            try:
                programs[key] = lowered.compile(compiler_options=_OPTIONS)
            except jax.errors.JaxRuntimeError:  # the option is experimental, and may be removed
                programs[key] = mapped
        return programs[key](*arguments)

    return call
