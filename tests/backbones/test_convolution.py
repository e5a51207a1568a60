"""The CPU paths of the convolution compute what XLA's does, and reach no accelerator."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from gcr_jax.backbones.convolution import Conv

# 6 channels in. Five images of 17×14 px make one image a chunk at stride 1, and five at stride 2.
LAYERS = {
    "dense": Conv(4, 3),
    "dense strided": Conv(4, 3, stride=2),
    "pointwise strided": Conv(4, 1, stride=2),
    "patches": Conv(4, 2, stride=2, padding=0),
    "depthwise": Conv(6, 3, groups=6),
    "depthwise strided": Conv(6, 3, stride=2, groups=6),
    "grouped strided": Conv(9, 3, stride=2, groups=3),
    "unpadded strided": Conv(4, 3, stride=2, padding=0),
    "wide": Conv(30, 3),
    "grouped": Conv(12, 3, groups=6),
    "grouped pointwise": Conv(4, 1, groups=2),
}
KINDS = ["dense", "depthwise strided", "grouped strided"]


def operands(layer, n=5):
    rng = np.random.default_rng(0)
    shape = (layer.size, layer.size, 6 // layer.groups, layer.features)
    return rng.normal(size=(n, 17, 14, 6)).astype("f"), rng.normal(size=shape).astype("f") / 4


def ours(layer):
    return lambda x, kernel: layer.apply({"params": {"kernel": kernel}}, x)


def plain(layer):
    padding = layer.size // 2 if layer.padding is None else layer.padding
    return lambda x, kernel: lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (layer.stride,) * 2,
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=layer.groups,
    )


def with_gradients(convolve):
    def run(x, kernel):
        y, pull_back = jax.vjp(convolve, x, kernel)
        return y, *pull_back(jnp.sin(y))

    return jax.jit(run)


def assert_close(actual, expected, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        b = np.asarray(b, "f")
        np.testing.assert_allclose(np.asarray(a, "f"), b, atol=tolerance * abs(b).max())


@pytest.mark.parametrize(("stride", "size"), [(1, (2, 2)), (1, (1, 3)), (2, (2, 2)), (2, (4, 3))])
def test_tiny_wide_maps_equal_the_plain_convolution(stride, size):
    layer, rng = Conv(256, 3, stride), np.random.default_rng(0)
    x = rng.normal(size=(3, *size, 256)).astype("f")
    kernel = rng.normal(size=(3, 3, 256, 256)).astype("f") / 32
    assert_close(with_gradients(ours(layer))(x, kernel), with_gradients(plain(layer))(x, kernel))


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_equal_the_plain_convolution(name):
    layer = LAYERS[name]
    inputs = operands(layer)
    assert_close(with_gradients(ours(layer))(*inputs), with_gradients(plain(layer))(*inputs))


@pytest.mark.parametrize(("groups", "n"), [(1, 3), (8, 36)])
def test_winograd_equals_the_plain_convolution(groups, n):
    # Tiles overhang both sides of 17×14 px, and 36 images make two chunks.
    layer, rng = Conv(40, 3, groups=groups), np.random.default_rng(0)
    x = rng.normal(size=(n, 17, 14, 32)).astype("f")
    kernel = rng.normal(size=(3, 3, 32 // groups, 40)).astype("f") / 16
    assert "stablehlo.convolution" not in with_gradients(ours(layer)).lower(x, kernel).as_text()
    assert_close(with_gradients(ours(layer))(x, kernel), with_gradients(plain(layer))(x, kernel))


def test_bfloat16_gradients_accumulate_in_float32():
    # 300 equal terms: a running sum in bfloat16 would stop growing at 256.
    layer, x = Conv(2, 1, groups=2), jnp.ones((300, 1, 1, 2), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda k: ours(layer)(x, k).sum()))(jnp.ones((1, 1, 1, 2)))
    np.testing.assert_array_equal(gradient, 300)


@pytest.mark.parametrize("name", KINDS[:2])
def test_gradients_under_shard_map(name):
    layer = LAYERS[name]
    x, kernel = operands(layer, n=8)

    def sharded(x, kernel):
        return jax.grad(lambda k: lax.psum(jnp.sin(ours(layer)(x, k)).sum(), "rows"))(kernel)

    mesh = Mesh(jax.devices(), ("rows",))
    actual = jax.jit(jax.shard_map(sharded, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P()))
    expected = jax.jit(jax.grad(lambda k: jnp.sin(plain(layer)(x, k)).sum()))
    assert_close(actual(x, kernel), expected(kernel))


def test_per_sample_gradients_and_hessian_products():
    layer = LAYERS["dense strided"]
    x, kernel = operands(layer)

    def derivatives(convolve):
        gradient = jax.grad(lambda k, x: jnp.sin(convolve(x, k)).sum())
        per_sample = jax.vmap(gradient, (None, 0))(kernel, x[:, None])
        return per_sample, jax.jvp(lambda k: gradient(k, x), (kernel,), (kernel,))[1]

    run = jax.jit(derivatives, static_argnums=0)
    assert_close(run(ours(layer)), run(plain(layer)))


@pytest.mark.parametrize("name", KINDS)
def test_accelerators_get_only_the_three_plain_convolutions(name):
    traced = with_gradients(ours(LAYERS[name])).trace(*operands(LAYERS[name]))
    cpu_only = {"while", "slice", "dot_general", "pad"}

    def operations(platform):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        return re.findall(r"stablehlo\.(\w+)", text)

    assert cpu_only & set(operations("cpu"))
    for platform in ("cuda", "tpu"):
        found = operations(platform)
        assert not cpu_only & set(found)
        assert found.count("convolution") == 3
