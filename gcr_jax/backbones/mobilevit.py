"""MobileViT (Mehta and Rastegari, 2022) as the GCR paper builds it, which is not Apple's model.

It has a single attention head of width 32, and no activation after a unit's expanding convolution.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.mesh import reshape_samples
from gcr_jax.backbones.base import Backbone, Images, Logits, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.layers import Dropout, conv_bn, global_average, head, layer_norm, linear
from gcr_jax.backbones.transformer import Sequences, mlp, self_attend

_HEAD_WIDTH = 32
_TRANSFORMERS = ((2, 2), (4, 4), (3, 4))  # layers and MLP ratio of stages 2 to 4


class InvertedResidual(nn.Module):
    features: int
    stride: int
    expansion: int
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        inner = self.expansion * x.shape[-1]
        y = conv_bn(x, inner, 1, self.train, "expand", activation=None)
        y = conv_bn(
            y,
            inner,
            3,
            self.train,
            "depthwise",
            activation=nn.silu,
            stride=self.stride,
            groups=inner,
        )
        y = conv_bn(y, self.features, 1, self.train, "reduce", activation=None)
        return x + y if self.stride == 1 and x.shape[-1] == self.features else y


class Layer(nn.Module):
    ratio: int
    train: bool

    @nn.compact
    def __call__(self, x: Sequences) -> Sequences:
        width = x.shape[-1]
        dropout = Dropout(0.1, deterministic=not self.train)
        qkv = linear(layer_norm(x, "norm1"), 3 * _HEAD_WIDTH, "qkv", bias=False)
        x += linear(self_attend(qkv, 1, scale=width**-0.5), width, "projection", bias=False)
        y = mlp(layer_norm(x, "norm2"), self.ratio, activation=lambda h: dropout(nn.silu(h)))
        return x + dropout(y)


def unfold(x: Images) -> Float[Array, "n 4 patches width"]:
    """Regroups a map into a sequence for each position in a 2×2 patch. Odd sides get zeros."""
    _, height, width, channels = x.shape
    rows, columns = -(-height // 2), -(-width // 2)
    x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)])
    x = reshape_samples(x, rows, 2, columns, 2, channels).transpose(0, 2, 4, 1, 3, 5)
    return reshape_samples(x, 4, rows * columns, channels)


def fold(x: Float[Array, "n 4 patches width"], height: int, width: int) -> Images:
    _, _, _, channels = x.shape
    rows, columns = -(-height // 2), -(-width // 2)
    x = reshape_samples(x, 2, 2, rows, columns, channels).transpose(0, 3, 1, 4, 2, 5)
    return reshape_samples(x, 2 * rows, 2 * columns, channels)[:, :height, :width]


class MobileViTBlock(nn.Module):
    width: int
    depth: int
    ratio: int
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        channels = x.shape[-1]
        y = conv_bn(x, channels, 3, self.train, "local", activation=nn.silu)
        y = unfold(conv_bn(y, self.width, 1, self.train, "embedding", activation=nn.silu))
        for i in range(self.depth):
            y = Layer(self.ratio, self.train, name=f"layer{i + 1}")(y)
        y = Conv(channels, bias=True, name="projection")(fold(y, *x.shape[1:3]))
        return Conv(channels, 3, bias=True, name="fusion")(jnp.concatenate([x, y], axis=-1))


class MobileViT(Backbone):
    expansion: int = 2
    channels: tuple[int, ...] = (16, 24, 48, 64, 80, 320)  # stem, four stages, last convolution
    widths: tuple[int, ...] = (64, 80, 96)  # transformers of stages 2 to 4

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        residual = rematerialised(InvertedResidual, self.remat)
        block = rematerialised(MobileViTBlock, self.remat)

        def unit(x: Images, stage: int, stride: int, name: str) -> Images:
            return residual(self.channels[stage], stride, self.expansion, train, name=name)(x)

        x = Conv(16, 3, stride=2, bias=True, name="stem_conv")(x)
        x = self._tap("stem", unit(x, 0, 1, "stem_block"))
        for i, stride in enumerate((2, 1, 1), 1):
            x = unit(x, 1, stride, f"stage1_block{i}")
        self._tap("stage1", x)
        for stage, width, (depth, ratio) in zip((2, 3, 4), self.widths, _TRANSFORMERS, strict=True):
            x = unit(x, stage, 2, f"stage{stage}_block1")
            x = block(width, depth, ratio, train, name=f"stage{stage}_block2")(x)
            if stage == 4:
                x = Conv(self.channels[-1], bias=True, name="stage4_conv")(x)
            self._tap(f"stage{stage}", x)
        return head(self._tap("pool", global_average(x)), self.num_classes)
