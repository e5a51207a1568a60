"""The convolution that all backbones use. This is the one place that chooses by platform."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gcr_jax.backbones.base import Images
from gcr_jax.backbones.initializers import Init, fan_in_uniform

Kernel = Float[Array, "size size channels_per_group features"]

# The CPU path writes out one term for each kernel position, which only pays for small kernels.
_LARGEST_CPU_KERNEL = 3
# Output pixels whose patches are gathered at once: few enough to stay in the cache.
_PIXELS_PER_CHUNK = 1024


class Geometry(NamedTuple):
    size: int
    stride: int
    padding: int
    groups: int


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
        y = _convolve(Geometry(self.size, self.stride, padding, self.groups), x, kernel)
        if self.bias:
            y += self.param("bias", bias_init, (self.features,), jnp.float32).astype(x.dtype)
        return y


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _convolve(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    if geometry.size > _LARGEST_CPU_KERNEL:
        return _native(geometry, x, kernel)
    # Under `shard_map`, a custom rule needs operands that vary over the same devices. Adding a
    # zero of the other's type says so, and JAX then sums the devices' gradients by itself.
    x, kernel = x + lax.full_like(kernel, 0, shape=()), kernel + lax.full_like(x, 0, shape=())
    return _by_platform(geometry, x, kernel)


def _forward(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    native, on_cpu = functools.partial(_native, geometry), functools.partial(_on_cpu, geometry)
    if geometry.groups == 1:
        return native(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=on_cpu, default=native)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _backward(
    geometry: Geometry, operands: tuple[Images, Kernel], dy: Images
) -> tuple[Images, Kernel]:
    def native(x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
        return jax.vjp(functools.partial(_native, geometry), x, kernel)[1](dy)

    def on_cpu(x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
        (dx,) = jax.vjp(lambda x: _on_cpu(geometry, x, kernel), x)[1](dy)
        return dx, _kernel_gradient(geometry, x, kernel, dy)

    return lax.platform_dependent(*operands, dy, cpu=on_cpu, default=native)


_by_platform = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_by_platform.defvjp(
    lambda geometry, x, kernel: (_forward(geometry, x, kernel), (x, kernel)), _backward
)


def _native(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    return lax.conv_general_dilated(
        x,
        kernel,
        (geometry.stride,) * 2,
        [(geometry.padding,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=geometry.groups,
    )


def _on_cpu(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    """XLA's grouped convolutions are several times slower than the products written out."""
    size, _, _, groups = geometry
    if groups == 1:
        return _native(geometry, x, kernel)
    shifts = _shifts(geometry, x)
    per_group, features = kernel.shape[2:]
    if per_group == 1 and features == groups:
        # Sum in float32, as the native convolution does.
        weights = kernel.reshape(size * size, features).astype(_wide(kernel))
        terms = (shift * weight for shift, weight in zip(shifts, weights, strict=True))
        return functools.reduce(jnp.add, terms).astype(x.dtype)
    grid = shifts[0].shape[:3]
    patches = jnp.stack(shifts, axis=3).reshape(*grid, size * size, groups, per_group)
    weights = kernel.reshape(size * size, per_group, groups, features // groups)
    return jnp.einsum("nhwsgi,sigo->nhwgo", patches, weights).reshape(*grid, features)


def _kernel_gradient(geometry: Geometry, x: Images, kernel: Kernel, dy: Images) -> Kernel:
    """Sums over a few images at a time. XLA's own takes most of a training step on a CPU."""
    n, height, width, features = dy.shape
    # A depthwise kernel does one product for each value read, so only the cache matters.
    most = 1 if geometry.groups == features else _PIXELS_PER_CHUNK // (height * width)
    images = max((i for i in range(1, most + 1) if n % i == 0 and i <= n), default=1)

    def add_chunk(total: Kernel, chunk: list[Images]) -> tuple[Kernel, None]:
        x, dy = (part.astype(total.dtype) for part in chunk)
        if geometry.groups > 1:
            return total + jax.vjp(functools.partial(_on_cpu, geometry, x), total)[1](dy)[0], None
        patches = jnp.concatenate(_shifts(geometry, x), axis=-1).reshape(dy.size // features, -1)
        # The barrier keeps XLA from transposing the patches, the larger operand, instead.
        product = lax.optimization_barrier(dy.reshape(-1, features).T) @ patches
        return total + product.T.reshape(total.shape), None

    chunks = [part.reshape(n // images, images, *part.shape[1:]) for part in (x, dy)]
    total, _ = lax.scan(add_chunk, jnp.zeros_like(kernel, _wide(kernel)), chunks)
    return total.astype(kernel.dtype)


def _shifts(geometry: Geometry, x: Images) -> list[Images]:
    """For each kernel position, the pixels that it multiplies."""
    size, stride, padding, _ = geometry
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    n, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (n, height - size + i + 1, width - size + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(size)
        for j in range(size)
    ]


def _wide(x: Array) -> jnp.dtype:
    return jnp.promote_types(x.dtype, jnp.float32)
