"""DenseNet-121 (Huang et al., 2017)."""

import flax.linen as nn
import jax.numpy as jnp

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.layers import (
    average_pool_2x2,
    batch_norm,
    conv_bn,
    global_average,
    head,
    max_pool_3x3,
)
from gcr_jax.backbones.stems import StemmedBackbone

_GROWTH = 32
_DEPTHS = (6, 12, 24, 16)


class DenseLayer(nn.Module):
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = Conv(4 * _GROWTH, 1, name="conv1")(nn.relu(batch_norm(x, self.train, "norm1")))
        y = Conv(_GROWTH, 3, name="conv2")(nn.relu(batch_norm(y, self.train, "norm2")))
        return jnp.concatenate([x, y], axis=-1)


class DenseNet(StemmedBackbone):
    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", "features", "pool")

    @property
    def all_taps(self) -> tuple[str, ...]:
        between = (f"{kind}{stage}" for stage in (1, 2, 3) for kind in ("stage", "transition"))
        return ("stem", *between, "stage4", "features", "pool")

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"min_size": 8 if self.stem == "cifar" else 32}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        layer = rematerialised(DenseLayer, self.remat)
        if self._downsamples(x):
            x = max_pool_3x3(conv_bn(x, 2 * _GROWTH, 7, train, "stem_conv", stride=2), 2)
        else:
            x = Conv(2 * _GROWTH, 3, name="stem_conv")(x)
        self._tap("stem", x)
        for stage, depth in enumerate(_DEPTHS, 1):
            for i in range(depth):
                x = layer(train, name=f"stage{stage}_block{i + 1}")(x)
            x = batch_norm(self._tap(f"stage{stage}", x), train, f"stage{stage}_bn")
            if stage < len(_DEPTHS):
                # The GCR paper's transitions have no ReLU.
                x = Conv(x.shape[-1] // 2, name=f"transition{stage}_conv")(x)
                x = self._tap(f"transition{stage}", average_pool_2x2(x))
        x = self._tap("features", nn.relu(x))
        return head(self._tap("pool", global_average(x)), self.num_classes)
