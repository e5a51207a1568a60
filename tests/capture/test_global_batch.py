"""Batch norm and dropout give the same results on one device and on four."""

import contextlib

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from gcr_jax import global_batch, with_taps

X = np.random.default_rng(0).normal(size=(8, 3, 4)).astype(np.float32)
KEY = jax.random.key(0)


class OwnNorm(nn.BatchNorm):
    def __call__(self, x):
        return super().__call__(x) + 1


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, deterministic=False)(OwnNorm(False)(nn.Dense(4)(x)))


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        y = nn.BatchNorm(False)(x, mask=x > -0.5)  # Devices keep unequal counts.
        return nn.remat(Block)(name="remat")(nn.jit(Block)(name="jit")(y))


def random_variables(model):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, KEY, X)
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)


def step(variables, rows, context=global_batch):
    def loss(params):
        with context("batch"):
            (output, features), state = with_taps(Net(), "jit").apply(
                {**variables, "params": params}, rows, rngs={"dropout": KEY}, mutable="batch_stats"
            )
        total = jax.numpy.sin(output).mean() + features["jit"].mean()
        return jax.lax.pmean(total, "batch"), (output, state)

    grads, (output, state) = jax.grad(loss, has_aux=True)(variables["params"])
    return output, (jax.lax.pmean(grads, "batch"), state)


def pmapped(function, variables, devices):
    run = jax.pmap(function, "batch", in_axes=(None, 0), out_axes=(0, None))
    output, shared = jax.device_get(run(variables, X.reshape(devices, -1, *X.shape[1:])))
    return output.reshape(X.shape), shared


def shard_mapped(function, variables, devices):
    mesh, rows = Mesh(jax.devices()[:devices], ("batch",)), P("batch")
    run = jax.shard_map(function, mesh=mesh, in_specs=(P(), rows), out_specs=(rows, P()))
    return jax.device_get(jax.jit(run)(variables, X))


@pytest.fixture(scope="module")
def on_one_device():
    return pmapped(step, random_variables(Net()), 1)


@pytest.mark.parametrize("mapped", [pmapped, shard_mapped])
def test_outputs_gradients_and_statistics_on_four_devices(mapped, on_one_device):
    chex.assert_trees_all_close(mapped(step, random_variables(Net()), 4), on_one_device, atol=1e-5)


@pytest.mark.slow
def test_without_it_the_devices_show(on_one_device):
    output, _ = pmapped(lambda *a: step(*a, contextlib.nullcontext), random_variables(Net()), 4)
    assert np.abs(output - on_one_device[0]).max() > 0.1


def test_rows_have_masks_of_their_own(on_one_device):
    kept = on_one_device[0].reshape(len(X), -1) != 0
    assert len(np.unique(kept, axis=0)) == len(X)
    assert 0.3 < kept.mean() < 0.7


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (nn.BatchNorm(False), lambda x: {}),
        (nn.BatchNorm(False), lambda x: {"mask": x > -0.5}),
        (nn.Dropout(0.5, broadcast_dims=(0,), deterministic=False), lambda x: {}),
        (nn.Dropout(0.5, deterministic=True), lambda x: {}),
    ],
    ids=["norm", "masked-norm", "shared-mask", "no-dropout"],
)
def test_agrees_with_plain_flax_on_the_whole_batch(model, options):
    def forward(variables, x):
        return model.apply(variables, x, **options(x), rngs={"dropout": KEY}, mutable="batch_stats")

    variables = random_variables(model)
    got = pmapped(global_batch("batch")(forward), variables, 4)
    chex.assert_trees_all_close(got, jax.jit(forward)(variables, X), atol=1e-5)
