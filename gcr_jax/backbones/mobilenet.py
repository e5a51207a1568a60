"""MobileNet v1 (Howard et al., 2017)."""

import flax.linen as nn

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.layers import conv_bn, global_average, head
from gcr_jax.backbones.stems import StemmedBackbone

_STAGES = ((128, 2), (256, 2), (512, 6), (1024, 2))  # width, units


class SeparableUnit(nn.Module):
    features: int
    stride: int
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        channels = x.shape[-1]
        x = conv_bn(x, channels, 3, self.train, "depthwise", stride=self.stride, groups=channels)
        return conv_bn(x, self.features, 1, self.train, "pointwise", bias=True)


class MobileNet(StemmedBackbone):
    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        unit = rematerialised(SeparableUnit, self.remat)
        x = conv_bn(x, 32, 3, train, "stem_conv", stride=2 if self._downsamples(x) else 1)
        x = self._tap("stem", unit(64, 1, train, name="stem_block")(x))
        for stage, (width, depth) in enumerate(_STAGES, 1):
            for i in range(depth):
                x = unit(width, 1 if i else 2, train, name=f"stage{stage}_block{i + 1}")(x)
            self._tap(f"stage{stage}", x)
        return head(self._tap("pool", global_average(x)), self.num_classes)
