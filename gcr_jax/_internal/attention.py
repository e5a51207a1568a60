"""Dot-product attention, for the transformers of both packages."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.fused_attention import Heads, can_be_fused, fused_attention
from gcr_jax._internal.platforms import by_platform, can_be_chunked, in_chunks

Scores = Float[Array, "... heads queries keys"]

_SCORES_PER_CHUNK = 1 << 18


def attention_weights(q: Heads, k: Heads, scale: float, offsets: Scores | None = None) -> Scores:
    """Returns the attention probabilities in float32. `offsets` are added to the scaled scores."""
    scores = scale * jnp.einsum("...qhd,...khd->...hqk", q, k, preferred_element_type=jnp.float32)
    return jax.nn.softmax(scores if offsets is None else scores + offsets)


def attend(q: Heads, k: Heads, v: Heads, scale: float, offsets: Scores | None = None) -> Heads:
    """Scaled dot-product attention, with an optional bias, `offsets`, that all images share.

    Where the GPU and the shapes allow it, cuDNN's fused kernel computes it and stores no scores.
    """

    def plain(q: Heads, k: Heads, v: Heads) -> Heads:
        weights = attention_weights(q, k, scale, offsets).astype(v.dtype)
        return jnp.einsum("...hqk,...khd->...qhd", weights, v)

    if not can_be_chunked(q):
        return plain(q, k, v)
    if offsets is None and can_be_fused(q, k, v):
        # Without the checkpoint, both branches would reserve memory for the plain branch's scores.
        fused = functools.partial(fused_attention, scale=scale)
        return jax.lax.platform_dependent(q, k, v, cuda=fused, default=jax.checkpoint(plain))
    images = _SCORES_PER_CHUNK // (math.prod(q.shape[1:-1]) * k.shape[-3])
    if len(q) <= images:
        return plain(q, k, v)

    @jax.checkpoint
    def one_chunk(chunk: list[Heads]) -> Heads:
        """Attends within a chunk of images. Its scores fit the cache, so recomputing is cheap."""
        q, k, v = (x.swapaxes(-2, -3) for x in chunk)
        scores = _product(q * scale, k.mT)
        scores = scores if offsets is None else scores + offsets
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = _product(weights.astype(v.dtype), v) / weights.sum(-1, keepdims=True)
        return mixed.swapaxes(-2, -3)

    def by_chunks(*qkv: Heads) -> Heads:
        return jax.lax.map(one_chunk, in_chunks(images, *qkv)).reshape(q.shape).astype(v.dtype)

    return by_platform(q, k, v, cpu=by_chunks, plain=plain)


def _product(left: Array, right: Array) -> Array:
    """A matrix product with a float32 result.

    The barriers keep XLA from fusing a bfloat16 product with a transposition, which would lose its
    fast kernel.
    """
    if left.dtype != jnp.bfloat16:
        return jnp.matmul(left, right, preferred_element_type=jnp.float32)
    operands = jax.lax.optimization_barrier((left, right))
    return jax.lax.optimization_barrier(jnp.matmul(*operands, preferred_element_type=jnp.float32))
