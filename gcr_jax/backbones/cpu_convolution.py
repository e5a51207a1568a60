"""A convolution and its two gradients, in the forms that XLA runs fastest on a CPU.

XLA's own grouped convolutions and kernel gradients are up to 40 times slower, and its gradient for
a strided input multiplies mostly zeros.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from gcr_jax._internal.platforms import can_be_chunked, in_chunks
from gcr_jax.backbones import winograd
from gcr_jax.backbones.base import Images, Kernel

_PIXELS_PER_CHUNK = 1024
_MOST_GROUPS = 4  # each group is a separate convolution, and adds to the compile time
# With fewer channels or pixels than these, Winograd's transforms cost more than they save.
_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 32, 512
# On feature maps this small and wide, such as a pretrained ResNet's last map at 64 px, XLA's own
# convolution is some 50 times slower than a single matrix product.
_TINY_SIDE, _TINY_CHANNELS = 2, 256


class Geometry(NamedTuple):
    stride: int
    padding: tuple[tuple[int, int], ...]  # before and after the rows, then the columns
    groups: int


def plain(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    return lax.conv_general_dilated(
        x,
        kernel,
        (geometry.stride,) * 2,
        geometry.padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=geometry.groups,
    )


def convolve(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    if _is_depthwise(geometry, kernel):
        weights = kernel.reshape(-1, geometry.groups).astype(_wide(kernel))  # sums in float32
        shifts = _shifts(geometry, x, kernel)
        return _sum(a * b for a, b in zip(shifts, weights, strict=True)).astype(x.dtype)
    is_winograd = _suits_winograd(geometry, x, kernel)
    kernel, groups = _join_groups(kernel, geometry.groups, is_winograd)
    if is_winograd:
        return winograd.convolve(x, kernel, groups)
    parts = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
    return jnp.concatenate([_dense(geometry._replace(groups=1), *part) for part in parts], -1)


def input_gradient(geometry: Geometry, x: Images, kernel: Kernel, dy: Images) -> Images:
    """Returns the gradient for `x`, as a stride-1 convolution for each offset within the stride.

    The pixels at one offset in their stride × stride cell only ever meet a part of the kernel.
    """
    stride, padding, groups = geometry
    height, width, per_group, _ = kernel.shape
    kernel = kernel.reshape(height, width, per_group, groups, -1).transpose(0, 1, 4, 3, 2)
    kernel = kernel.reshape(height, width, -1, groups * per_group)
    cells = [-(-side // stride) for side in x.shape[1:3]]

    def at(place: tuple[int, ...]) -> Images:
        reach = [divmod(i + pad[0], stride) for i, pad in zip(place, padding, strict=True)]
        part = kernel[reach[0][1] :: stride, reach[1][1] :: stride][::-1, ::-1]
        if not part.size:
            return jnp.zeros_like(dy, shape=(len(x), *cells, x.shape[3]))
        pads = tuple(
            (part.shape[axis] - 1 - ahead, cells[axis] + ahead - dy.shape[axis + 1])
            for axis, (ahead, _) in enumerate(reach)
        )
        return convolve(Geometry(1, pads, groups), dy, part)

    rows = [jnp.stack([at((i, j)) for j in range(stride)], 3) for i in range(stride)]
    dx = jnp.stack(rows, 2).reshape(len(x), cells[0] * stride, cells[1] * stride, -1)
    return dx[:, : x.shape[1], : x.shape[2]]


def kernel_gradient(geometry: Geometry, x: Images, kernel: Kernel, dy: Images) -> Kernel:
    if _is_depthwise(geometry, kernel):
        return _depthwise_gradient(geometry, x, kernel, dy).astype(kernel.dtype)
    is_winograd = _suits_winograd(geometry, x, kernel)
    joined, separate, groups = jax.vjp(
        lambda kernel: _join_groups(kernel, geometry.groups, is_winograd), kernel, has_aux=True
    )
    if is_winograd:
        return separate(winograd.kernel_gradient(x, dy, groups))[0]
    parts = zip(*(jnp.split(whole, groups, -1) for whole in (x, joined, dy)), strict=True)
    gradients = [_dense_gradient(geometry, *part) for part in parts]
    return separate(jnp.concatenate(gradients, -1).astype(kernel.dtype))[0]


def _dense(geometry: Geometry, x: Images, kernel: Kernel) -> Images:
    is_tiny = min(x.shape[1:3]) <= _TINY_SIDE and x.shape[3] >= _TINY_CHANNELS
    if kernel.shape[:2] != (1, 1) and not is_tiny:
        return plain(geometry, x, kernel)
    patches = jnp.concatenate(_shifts(geometry, x, kernel), -1)
    y = patches.reshape(-1, patches.shape[3]) @ kernel.reshape(-1, kernel.shape[3])
    return y.reshape(*patches.shape[:3], kernel.shape[3])


def _dense_gradient(geometry: Geometry, x: Images, kernel: Kernel, dy: Images) -> Kernel:
    *_, height, width, features = dy.shape
    wide, patch = _wide(kernel), math.prod(kernel.shape[:3])

    def product(x: Images, dy: Images) -> Kernel:
        patches = jnp.concatenate(_shifts(geometry, x.astype(wide), kernel), -1).reshape(-1, patch)
        errors = dy.reshape(-1, features).astype(wide)
        if patch <= 2 * features:
            return (patches.T @ errors).reshape(kernel.shape)
        # The barrier keeps XLA from transposing the larger operand, the patches, instead.
        return (lax.optimization_barrier(errors.T) @ patches).T.reshape(kernel.shape)

    if patch <= max(x.shape[3], 2 * features):  # the patches take little room
        return product(x, dy)
    chunks = in_chunks(_PIXELS_PER_CHUNK // (height * width), x, dy)
    zero = jnp.zeros_like(kernel, wide)
    return lax.scan(lambda total, chunk: (total + product(*chunk), None), zero, chunks)[0]


def _depthwise_gradient(geometry: Geometry, x: Images, kernel: Kernel, dy: Images) -> Kernel:
    """Returns a depthwise kernel's gradient, accumulating a map for each kernel position.

    With a plain reduction, XLA would first store every term.
    """
    x, stride, images = _pad(geometry, x), geometry.stride, math.gcd(len(x), 4)
    span = [1 + stride * (side - 1) for side in dy.shape[1:3]]
    places = list(itertools.product(*map(range, kernel.shape[:2])))

    def term(image: Array, i: int, j: int) -> Array:
        shift = lax.dynamic_slice(x, (image, i, j, 0), (1, *span, x.shape[3]))
        shift = lax.slice(shift, (0,) * 4, shift.shape, (1, stride, stride, 1))
        return shift.astype(_wide(kernel)) * lax.dynamic_slice_in_dim(dy, image, 1)

    def add_images(maps: list[Array], first: Array) -> tuple[list[Array], None]:
        sums = (_sum(term(first + i, *place) for i in range(images)) for place in places)
        return list(map(jnp.add, maps, sums)), None

    zeros = [jnp.zeros_like(dy[:1], _wide(kernel))] * len(places)
    maps, _ = lax.scan(add_images, zeros, jnp.arange(0, len(x), images))
    return jnp.stack(maps).sum((1, 2, 3)).reshape(kernel.shape)


def _join_groups(kernel: Kernel, groups: int, is_winograd: bool) -> tuple[Kernel, int]:
    """Rewrites a grouped kernel with fewer, wider groups, each of which is block-diagonal."""
    *size, per_group, features = kernel.shape
    least = _WINOGRAD_CHANNELS / per_group if is_winograd else groups / _MOST_GROUPS
    joined = next((i for i in range(1, groups) if groups % i == 0 and i >= least), groups)
    if joined == 1:
        return kernel, groups
    place = jnp.arange(features) // (features // groups) % joined
    blocks = jnp.where((place == jnp.arange(joined)[:, None])[:, None], kernel[:, :, None], 0)
    return blocks.reshape(*size, -1, features), groups // joined


def _shifts(geometry: Geometry, x: Images, kernel: Kernel) -> list[Images]:
    """For each kernel position, the pixels that it multiplies."""
    x, stride, (rows, columns) = _pad(geometry, x), geometry.stride, kernel.shape[:2]
    n, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (n, height - rows + i + 1, width - columns + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(rows)
        for j in range(columns)
    ]


def _pad(geometry: Geometry, x: Images) -> Images:
    """Pads the images as `geometry` says. A negative padding crops."""
    edges = [(*pad, 0) for pad in ((0, 0), *geometry.padding, (0, 0))]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _suits_winograd(geometry: Geometry, x: Images, kernel: Kernel) -> bool:
    n, height, width, channels = x.shape
    return (
        (geometry.stride, geometry.padding, kernel.shape[:2]) == (1, ((1, 1), (1, 1)), (3, 3))
        and x.dtype == jnp.float32
        and can_be_chunked(x)
        and min(height, width) > 2
        and min(channels, kernel.shape[3]) >= _WINOGRAD_CHANNELS
        and n * height * width >= _WINOGRAD_PIXELS
    )


def _is_depthwise(geometry: Geometry, kernel: Kernel) -> bool:
    return kernel.shape[2:] == (1, geometry.groups)


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _wide(x: Array) -> jnp.dtype:
    return jnp.promote_types(x.dtype, jnp.float32)
