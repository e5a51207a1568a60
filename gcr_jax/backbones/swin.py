"""Swin transformer v1 (Liu et al., 2021)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gcr_jax._internal.mesh import reshape_samples
from gcr_jax.backbones.base import DropPathBackbone, Images, Logits, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.initializers import small_normal
from gcr_jax.backbones.layers import drop_path, global_average, head, layer_norm, linear
from gcr_jax.backbones.transformer import as_tokens, attention, mlp

_WINDOW = 7
_SPAN = 2 * _WINDOW - 1  # relative positions along one axis
_HEAD_WIDTH = 32
Windows = Float[Array, "n rows columns tokens width"]


def _partition(x: Images, window: list[int]) -> Windows:
    _, height, width, channels = x.shape
    rows, columns = height // window[0], width // window[1]
    x = reshape_samples(x, rows, window[0], columns, window[1], channels).swapaxes(2, 3)
    return reshape_samples(x, rows, columns, window[0] * window[1], channels)


def _join(x: Windows, window: list[int]) -> Images:
    _, rows, columns, _, channels = x.shape
    x = reshape_samples(x, rows, columns, *window, channels).swapaxes(2, 3)
    return reshape_samples(x, rows * window[0], columns * window[1], channels)


def _relative_index(window: list[int]) -> Int[np.ndarray, "tokens tokens"]:
    """The row of the bias table for each pair of tokens in a window."""
    places = np.indices(window).reshape(2, -1)
    rows, columns = places[:, :, None] - places[:, None] + _WINDOW - 1
    return rows * _SPAN + columns


def _seam_mask(
    grid: tuple[int, ...], window: list[int], shift: list[int]
) -> Float[Array, "rows columns 1 tokens tokens"]:
    """Keeps apart the tokens that only the cyclic shift has brought into one window."""
    rows, columns = (jnp.arange(side) >= side - by for side, by in zip(grid, shift, strict=True))
    region = _partition((2 * rows[:, None] + columns)[None, :, :, None], window)[0]
    return jnp.where(region == region.swapaxes(-1, -2), 0.0, -100.0)[:, :, None]


class SwinBlock(nn.Module):
    shifted: bool
    drop_rate: float
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        x += drop_path(self._window_attention(layer_norm(x, "norm1")), self.drop_rate, self.train)
        y = mlp(layer_norm(x, "norm2"), 4, small_normal)
        return x + drop_path(y, self.drop_rate, self.train)

    @nn.nowrap
    def _window_attention(self, x: Images) -> Images:
        _, height, width, channels = x.shape
        heads = channels // _HEAD_WIDTH
        # A map that fits in one window is neither padded nor shifted.
        window = [min(side, _WINDOW) for side in (height, width)]
        shift = [_WINDOW // 2 if self.shifted and side > _WINDOW else 0 for side in (height, width)]
        x = jnp.pad(x, [(0, 0), (0, -height % window[0]), (0, -width % window[1]), (0, 0)])

        # A smaller window reads the middle of the table, so one checkpoint serves every size.
        shape = (_SPAN**2, heads)
        table = self.param("relative_bias", nn.initializers.normal(0.02), shape, jnp.float32)
        offsets = jnp.asarray(table)[_relative_index(window)].transpose(2, 0, 1)
        if any(shift):
            x = jnp.roll(x, [-by for by in shift], (1, 2))
            offsets = offsets + _seam_mask(x.shape[1:3], window, shift)
        x = _partition(x, window)
        x = _join(attention(x, heads, qkv_bias=True, weights=small_normal, offsets=offsets), window)
        if any(shift):
            x = jnp.roll(x, shift, (1, 2))
        return x[:, :height, :width]


class PatchMerge(nn.Module):
    @nn.compact
    def __call__(self, x: Images) -> Images:
        merged = jnp.concatenate([x[:, i::2, j::2] for j in (0, 1) for i in (0, 1)], axis=-1)
        merged = layer_norm(merged, "norm")
        return linear(merged, 2 * x.shape[-1], "reduction", bias=False, weights=small_normal)


class Swin(DropPathBackbone):
    width: int = 96
    depths: tuple[int, ...] = (2, 2, 18, 2)

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        return {"multiple_of": 32}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        x = Conv(self.width, 4, stride=4, padding=0, bias=True, name="embedding")(x)
        x = layer_norm(x, "embedding_norm")
        self._tap("stem", as_tokens(x))
        block = rematerialised(SwinBlock, self.remat)
        rates = self._drop_rates(sum(self.depths))
        for stage, depth in enumerate(self.depths, 1):
            for i in range(depth):
                x = block(i % 2 == 1, next(rates), train, name=f"stage{stage}_block{i + 1}")(x)
            if stage < len(self.depths):
                x = PatchMerge(name=f"stage{stage}_merge")(x)
            self._tap(f"stage{stage}", as_tokens(x))
        x = self._tap("pool", global_average(layer_norm(x, "norm")))
        return head(x, self.num_classes, small_normal)
