"""The convolution that all backbones use."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from gcr_jax._internal.platforms import by_platform
from gcr_jax.backbones import cpu_convolution as cpu
from gcr_jax.backbones.base import Images, Kernel
from gcr_jax.backbones.cpu_convolution import Geometry, plain
from gcr_jax.backbones.initializers import Init, fan_in_uniform

# The CPU path writes out one term for each kernel position, which only pays for small kernels.
_LARGEST_CPU_KERNEL = 3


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
        y = _convolve(Geometry(self.stride, ((padding, padding),) * 2, self.groups), x, kernel)
        if self.bias:
            y += self.param("bias", bias_init, (self.features,), jnp.float32).astype(x.dtype)
        return y


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _convolve(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    if len(kernel) > _LARGEST_CPU_KERNEL or any(jax.typeof(x).sharding.spec):
        return plain(geometry, x, kernel)
    # Under `shard_map`, a custom gradient rule needs operands that vary over the same devices.
    # Adding a zero of the other operand's type marks them so, and JAX then sums the devices'
    # gradients by itself.
    x, kernel = x + lax.full_like(kernel, 0, shape=()), kernel + lax.full_like(x, 0, shape=())
    return _with_own_gradients(geometry, x, kernel)


def _forward(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    native, on_cpu = (functools.partial(way, geometry) for way in (plain, cpu.convolve))
    return by_platform(x, kernel, cpu=on_cpu, plain=native)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _backward(
    geometry: Geometry, operands: tuple[Images, Kernel], dy: Images
) -> tuple[Images, Kernel]:
    def native(x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
        return jax.vjp(functools.partial(plain, geometry), x, kernel)[1](dy)

    def on_cpu(x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
        arguments = geometry, x, kernel, dy
        return cpu.input_gradient(*arguments), cpu.kernel_gradient(*arguments)

    return by_platform(*operands, dy, cpu=on_cpu, plain=native)


_with_own_gradients = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_with_own_gradients.defvjp(
    lambda geometry, x, kernel: (_forward(geometry, x, kernel), (x, kernel)), _backward
)
