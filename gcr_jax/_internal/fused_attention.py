"""Wraps cuDNN's fused attention, so that it takes any sequence length and works under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.platforms import AMPERE, nvidia_generation

Heads = Float[Array, "n ... tokens heads width"]

_WIDEST_HEAD = 128
_FEWEST_TOKENS = 64  # With fewer, the scores are no larger than the output.

allow_fusion = jax.make_user_context(True)
"""A context manager that turns fused attention off: `with allow_fusion(False): ...`.

On NVIDIA GPUs from Ampere on, our transformers use cuDNN's fused attention kernel in bfloat16 and
float16. That kernel supports neither `jax.export` nor `jax.jvp`, so trace a model within this
context to use them.
"""


def can_be_fused(q: Heads, k: Heads, v: Heads) -> bool:
    """Whether JAX's first device has the kernel, and the kernel takes these types and shapes."""
    return (
        allow_fusion.value
        and q.dtype == k.dtype == v.dtype
        and q.dtype in (jnp.bfloat16, jnp.float16)
        and q.shape[-1] % 8 == 0
        and q.shape[-1] <= _WIDEST_HEAD
        and min(q.shape[-3], k.shape[-3]) >= _FEWEST_TOKENS
        and (nvidia_generation() or 0) >= AMPERE
    )


def fused_attention(q: Heads, k: Heads, v: Heads, scale: float) -> Heads:
    """Runs cuDNN's attention. Only the inputs are stored; the backward pass runs it again."""
    kernel = functools.partial(_padded, scale=scale)
    forward = _folding_vmap(kernel)
    backward = _folding_vmap(lambda q, k, v, cotangent: jax.vjp(kernel, q, k, v)[1](cotangent))
    attend = jax.custom_vjp(lambda q, k, v: forward(q, k, v))
    attend.defvjp(lambda *qkv: (forward(*qkv), qkv), lambda qkv, x: backward(*qkv, x))
    return attend(q, k, v)


def _padded(*qkv: Heads, scale: float) -> Heads:
    """Pads odd sequence lengths with a masked token, as the kernel's gradient needs even ones."""
    queries, keys = (x.shape[-3] for x in qkv[:2])
    flat = (x.reshape(-1, *x.shape[-3:]) for x in qkv)
    q, k, v = (jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in flat)
    lengths = jnp.full(len(k), keys, jnp.int32) if keys % 2 else None
    mixed = jax.nn.dot_product_attention(
        q, k, v, scale=scale, key_value_seq_lengths=lengths, implementation="cudnn"
    )
    return mixed[:, :queries].reshape(qkv[0].shape)


def _folding_vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` pass its axis to the function as an extra leading axis of every input.

    JAX's own batching rule for the kernel fails unless all inputs are mapped.
    """
    folding = jax.custom_batching.custom_vmap(function)

    @folding.def_vmap
    def rule(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
        pairs = zip(arrays, is_mapped, strict=True)
        outputs = folding(*(x if mapped else jax.lax.broadcast(x, [size]) for x, mapped in pairs))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return folding
