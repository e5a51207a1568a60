"""Counts a program's floating-point operations, and knows how many a chip can do."""

import math
from typing import Any

from jax.extend import core

# Peak dense bfloat16 FLOPs per second for one JAX device, as published by the makers.
_PEAKS = {
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5e": 197e12,
    "TPU v5": 459e12,
    "TPU v5p": 459e12,
    "TPU v6 lite": 918e12,
    "TPU v6e": 918e12,
    "NVIDIA A100-SXM4-40GB": 312e12,
    "NVIDIA A100-SXM4-80GB": 312e12,
    "NVIDIA A100 80GB PCIe": 312e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA H200": 989e12,
    "NVIDIA L4": 121e12,
}


def peak_flops(device_kind: str) -> float | None:
    """Returns the peak bfloat16 FLOPs per second of this kind of device, or None if unknown."""
    return _PEAKS.get(device_kind)


def count_flops(jaxpr: core.Jaxpr, platform: str) -> float:
    """The operations in a program's matrix products and convolutions; a multiply-add is two.

    A loop of fixed length counts every iteration, any other loop one iteration, and a conditional
    its largest branch. XLA's own count takes every loop once, and is not available on every
    platform.
    """
    return sum(_flops_of(equation, platform) for equation in jaxpr.eqns)


def _flops_of(equation: Any, platform: str) -> float:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        left, (contracted, _) = equation.invars[0].aval.shape, params["dimension_numbers"][0]
        return 2.0 * equation.outvars[0].aval.size * math.prod(left[axis] for axis in contracted)
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        terms = kernel.size / kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        # The gradient of a strided convolution dilates its input, and the zeros cost nothing.
        return 2.0 * equation.outvars[0].aval.size * terms / math.prod(params["lhs_dilation"])
    if name.startswith("dot_product_attention_"):  # cuDNN's, which recomputes the scores
        query, key = (operand.aval for operand in equation.invars[:2])
        return 2.0 * query.size * key.shape[-3] * (5 if "bwd" in name else 2)
    inner = [count_flops(jaxpr, platform) for jaxpr in core.jaxprs_in_params(params)]
    if platforms := params.get("branches_platforms"):  # None marks the default, which comes last
        platform = "cuda" if platform == "gpu" else platform
        return next(
            x for x, own in zip(inner, platforms, strict=True) if not own or platform in own
        )
    return max(inner) if name == "cond" else sum(inner) * params.get("length", 1)
