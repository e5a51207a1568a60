"""The layers of a vision transformer."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from gcr_jax._internal.attention import attend, attention_weights
from gcr_jax._internal.platforms import by_platform
from promptcal_jax.models.vit_shape import ACTIVATIONS, ViTShape


class Block(nn.Module):
    """A transformer block that updates `tokens`, which attend to themselves and to `context`.

    `folded` selects `_folded_attention`, which gives the same result in less time if there are few
    tokens. It does not support rotary `angles`.
    """

    shape: ViTShape
    dtype: DTypeLike
    folded: bool = False

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "n t d"],
        context: Float[Array, "n c d"],
        angles: Float[Array, "t+c head_width/2"] | None = None,
    ) -> tuple[Float[Array, "n t d"], Float[Array, "n heads t t+c"]]:
        shape = self.shape

        def scaled(name: str, x: Array) -> Array:
            if not shape.layer_scale:
                return x
            return x * self.param(name, nn.initializers.ones, (shape.width,))

        norm = layer_norm(shape, "attention_norm")
        if self.folded:
            x, weights = _folded_attention(shape, self.dtype, norm, tokens, context)
        else:
            x = norm(jnp.concatenate([tokens, context], 1))
            x, weights = _attention(shape, self.dtype, x[:, : tokens.shape[1]], x, angles)
        tokens += scaled("attention_scale", x)
        return tokens + scaled("mlp_scale", _mlp(shape, self.dtype, tokens)), weights


class AttentionPool(nn.Module):
    shape: ViTShape
    dtype: DTypeLike

    @nn.compact
    def __call__(self, patches: Float[Array, "n t d"]) -> Float[Array, "n 1 d"]:
        probe = self.param("probe", nn.initializers.normal(0.02), (1, self.shape.width))
        x = _attention(self.shape, self.dtype, probe[None], patches)[0]
        return x + _mlp(self.shape, self.dtype, x)


def _attention(
    shape: ViTShape, dtype: DTypeLike, asking: Array, asked: Array, angles: Array | None = None
) -> tuple[Array, Array]:
    """Returns the attention's output and its weights, which are computed only if they are used."""
    head_width = shape.width // shape.heads
    query, key, value = (
        Dense(shape.width, dtype, name=name)(x).reshape(*x.shape[:2], shape.heads, head_width)
        for name, x in (("query", asking), ("key", asked), ("value", asked))
    )
    query = jnp.broadcast_to(query, (key.shape[0], *query.shape[1:]))
    if angles is not None:
        query, key = _rotate(query, angles[: query.shape[1]]), _rotate(key, angles)
    x = attend(query, key, value, head_width**-0.5).reshape(*query.shape[:2], shape.width)
    x = Dense(shape.width, dtype, result=jnp.float32, name="out")(x)
    return x, attention_weights(query, key, head_width**-0.5)


def _folded_attention(
    shape: ViTShape, dtype: DTypeLike, norm: nn.LayerNorm, tokens: Array, context: Array
) -> tuple[Array, Array]:
    """Equals `_attention` after `norm`, without normalising or projecting the context's tokens.

    The norm and the key weights are applied to the queries instead, and the norm and the value
    weights to the attention's averages of the raw context.
    """
    heads, x = (shape.heads, shape.width // shape.heads), norm(tokens)
    layers = [Dense(shape.width, jnp.float32, name=name) for name in ("query", "key", "value")]
    query, key, value = (layer(x).reshape(*x.shape[:2], *heads) for layer in layers)
    gain, shift = (norm.variables["params"][name] for name in ("scale", "bias"))
    key_offset, value_offset = (layer(shift).reshape(heads) for layer in layers[1:])
    to_keys, to_values = (
        (gain[:, None] * layer.variables["params"]["kernel"]).reshape(-1, *heads)
        for layer in layers[1:]
    )
    mean = context.mean(-1)[:, None, None]
    square = jnp.einsum("ncd,ncd->nc", context, context)[:, None, None] / shape.width
    spread = jnp.sqrt(jax.nn.relu(square - mean**2) + shape.norm_epsilon)

    probes = jnp.einsum("nthw,dhw->nhtd", query, to_keys)
    scores = jnp.einsum("nhtd,ncd->nhtc", probes, context) - probes.sum(-1, keepdims=True) * mean
    scores = scores / spread + jnp.einsum("nthw,hw->nht", query, key_offset)[..., None]
    scores = jnp.concatenate([jnp.einsum("nthw,nshw->nhts", query, key), scores], -1)
    weights = jax.nn.softmax(scores * heads[1] ** -0.5)

    own, others = jnp.split(weights, [tokens.shape[1]], -1)
    averages = jnp.einsum("nhtc,ncd->nhtd", others / spread, context)
    averages -= (others / spread * mean).sum(-1, keepdims=True)
    x = jnp.einsum("nhts,nshw->nthw", own, value) + jnp.einsum(
        "nhtc,hw->nthw", others, value_offset
    )
    x += jnp.einsum("nhtd,dhw->nthw", averages, to_values)
    return Dense(shape.width, dtype, result=jnp.float32, name="out")(
        x.reshape(tokens.shape)
    ), weights


def _mlp(shape: ViTShape, dtype: DTypeLike, tokens: Array) -> Array:
    x, activation = layer_norm(shape, "mlp_norm")(tokens), ACTIVATIONS[shape.activation]
    first = "mlp_gate" if shape.gated_mlp else "mlp_in"
    hidden = Dense(shape.mlp_width, dtype, activation, name=first)(x)
    if shape.gated_mlp:
        hidden *= Dense(shape.mlp_width, dtype, name="mlp_in")(x)
    return Dense(shape.width, dtype, result=jnp.float32, name="mlp_out")(hidden)


class Dense(nn.Module):
    """`nn.Dense` and an activation. The output has the type `result`, or else `dtype`."""

    width: int
    dtype: DTypeLike
    activation: Callable[[Array], Array] = lambda x: x
    result: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        size = (x.shape[-1], self.width)
        kernel = self.param("kernel", nn.linear.default_kernel_init, size, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, size[1:], jnp.float32)

        def layer(x: Array, kernel: Array, bias: Array, sums: DTypeLike) -> Array:
            y = jnp.dot(
                x.astype(self.dtype), kernel.astype(self.dtype), preferred_element_type=sums
            )
            return self.activation(y + bias.astype(sums)).astype(self.result or self.dtype)

        wide, plain = (functools.partial(layer, sums=sums) for sums in (jnp.float32, self.dtype))
        if jnp.dtype(self.dtype) != jnp.bfloat16:
            return plain(x, kernel, bias)
        # A CPU uses its bfloat16 instructions only if it is asked for a float32 result.
        return by_platform(x, kernel, bias, cpu=wide, plain=plain)


def _rotate(x: Float[Array, "n t heads w"], angles: Float[Array, "t w/2"]) -> Array:
    (first, second), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    cos, sin = cos[:, None], sin[:, None]
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, -1).astype(x.dtype)


def layer_norm(shape: ViTShape, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(shape.norm_epsilon, jnp.float32, use_fast_variance=False, name=name)
