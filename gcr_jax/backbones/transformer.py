"""Attention, the MLP and position tables, shared by the transformers."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.arrays import gelu
from gcr_jax._internal.attention import attend
from gcr_jax._internal.mesh import for_each_sample
from gcr_jax._internal.platforms import can_be_chunked, chunk_size
from gcr_jax.backbones.base import Images, Tokens, rematerialised
from gcr_jax.backbones.initializers import Init, Initializer, fan_in_uniform
from gcr_jax.backbones.layers import Activation, Features, layer_norm, linear
from gcr_jax.capture.linen import COLLECTION

Sequences = Float[Array, "n ... tokens width"]

# counted over all blocks' inputs; the activations then take about 4 GB in float32
_VALUES_PER_CHUNK = 1 << 26


def self_attend(
    qkv: Float[Array, "n ... tokens 3*width"],
    heads: int,
    *,
    scale: float | None = None,
    offsets: Float[Array, "... heads tokens tokens"] | None = None,
) -> Sequences:
    """Multi-head self-attention on fused projections. `offsets` are added to the scores."""
    *axes, fused = qkv.shape
    head_width = fused // (3 * heads)
    q, k, v = jnp.unstack(qkv.reshape(*axes, 3, heads, head_width), axis=-3)
    scale = head_width**-0.5 if scale is None else scale
    return attend(q, k, v, scale, offsets).reshape(*axes, fused // 3)


def attention(
    x: Sequences,
    heads: int,
    *,
    qkv_bias: bool,
    weights: Init = fan_in_uniform,
    offsets: Float[Array, "... heads tokens tokens"] | None = None,
) -> Sequences:
    width = x.shape[-1]
    qkv = linear(x, 3 * width, "qkv", bias=qkv_bias, weights=weights)
    return linear(self_attend(qkv, heads, offsets=offsets), width, "projection", weights=weights)


def mlp(
    x: Features, ratio: int, weights: Init = fan_in_uniform, activation: Activation = gelu
) -> Features:
    hidden = activation(linear(x, ratio * x.shape[-1], "mlp1", weights=weights))
    return linear(hidden, x.shape[-1], "mlp2", weights=weights)


class TransformerBlock(nn.Module):
    heads: int
    qkv_bias: bool
    weights: Init = fan_in_uniform

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        y = layer_norm(x, "norm1")
        x += attention(y, self.heads, qkv_bias=self.qkv_bias, weights=self.weights)
        return x + mlp(layer_norm(x, "norm2"), 4, self.weights)


def transformer_blocks(
    owner: nn.Module, x: Tokens, names: Sequence[str], remat: bool, *style: Any
) -> list[Tokens]:
    """The outputs of a chain of `TransformerBlock(*style)`, which become submodules of `owner`.

    With `remat`, the backward pass recomputes each block. For a batch so large that even the
    blocks' inputs would fill a device, it recomputes the chain for a chunk of images at a time.
    """

    def chain(block: type[TransformerBlock], x: Tokens) -> list[Tokens]:
        return [x := block(*style, name=name)(x) for name in names]

    is_large = remat and can_be_chunked(x) and x.size * len(names) > _VALUES_PER_CHUNK
    # A tap within a block must see all the images in one call.
    if not is_large or owner.is_initializing() or owner.is_mutable_collection(COLLECTION):
        return chain(rematerialised(TransformerBlock, remat), x)
    size = chunk_size(len(x), _VALUES_PER_CHUNK // (x[0].size * len(names)))
    step = nn.remat(lambda _owner, _carry, chunk: (None, chain(TransformerBlock, chunk)))
    # Each chunk takes evenly spaced images, so that a batch sharded under `jit` stays in place.
    in_turn = nn.scan(step, variable_broadcast="params", in_axes=1, out_axes=1)
    _, outputs = in_turn(owner, None, x.reshape(size, -1, *x.shape[1:]))
    return [output.reshape(x.shape) for output in outputs]


def as_tokens(x: Images) -> Tokens:
    n, height, width, channels = x.shape
    return x.reshape(n, height * width, channels)


def add_positions(module: nn.Module, x: Features, name: str, init: Initializer) -> Features:
    """Adds a learned position table, owned by `module`. The input at `init` fixes its shape."""
    if module.has_variable("params", name):
        learned: tuple[int, ...] = module.get_variable("params", name).shape
        if learned != x.shape[1:]:
            raise ValueError(
                f"The model learned positions of shape {learned}, but these images need "
                f"{x.shape[1:]}. Resize them to the size that the model was initialised with."
            )
    return x + module.param(name, init, x.shape[1:], jnp.float32).astype(x.dtype)


def prepend_class_token(module: nn.Module, x: Tokens, init: Initializer) -> Tokens:
    width = x.shape[2]
    token = module.param("class_token", init, (width,), jnp.float32).astype(x.dtype)
    return jnp.concatenate([for_each_sample(x, token[None]), x], axis=1)
