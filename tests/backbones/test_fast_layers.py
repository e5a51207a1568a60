"""Batch norm, GELU and attention compute what the plain versions do, with the same gradients."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gcr_jax import create_model
from gcr_jax._internal.arrays import gelu
from gcr_jax._internal.attention import attend
from gcr_jax.backbones.batch_norm import BatchNorm
from tests.backbones.test_convolution import assert_close
from tests.kernels.plain import normal


def with_gradients(function):
    def run(*inputs):
        outputs, pull_back = jax.vjp(function, *inputs)
        return outputs, pull_back(jax.tree.map(jnp.sin, outputs))

    return jax.jit(run)


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm(train):
    x, (scale, bias, mean, variance) = 3 + normal(0, 6, 5, 4, 3), np.abs(normal(1, 4, 3))
    stored = {"batch_stats": {"mean": mean, "var": variance}}

    def through(layer):
        run = with_gradients(lambda p, x: layer.apply(stored | p, x, mutable="batch_stats"))
        return run({"params": {"scale": scale, "bias": bias}}, x)

    assert_close(through(BatchNorm(not train)), through(nn.BatchNorm(not train, momentum=0.9)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("bfloat16", 1e-2)])
def test_gelu(dtype, tolerance):
    x = jnp.linspace(-8, 8, 129)
    found = with_gradients(gelu)(x.astype(dtype))
    assert found[0].dtype == dtype
    assert_close(found, with_gradients(lambda x: nn.gelu(x, approximate=False))(x), 3 * tolerance)


def test_attention_in_chunks_and_only_on_a_cpu():
    inputs = normal(0, 6, 190, 3, 4), *normal(1, 2, 6, 200, 3, 4), normal(2, 3, 190, 200)
    ours = with_gradients(lambda q, k, v, offsets: attend(q, k, v, 0.3, offsets))
    plain = with_gradients(
        lambda q, k, v, offsets: jax.nn.dot_product_attention(q, k, v, offsets[None], scale=0.3)
    )
    assert_close(ours(*inputs), plain(*inputs))
    traced = ours.trace(*inputs)
    for platform, loops in {"cpu": 2, "cuda": 0, "tpu": 0}.items():
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert text.count("stablehlo.while") == loops


@pytest.mark.parametrize("name", ["resnet18", "shufflenet", "mobilenet"])
def test_inference_traces_with_a_sharded_or_symbolic_batch(name):
    model, shaped = create_model(name, 10), jax.ShapeDtypeStruct
    variables = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 32, 32, 3), "f"))
    symbolic = shaped(jax.export.symbolic_shape("n, 32, 32, 3"), "float32")
    assert jax.eval_shape(model.apply, variables, symbolic).shape == (symbolic.shape[0], 10)
    with jax.set_mesh(mesh := jax.make_mesh((4,), ("rows",))):
        sharded = shaped((8, 32, 32, 3), "float32", sharding=jax.NamedSharding(mesh, jax.P("rows")))
        assert jax.eval_shape(model.apply, variables, sharded).sharding.spec[0] == "rows"
