"""ShuffleNet v1 with three groups (Zhang et al., 2018)."""

import functools

import flax.linen as nn
import jax.numpy as jnp

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.layers import conv_bn, global_average, head, max_pool_3x3
from gcr_jax.backbones.stems import StemmedBackbone

_GROUPS = 3
_STAGES = ((240, 4), (480, 8), (960, 4))  # width, units


def shuffle_channels(x: Images, groups: int) -> Images:
    grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    return grouped.swapaxes(-1, -2).reshape(x.shape)


class ShuffleUnit(nn.Module):
    features: int
    stride: int
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        conv = functools.partial(conv_bn, train=self.train, bias=True, activation=None)
        inner = self.features // 4
        y = nn.relu(conv(x, inner, 1, name="reduce", groups=_GROUPS))
        y = shuffle_channels(y, _GROUPS)
        y = conv(y, inner, 3, name="depthwise", stride=self.stride, groups=inner)
        if self.stride == 1:
            return nn.relu(x + conv(y, self.features, 1, name="expand", groups=_GROUPS))
        y = conv(y, self.features - x.shape[-1], 1, name="expand", groups=_GROUPS)
        pooled = nn.avg_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])
        return nn.relu(jnp.concatenate([pooled, y], axis=-1))


class ShuffleNet(StemmedBackbone):
    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", "stage1", "stage2", "stage3", "pool")

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        unit = rematerialised(ShuffleUnit, self.remat)
        if self._downsamples(x):
            x = max_pool_3x3(conv_bn(x, 24, 3, train, "stem_conv", stride=2, bias=True), 2)
        else:
            x = conv_bn(x, 24, 3, train, "stem_conv", bias=True)
        self._tap("stem", x)
        for stage, (width, depth) in enumerate(_STAGES, 1):
            for i in range(depth):
                x = unit(width, 1 if i else 2, train, name=f"stage{stage}_block{i + 1}")(x)
            self._tap(f"stage{stage}", x)
        return head(self._tap("pool", global_average(x)), self.num_classes)
