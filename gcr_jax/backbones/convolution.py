"""The convolution that all backbones use, with a CPU path for depthwise and grouped kernels."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gcr_jax.backbones.base import Images
from gcr_jax.backbones.initializers import Init, fan_in_uniform

Kernel = Float[Array, "size size channels_per_group features"]


class Conv(nn.Module):
    """A square convolution that computes in the type of its input.

    Padding is `size // 2` on every side unless given. Flax's "SAME" is asymmetric at stride 2,
    which would shift every feature map against the PyTorch originals.
    """

    features: int
    size: int = 1
    stride: int = 1
    groups: int = 1
    bias: bool = False
    padding: int | None = None
    weights: Init = fan_in_uniform

    @nn.compact
    def __call__(self, x: Images) -> Images:
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        kernel_init, bias_init = self.weights(math.prod(shape[:-1]))
        kernel = self.param("kernel", kernel_init, shape, jnp.float32).astype(x.dtype)
        padding = self.size // 2 if self.padding is None else self.padding
        y = _convolve(x, kernel, stride=self.stride, padding=padding, groups=self.groups)
        if self.bias:
            y += self.param("bias", bias_init, (self.features,), jnp.float32).astype(x.dtype)
        return y


@functools.partial(jax.jit, static_argnames=("stride", "padding", "groups"), inline=True)
def _convolve(x: Images, kernel: Kernel, *, stride: int, padding: int, groups: int) -> Images:
    native = functools.partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    if groups == 1:
        return native(x, kernel)
    # XLA's grouped convolutions are several times slower on a CPU than the products written out.
    products = functools.partial(_as_products, stride=stride, padding=padding, groups=groups)
    return lax.platform_dependent(x, kernel, cpu=products, default=native)


def _as_products(x: Images, kernel: Kernel, *, stride: int, padding: int, groups: int) -> Images:
    size, _, per_group, features = kernel.shape
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    n, height, width, channels = x.shape
    shifts = [
        lax.slice(
            x,
            (0, i, j, 0),
            (n, height - size + i + 1, width - size + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(size)
        for j in range(size)
    ]
    if per_group == 1 and features == groups:
        # Sum in float32, as the native convolution does.
        weights = kernel.reshape(size * size, features).astype(jnp.float32)
        terms = (shift * weight for shift, weight in zip(shifts, weights, strict=True))
        return functools.reduce(jnp.add, terms).astype(x.dtype)
    grid = shifts[0].shape[:3]
    patches = jnp.stack(shifts, axis=3).reshape(*grid, size * size, groups, per_group)
    weights = kernel.reshape(size * size, per_group, groups, features // groups)
    return jnp.einsum("nhwsgi,sigo->nhwgo", patches, weights).reshape(*grid, features)
