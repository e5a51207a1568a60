"""The vision transformer (Dosovitskiy et al., 2021)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from gcr_jax.backbones.base import Backbone, Images, Logits
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.initializers import Init, fan_in_uniform, small_normal
from gcr_jax.backbones.layers import head, layer_norm
from gcr_jax.backbones.transformer import (
    add_positions,
    as_tokens,
    prepend_class_token,
    transformer_blocks,
)

TOKEN_INIT = nn.initializers.normal(0.02)


class Encoder(nn.Module):
    """Returns its activations by tap name, and under "output" all tokens after the last norm."""

    width: int
    depth: int
    heads: int
    patch_size: int
    remat: bool
    qkv_bias: bool = False
    class_position: bool = False
    weights: Init = fan_in_uniform

    @nn.compact
    def __call__(
        self, x: Images, visible: Int[Array, "n visible"] | None = None
    ) -> dict[str, Array]:
        size = self.patch_size
        embed = Conv(self.width, size, stride=size, padding=0, bias=True, name="embedding")
        x = patches = as_tokens(embed(x))
        if self.class_position:
            x = prepend_class_token(self, x, TOKEN_INIT)
        x = add_positions(self, x, "positions", TOKEN_INIT)
        if not self.class_position:
            if visible is not None:
                x = jnp.take_along_axis(x, visible[..., None], axis=1)
            x = prepend_class_token(self, x, TOKEN_INIT)
        activations = {"stem": patches, "tokens": x}
        names = [f"layer{i + 1}" for i in range(self.depth)]
        style = (self.heads, self.qkv_bias, self.weights)
        outputs = transformer_blocks(self, x, names, self.remat, *style)
        activations |= {f"block{i + 1}": output for i, output in enumerate(outputs)}
        x = layer_norm(outputs[-1], "norm")
        return activations | {"pool": x[:, 0], "output": x}


class ViT(Backbone):
    width: int = 768
    depth: int = 12
    heads: int = 12
    patch_size: int = 16
    qkv_bias: bool = True
    class_position: bool = True
    weights: Init = small_normal

    @property
    def default_taps(self) -> tuple[str, ...]:
        return ("stem", "tokens", f"block{self.depth}", "pool")

    @property
    def all_taps(self) -> tuple[str, ...]:
        return ("stem", "tokens", *(f"block{i + 1}" for i in range(self.depth)), "pool")

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"multiple_of": self.patch_size}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        sizes = (self.width, self.depth, self.heads, self.patch_size)
        style = (self.qkv_bias, self.class_position, self.weights)
        activations = Encoder(*sizes, self.remat, *style, name="encoder")(x)
        for name in self.all_taps:
            self._tap(name, activations[name])
        return head(activations["pool"], self.num_classes, self.weights)
