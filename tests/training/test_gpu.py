"""What differs on a GPU, shown with a stand-in for the card and with programs lowered for it."""

import functools
import os
import re
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from gcr_jax._internal.attention import attend
from gcr_jax._internal.fused_attention import fused_attention
from graphprompt.data import Preprocessing
from graphprompt.methods import load_config
from graphprompt.methods.base.classifying.classifier import Classifier
from graphprompt.runs.exporting.program import trace_program
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.devices import compute_dtype, use_most_gpu_memory
from graphprompt.runtime.flops import count_flops
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step
from graphprompt.training.task import DataSummary
from tests.kernels.plain import normal

pytestmark = pytest.mark.filterwarnings("ignore:The jitted function .* includes a pmap")

FORWARD, BACKWARD = "@__cudnn$fmhaSoftmax(", "@__cudnn$fmhaSoftmaxBackward("


@pytest.fixture
def card(monkeypatch):
    """`card("8.0")` makes the default device a GPU of that compute capability, with cuDNN."""

    def insert(capability):
        gpu = SimpleNamespace(compute_capability=capability)
        monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    cudnn = SimpleNamespace(cudnn_get_version=lambda: 91000)
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.cuda_versions", cudnn)
    return insert


def lowered(function, *arguments, platform="cuda"):
    traced = jax.jit(lambda *x: function(*x)).trace(*arguments)
    return traced.lower(lowering_platforms=(platform,)).as_text()


def gradient(q, k, v, **options):
    def total(*qkv):
        return attend(*qkv, 0.1, **options).astype("float32").sum()

    return jax.grad(total, (0, 1, 2))(q, k, v)


def heads(*shape, dtype="bfloat16"):
    return [jax.ShapeDtypeStruct(shape, dtype)] * 3


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_auto_is_bfloat16_only_on_a_card_that_has_it(capability, dtype, card):
    card(capability)
    assert jnp.dtype(compute_dtype("auto")) == dtype
    assert compute_dtype("bfloat16") == jnp.bfloat16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "stage"), [("promptcal/cifar100", "stage2"), ("gcr/imagenet", "gcr")]
)
def test_the_papers_step_holds_no_scores(preset, stage, card):
    def program(capability):
        card(capability)
        config = load_config(preset, ["train.precision=bfloat16"])
        step, arguments = abstract_step(config, imagined_data(config)[0], stage, jax.devices())
        return lowered(step, *arguments)

    scores = r"tensor<[\dx]*x12x(?:19[78]|20[2-4])x(?:19[78]|20[2-4])x"  # heads, queries, keys
    assert re.search(scores, program("7.5"))
    fused = program("8.0")
    assert FORWARD in fused
    assert BACKWARD in fused
    assert not re.search(scores, fused)


@pytest.mark.parametrize(
    ("capability", "qkv", "options", "is_fused"),
    [
        ("8.0", heads(2, 197, 3, 64), {}, True),
        ("9.0", heads(2, 4, 64, 3, 128, dtype="float16"), {}, True),
        ("7.5", heads(2, 197, 3, 64), {}, False),
        ("gfx90a", heads(2, 197, 3, 64), {}, False),
        ("8.0", heads(2, 197, 3, 64, dtype="float32"), {}, False),
        ("8.0", heads(2, 197, 3, 36), {}, False),
        ("8.0", heads(2, 197, 3, 136), {}, False),
        ("8.0", heads(2, 49, 3, 64), {}, False),
        ("8.0", heads(2, 65, 3, 64), {"offsets": np.zeros((3, 65, 65), "f")}, False),
    ],
)
def test_the_kernel_serves_only_what_it_can(capability, qkv, options, is_fused, card):
    card(capability)
    function = functools.partial(gradient, **options)
    assert (BACKWARD in lowered(function, *qkv)) == is_fused
    assert "cudnn" not in lowered(function, *qkv, platform="cpu")


@pytest.mark.parametrize("tokens", [64, 197])
def test_the_kernel_lowers_under_vmap_and_shard_map(tokens, card):
    card("8.0")
    assert BACKWARD in lowered(jax.vmap(gradient, 1), *heads(2, 5, tokens, 3, 64))
    assert BACKWARD in lowered(
        jax.jacrev(lambda *x: attend(*x, 1.0)[0, 0]), *heads(1, tokens, 1, 8)
    )
    mesh, rows = jax.sharding.Mesh(jax.devices(), "i"), PartitionSpec("i")
    mapped = jax.shard_map(gradient, mesh=mesh, in_specs=rows, out_specs=rows)
    program = lowered(mapped, *heads(8, tokens, 3, 64))
    assert BACKWARD in program
    assert "all_reduce" not in program  # which would mean that the output counts as replicated


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (5, 8), (6, 7)])
def test_padding_for_the_kernel_changes_nothing(queries, keys, monkeypatch):
    """JAX's reference implementation of the same call stands in for cuDNN's."""
    reference = jax.nn.dot_product_attention

    def kernel(q, k, v, implementation, **options):
        assert (implementation, q.shape[1] % 2, k.shape[1] % 2) == ("cudnn", 0, 0)
        return reference(q, k, v, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", kernel)
    qkv = [normal(seed, 2, 3, n, 2, 8) for seed, n in enumerate((queries, keys, keys))]

    def outputs(function):
        mapped = jax.vmap(lambda k, v: function(qkv[0][:, 0], k, v, 0.3), 1)
        mixed, backward = jax.vjp(functools.partial(function, scale=0.3), *qkv)
        by_vmap = jax.value_and_grad(lambda *x: mapped(*x).sum(), (0, 1))(*qkv[1:])
        return mixed, backward(normal(3, *mixed.shape)), by_vmap

    found, expected = (jax.jit(outputs, static_argnums=0)(f) for f in (fused_attention, attend))
    chex.assert_trees_all_close(found, expected, atol=2e-5)


def test_the_kernels_operations_are_counted(card):
    def count(function):
        return count_flops(jax.make_jaxpr(lambda *x: function(*x))(*qkv).jaxpr, "gpu")

    qkv, product = heads(2, 64, 3, 8), 2 * (2 * 3) * 64 * 64 * 8
    card("8.0")
    assert count(lambda *x: attend(*x, 1.0)) == 2 * product
    assert count(gradient) == 9 * product  # the backward pass runs the kernel again


def test_an_export_made_on_a_gpu_needs_no_cudnn(card):
    card("8.0")
    sizes = "model.options={width: 8, depth: 1, heads: 1}"
    config = load_config("gcr/mae_finetune", [sizes, "train.precision=bfloat16"])
    summary = DataSummary(("a", "b"), 2, 0, Preprocessing(16), "")
    images = np.zeros(summary.image_shape(1), "f")
    shapes = jax.eval_shape(Classifier(config, summary).network.init, jax.random.key(0), images)
    predictor = Predictor(config, summary, jax.tree.map(lambda x: np.zeros(x.shape, "f"), shapes))
    assert FORWARD in lowered(predictor.probabilities, predictor.variables, images)
    assert "cudnn" not in trace_program(predictor).mlir_module()


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
def test_most_of_the_memory_is_taken_unless_the_user_has_chosen(name, monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    for environment, share in (({}, 0.9), ({name: "0.5"}, 0.5)):
        monkeypatch.setattr(os, "environ", environment)
        use_most_gpu_memory()
        assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == share
