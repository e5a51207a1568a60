"""ResNet (He et al., 2016) and its ResNeXt, squeeze-excitation and stochastic-depth variants."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.layers import conv_bn, global_average, head, linear, max_pool_3x3
from gcr_jax.backbones.stems import StemmedBackbone


class ResidualBlock(nn.Module):
    """A branch, which subclasses define, plus a shortcut."""

    width: int
    stride: int
    bias: bool
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = self.branch(x)
        return nn.relu(y + self.shortcut(x, y.shape[-1]))

    @nn.nowrap
    def branch(self, x: Images) -> Images:
        raise NotImplementedError

    @nn.nowrap
    def shortcut(self, x: Images, features: int) -> Images:
        if self.stride == 1 and x.shape[-1] == features:
            return x
        return self.conv(x, features, 1, "projection", stride=self.stride)

    @nn.nowrap
    def conv(self, x: Images, features: int, size: int, name: str, **options: int) -> Images:
        return conv_bn(
            x, features, size, self.train, name, activation=None, bias=self.bias, **options
        )


class BasicBlock(ResidualBlock):
    @nn.nowrap
    def branch(self, x: Images) -> Images:
        x = nn.relu(self.conv(x, self.width, 3, "conv1", stride=self.stride))
        return self.conv(x, self.width, 3, "conv2")


class Bottleneck(ResidualBlock):
    inner_multiple: int = 1
    groups: int = 1

    @nn.nowrap
    def branch(self, x: Images) -> Images:
        inner = self.inner_multiple * self.width
        x = nn.relu(self.conv(x, inner, 1, "conv1", groups=self.groups))
        x = nn.relu(self.conv(x, inner, 3, "conv2", stride=self.stride, groups=self.groups))
        return self.conv(x, 4 * self.width, 1, "conv3")


class ResNeXtBlock(Bottleneck):
    """Also groups the first 1×1 convolution, as the GCR paper does but Xie et al. (2017) do not."""

    inner_multiple: int = 2
    groups: int = 32


class SqueezeExcitation(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        channels = x.shape[-1]
        squeezed = nn.relu(linear(global_average(x), channels // 16, "squeeze"))
        return x * nn.sigmoid(linear(squeezed, channels, "excite"))[:, None, None]


class SEBlock(BasicBlock):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        y, shortcut = nn.relu(self.branch(x)), self.shortcut(x, self.width)
        return nn.relu(SqueezeExcitation(name="gate")(y) + shortcut)


class StochasticBlock(BasicBlock):
    """Keeps its branch with probability `survival`, decided once for the whole batch.

    As in the GCR authors' code, the branch is scaled in evaluation and not in training, and no ReLU
    follows the sum.
    """

    survival: float = 1.0

    @nn.compact
    def __call__(self, x: Images) -> Images:
        if not self.train or self.is_initializing():
            return self.survival * self.branch(x) + self.shortcut(x, self.width)
        survives = jax.random.bernoulli(self.make_rng("dropout"), self.survival)
        # The branch always runs, so that no collective of a synchronised batch norm sits inside
        # a conditional. A dropped branch then gets its old statistics back.
        before: dict[str, dict[str, jax.Array]] = {
            name: dict(self.get_variable("batch_stats", name)) for name in ("conv1_bn", "conv2_bn")
        }
        y = self.branch(x)
        for name, old in before.items():
            new: dict[str, jax.Array] = self.get_variable("batch_stats", name)
            kept = {key: jnp.where(survives, new[key], old[key]) for key in old}
            self.put_variable("batch_stats", name, kept)
        return self.shortcut(x, self.width) + jnp.where(survives, y, 0)


class ResNet(StemmedBackbone):
    block: type[ResidualBlock] = BasicBlock
    depths: tuple[int, ...] = (2, 2, 2, 2)
    bias: bool = False

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        if self._downsamples(x):
            x = max_pool_3x3(conv_bn(x, 64, 7, train, "stem_conv", stride=2, bias=self.bias), 2)
        else:
            x = conv_bn(x, 64, 3, train, "stem_conv", bias=self.bias)
        self._tap("stem", x)
        block = rematerialised(self.block, self.remat)
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                stride = 2 if stage and not i else 1
                name = f"stage{stage + 1}_block{i + 1}"
                extra = self._block_options(sum(self.depths[:stage]) + i)
                x = block(64 * 2**stage, stride, self.bias, train, name=name, **extra)(x)
            self._tap(f"stage{stage + 1}", x)
        return head(self._tap("pool", global_average(x)), self.num_classes)

    @nn.nowrap
    def _block_options(self, index: int) -> dict[str, Any]:
        return {}


class StochasticResNet(ResNet):
    """Survival falls linearly from 1 in the first block to 0.5 in the last (Huang et al., 2016)."""

    block: type[ResidualBlock] = StochasticBlock
    bias: bool = True

    @nn.nowrap
    def _block_options(self, index: int) -> dict[str, Any]:
        return {"survival": 1 - 0.5 * index / (sum(self.depths) - 1)}
