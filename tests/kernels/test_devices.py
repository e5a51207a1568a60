"""How SemiAG and the heads share their work among devices. test_meshes.py has every kernel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import promptcal_jax as cal
from graphprompt.tools.planning.collectives import count_collectives
from promptcal_jax.models.heads import Factored
from promptcal_jax.objectives.terms import head_losses
from tests.kernels.plain import assert_close, blobs, normal

LABELS = np.array([0, 1, -1, -1, 0, 1, 2, 0])  # The second device has no labelled sample.


def sharded(step, devices=4):
    specs = PartitionSpec(), PartitionSpec("batch")
    mesh = Mesh(jax.devices()[:devices], ("batch",))
    step = functools.partial(step, axis="batch")
    return jax.jit(jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=specs))


def assert_same_on_four_devices(step, *inputs):
    """`step(shared, batch, axis)` returns what all devices share, and what has a row a sample."""
    alone, by_shard_map = jax.jit(functools.partial(step, axis=None)), sharded(step)
    by_pmap = jax.pmap(
        functools.partial(step, axis="batch"), "batch", in_axes=(None, 0), out_axes=(None, 0)
    )
    results = []
    for shared, batch in inputs:
        results.append(expected := jax.device_get(alone(shared, batch)))
        assert_close(by_shard_map(shared, batch), expected)
        same, rows = by_pmap(shared, jax.tree.map(lambda x: np.stack(np.split(x, 4)), batch))
        assert_close((same, jax.tree.map(np.concatenate, jax.device_get(rows))), expected)
    return results


def value_and_grad(loss, weights, axis):
    result = jax.value_and_grad(loss)(weights)
    return result if axis is None else (result[0], jax.lax.pmean(result[1], axis))


@pytest.mark.parametrize(
    ("size", "steps"),
    [(130, 1), (14, 2)],
    ids=["lists", "products, batch across devices"],
)
def test_semiag_negatives_and_memory(size, steps):
    def step(memory, batch, axis):
        queries, labels = batch
        options = {"filled": memory.filled, "axis_name": axis}
        guessed, threshold = cal.diffusion_affinity(
            queries, memory.embeddings, k=4, quantile=0.5, steps=steps, **options
        )
        key = jax.random.key(0)
        sets = cal.contrast_sets(key, guessed, labels, memory.labels, total=9, **options)
        return (threshold, cal.update_memory(memory, *batch, axis_name=axis)), (guessed, sets)

    def inputs(noise):
        points, _ = blobs(0, 23, 8 + size, 6, noise)  # the devices do not divide the nodes
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        slots = np.arange(size)
        memory = cal.Memory(points[8:], slots % 4 - 1, slots < size - 2, size - 2)
        return memory, (points[:8], LABELS)

    # Without noise, the larger graph needs the threshold's fallback.
    for _, (guessed, _) in assert_same_on_four_devices(step, inputs(1.0), inputs(0.01)):
        assert 0 < guessed.mean() < 1


def test_devices_share_the_products_of_semiag():
    def step(memory, queries, axis):
        return (), cal.diffusion_affinity(queries, memory, k=40, quantile=0.5, axis_name=axis)[0]

    def flops(devices):
        lowered = sharded(step, devices).lower(normal(0, 1000, 256), normal(1, 24, 256))
        return devices * lowered.cost_analysis()["flops"]

    assert flops(4) < 1.1 * flops(1)


def heads_step(directions, batch, axis, factored=True):
    """Both stages' losses on a student's and a teacher's head, and their gradients."""
    x, labels = batch

    def head(rows, columns):
        if factored:
            return Factored(rows, columns)
        wide = rows @ (columns / jnp.linalg.norm(columns, axis=0))
        return wide / jnp.linalg.norm(wide, axis=1, keepdims=True)

    def loss(own):
        rows = x.reshape(-1, x.shape[-1])
        student, teacher = head(rows * own[:, 0], own), head(jnp.sin(rows), directions[1])
        terms = [
            head_losses(student, labels, keys, (0.5, 0.1), axis_name=axis)
            for keys in (None, teacher)
        ]
        return jnp.array(terms).sum()

    return value_and_grad(loss, directions[0], axis), ()


def test_factored_heads_give_the_wide_heads_losses_and_gradients():
    inputs = normal(0, 2, 5, 14), (normal(1, 8, 2, 5), LABELS)  # the devices do not divide 14
    (found,) = assert_same_on_four_devices(heads_step, inputs)
    assert_close(found, jax.jit(lambda *x: heads_step(*x, None, factored=False))(*inputs))


def test_factored_heads_exchange_no_wide_rows():
    def forward(directions, batch, axis):
        student, teacher = (Factored(batch[0].reshape(-1, 256), x) for x in directions)
        return head_losses(student, batch[1], teacher, (1.0, 0.07), axis_name=axis), ()

    shaped = jax.ShapeDtypeStruct
    batch = shaped((128, 2, 256), np.float32), shaped((128,), np.int32)
    lowered = sharded(forward).lower(shaped((2, 256, 65536), np.float32), batch)
    assert sum(x["bytes"] for x in count_collectives(lowered.as_text("hlo")).values()) < 2 * 2**20
