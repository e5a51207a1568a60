"""SqueezeNet with simple bypasses (Iandola et al., 2016), with batch norm."""

import flax.linen as nn
import jax.numpy as jnp

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.layers import conv_bn, global_average, max_pool_2x2
from gcr_jax.backbones.stems import StemmedBackbone

# Maps each tap's name to its fire module's (width, bypass), or to None for a max pool.
_LAYERS = {
    "fire2": (128, False),
    "fire3": (128, True),
    "fire4": (256, False),
    "pool4": None,
    "fire5": (256, True),
    "fire6": (384, False),
    "fire7": (384, True),
    "fire8": (512, False),
    "pool8": None,
    "fire9": (512, False),
}


class Fire(nn.Module):
    features: int
    bypass: bool
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        squeezed = conv_bn(x, self.features // 8, 1, self.train, "squeeze", bias=True)
        halves = [
            conv_bn(squeezed, self.features // 2, size, self.train, f"expand{size}", bias=True)
            for size in (1, 3)
        ]
        y = jnp.concatenate(halves, axis=-1)
        return x + y if self.bypass else y


class SqueezeNet(StemmedBackbone):
    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", *_LAYERS, "class_map")

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"min_size": 8 if self.stem == "cifar" else 16}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        fire = rematerialised(Fire, self.remat)
        size, stride = (7, 2) if self._downsamples(x) else (3, 1)
        x = conv_bn(x, 96, size, train, "stem_conv", stride=stride, bias=True)
        x = self._tap("stem", max_pool_2x2(x))
        for name, layer in _LAYERS.items():
            x = fire(*layer, train, name=f"{name}_block")(x) if layer else max_pool_2x2(x)
            self._tap(name, x)
        x = Conv(self.num_classes, bias=True, name="head")(x.astype(jnp.float32))
        return global_average(self._tap("class_map", x))
