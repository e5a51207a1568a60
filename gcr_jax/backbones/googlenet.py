"""GoogLeNet (Szegedy et al., 2015) with batch norm and two 3×3 for each 5×5."""

import functools

import flax.linen as nn
import jax.numpy as jnp

from gcr_jax.backbones.base import Images, Logits, rematerialised
from gcr_jax.backbones.layers import Dropout, conv_bn, global_average, head, max_pool_3x3
from gcr_jax.backbones.stems import StemmedBackbone

# Maps each tap's name to the widths of its inception module, or to None for a max pool.
_LAYERS = {
    "pool2": None,
    "inception3a": (64, 96, 128, 16, 32, 32),
    "inception3b": (128, 128, 192, 32, 96, 64),
    "pool3": None,
    "inception4a": (192, 96, 208, 16, 48, 64),
    "inception4b": (160, 112, 224, 24, 64, 64),
    "inception4c": (128, 128, 256, 24, 64, 64),
    "inception4d": (112, 144, 288, 32, 64, 64),
    "inception4e": (256, 160, 320, 32, 128, 128),
    "pool4": None,
    "inception5a": (256, 160, 320, 32, 128, 128),
    "inception5b": (384, 192, 384, 48, 128, 128),
}


class Inception(nn.Module):
    widths: tuple[int, ...]
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        conv = functools.partial(conv_bn, train=self.train, bias=True)
        point, narrow_in, narrow, wide_in, wide, pooled = self.widths
        branches = [
            conv(x, point, 1, name="point"),
            conv(conv(x, narrow_in, 1, name="narrow_reduce"), narrow, 3, name="narrow"),
            conv(
                conv(conv(x, wide_in, 1, name="wide_reduce"), wide, 3, name="wide1"),
                wide,
                3,
                name="wide2",
            ),
            conv(max_pool_3x3(x, 1), pooled, 1, name="pooled"),
        ]
        return jnp.concatenate(branches, axis=-1)


class GoogLeNet(StemmedBackbone):
    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", *_LAYERS, "pool", "dropout")

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        inception = rematerialised(Inception, self.remat)
        if self._downsamples(x):
            x = max_pool_3x3(conv_bn(x, 64, 7, train, "stem_conv1", stride=2), 2)
            x = conv_bn(x, 64, 1, train, "stem_conv2")
        else:
            x = conv_bn(conv_bn(x, 64, 3, train, "stem_conv1"), 64, 3, train, "stem_conv2")
        x = self._tap("stem", conv_bn(x, 192, 3, train, "stem_conv3"))
        for name, widths in _LAYERS.items():
            x = inception(widths, train, name=f"{name}_block")(x) if widths else max_pool_3x3(x, 2)
            self._tap(name, x)
        x = Dropout(0.4, deterministic=not train)(self._tap("pool", global_average(x)))
        return head(self._tap("dropout", x), self.num_classes)
