"""CeiT-Tiny (Yuan et al., 2021): a convolutional stem and MLP, and attention over class tokens.

The 7×7 stem pads by 4 and not by 3, as in the GCR authors' code.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gcr_jax._internal.arrays import gelu
from gcr_jax.backbones.base import Backbone, Images, Logits, Tokens, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.layers import conv_bn, head, layer_norm, max_pool_2x2
from gcr_jax.backbones.transformer import (
    add_positions,
    as_tokens,
    attention,
    mlp,
    prepend_class_token,
)

_WIDTH = 192


class CeiTBlock(nn.Module):
    grid: tuple[int, ...]
    train: bool

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        x += attention(layer_norm(x, "norm1"), 3, qkv_bias=False)
        class_token, patches = x[:, :1], x[:, 1:]
        y = layer_norm(patches, "norm2").reshape(x.shape[0], *self.grid, _WIDTH)
        hidden = 4 * _WIDTH
        y = conv_bn(y, hidden, 1, self.train, "expand", activation=gelu, bias=True)
        y = conv_bn(y, hidden, 3, self.train, "depthwise", activation=gelu, groups=hidden)
        y = conv_bn(y, _WIDTH, 1, self.train, "reduce", activation=gelu, bias=True)
        return jnp.concatenate([class_token, patches + as_tokens(y)], axis=1)


class CeiT(Backbone):
    depth: int = 12

    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", "patches", "tokens", f"block{self.depth}", "readout", "pool")

    @property
    def all_taps(self) -> tuple[str, ...]:
        blocks = (f"block{i + 1}" for i in range(self.depth))
        return ("stem", "patches", "tokens", *blocks, "readout", "pool")

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"multiple_of": 16}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        x = conv_bn(x, 32, 7, train, "stem_conv", activation=None, stride=2, padding=4, bias=True)
        x = self._tap("stem", max_pool_2x2(x))
        x = Conv(_WIDTH, 4, stride=4, padding=0, bias=True, name="embedding")(x)
        grid = x.shape[1:3]
        unit_normal = nn.initializers.normal(1.0)
        x = prepend_class_token(self, self._tap("patches", as_tokens(x)), unit_normal)
        x = self._tap("tokens", add_positions(self, x, "positions", unit_normal))
        block = rematerialised(CeiTBlock, self.remat)
        class_tokens = []
        for i in range(1, self.depth + 1):
            x = self._tap(f"block{i}", block(grid, train, name=f"layer{i}")(x))
            class_tokens.append(x[:, 0])
        x = self._tap("pool", self._read_out(jnp.stack(class_tokens, axis=1)))
        return head(layer_norm(x, "norm"), self.num_classes)

    @nn.nowrap
    def _read_out(self, class_tokens: Tokens) -> Float[Array, "n width"]:
        """Lets the last block's class token attend to the class tokens of all blocks."""
        attended = attention(layer_norm(class_tokens, "readout_norm1"), 4, qkv_bias=False)
        x = self._tap("readout", (class_tokens + attended)[:, -1])
        return x + mlp(layer_norm(x, "readout_norm2"), 2)
