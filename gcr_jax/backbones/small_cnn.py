"""A five-layer network for first runs on a CPU. It is not one of the paper's models."""

import flax.linen as nn

from gcr_jax.backbones.base import Backbone, Images, Logits, check_positive, rematerialised
from gcr_jax.backbones.layers import conv_bn, global_average, head, max_pool_2x2

# Each layer's width as a multiple of the first, and whether a pool follows. Pooling early keeps the
# wide layers on small maps.
_LAYERS = ((1, True), (2, True), (2, True), (4, False), (4, False))


class Layer(nn.Module):
    features: int
    pool: bool
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        x = conv_bn(x, self.features, 3, self.train, "conv")
        return max_pool_2x2(x) if self.pool else x


class SmallCNN(Backbone):
    width: int = 32

    _options = ("width",)

    def __post_init__(self) -> None:
        check_positive(width=self.width)
        super().__post_init__()

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"min_size": 8}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        layer = rematerialised(Layer, self.remat)
        for i, (multiple, pool) in enumerate(_LAYERS):
            x = layer(multiple * self.width, pool, train, name=f"layer{i + 1}")(x)
            self._tap(self.default_taps[i], x)
        return head(self._tap("pool", global_average(x)), self.num_classes)
