"""Inception transformer (Si et al., 2022): convolution, pooling and attention side by side."""

import functools

import flax.linen as nn
import jax.numpy as jnp

from gcr_jax._internal.arrays import gelu
from gcr_jax.backbones.base import DropPathBackbone, Images, Logits, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.initializers import small_normal
from gcr_jax.backbones.layers import (
    average_pool_2x2,
    conv_bn,
    drop_path,
    global_average,
    head,
    layer_norm,
    linear,
    max_pool_3x3,
)
from gcr_jax.backbones.transformer import add_positions, as_tokens, mlp, self_attend

_HEAD_WIDTH = 32
_EPSILON = 1e-6


class Mixer(nn.Module):
    heads: int
    pooled: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        conv = functools.partial(Conv, weights=small_normal)
        high = x.shape[-1] - _HEAD_WIDTH * self.heads
        local, peaks, low = jnp.split(x, [high // 2, high], axis=-1)

        local = conv(high, name="local")(local)
        local = gelu(conv(high, 3, groups=high, name="local_depthwise")(local))
        peaks = gelu(conv(high, bias=True, name="peaks")(max_pool_3x3(peaks, 1)))

        low = average_pool_2x2(low) if self.pooled else low
        qkv = linear(as_tokens(low), 3 * low.shape[-1], "qkv", weights=small_normal)
        low = self_attend(qkv, self.heads).reshape(low.shape)
        low = low.repeat(2, axis=1).repeat(2, axis=2) if self.pooled else low

        y = jnp.concatenate([local, peaks, low], axis=-1)
        y += conv(y.shape[-1], 3, groups=y.shape[-1], name="fusion")(y)
        return conv(x.shape[-1], bias=True, name="projection")(y)


class IFormerBlock(nn.Module):
    heads: int
    early: bool  # stages 1 and 2 attend at half resolution and have no branch scales
    drop_rate: float
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = Mixer(self.heads, self.early, name="mixer")(layer_norm(x, "norm1", _EPSILON))
        x += self._scale_and_drop(y, "scale1")
        y = mlp(layer_norm(x, "norm2", _EPSILON), 4, small_normal)
        return x + self._scale_and_drop(y, "scale2")

    @nn.nowrap
    def _scale_and_drop(self, y: Images, name: str) -> Images:
        if not self.early:
            init = nn.initializers.constant(1e-6)
            y *= self.param(name, init, y.shape[-1:], jnp.float32).astype(y.dtype)
        return drop_path(y, self.drop_rate, self.train)


class IFormer(DropPathBackbone):
    widths: tuple[int, ...] = (96, 192, 320, 384)
    # Attention heads of every block, by stage.
    heads: tuple[tuple[int, ...], ...] = ((1,) * 3, (3,) * 3, (7,) * 4 + (9,) * 5, (11,) * 3)

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"multiple_of": 16}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        halve = functools.partial(
            conv_bn, size=3, train=train, activation=None, stride=2, bias=True, weights=small_normal
        )
        x = gelu(halve(x, self.widths[0] // 2, name="stem_conv1"))
        x = self._tap("stem", halve(x, self.widths[0], name="stem_conv2"))
        block = rematerialised(IFormerBlock, self.remat)
        rates = self._drop_rates(sum(map(len, self.heads)))
        for stage, (width, heads) in enumerate(zip(self.widths, self.heads, strict=True), 1):
            if stage > 1:
                x = halve(x, width, name=f"stage{stage}_conv")
            x = add_positions(self, x, f"stage{stage}_positions", nn.initializers.normal(0.02))
            for i, count in enumerate(heads, 1):
                x = block(count, stage <= 2, next(rates), train, name=f"stage{stage}_block{i}")(x)
            self._tap(f"stage{stage}", x)
        x = self._tap("pool", global_average(layer_norm(x, "norm", _EPSILON)))
        return head(x, self.num_classes, small_normal)
