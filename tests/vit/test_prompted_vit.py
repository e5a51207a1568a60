"""The prompted ViT, against a plain implementation that prunes nothing."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from gcr_jax import with_taps
from promptcal_jax import PromptedViT, ViTShape, load_encoder
from promptcal_jax.models.vit import Tokens

SHAPE = ViTShape(width=8, depth=2, heads=2, mlp_width=16, patch_size=2, position_grid=2)
KEY = jax.random.key(0)


def normal(*size):
    return np.random.default_rng(size).normal(size=size).astype(np.float32)


def four_tap_bicubic(table, rows, columns):
    for axis, target in enumerate((rows, columns)):
        lines, source = [], table.shape[axis]
        for centre in (np.arange(target) + 0.5) * source / target - 0.5:
            left = math.floor(centre)
            t, u = centre - left, 1 - centre + left
            taps = -0.75 * t * u * u, (1.25 * t - 2.25) * t * t + 1
            taps += (1.25 * u - 2.25) * u * u + 1, -0.75 * u * t * t
            samples = table.take(range(left - 1, left + 3), axis, mode="clip")
            lines.append(np.tensordot(taps, samples, (0, axis)))
        table = np.stack(lines, axis)
    return table


def pillow_bicubic(table, rows, columns):
    channels = map(Image.fromarray, np.moveaxis(table.astype(np.float32), 2, 0))
    return np.dstack([c.resize((columns, rows), Image.Resampling.BICUBIC) for c in channels])


@pytest.mark.parametrize(
    ("checkpoint", "num_prompts", "size", "resize"),
    [
        ("vit", 0, (6, 6), four_tap_bicubic),
        ("dinov2", 5, (4, 11), four_tap_bicubic),
        ("dinov2_with_registers", 3, (10, 4), pillow_bicubic),
    ],
    indirect=["checkpoint"],
)
def test_matches_the_plain_implementation(checkpoint, num_prompts, size, resize):
    encoder = load_encoder(checkpoint.save())
    shape, params = encoder.shape, encoder.variables()["params"]
    images, prompts = normal(2, *size, 3), normal(shape.depth, num_prompts, shape.width)
    if num_prompts:
        params["prompts"] = prompts
    model = with_taps(PromptedViT(shape, num_prompts), "block_*")
    run = jax.jit(lambda p: model.apply({"params": p}, images, mutable="attention"))
    (out, taps), state = jax.device_get(run(params))

    for i, image in enumerate(images):
        tokens, class_tokens, attention = checkpoint.forward(
            image, prompts, lambda table: resize(table, size[0] // 2, size[1] // 2)
        )
        np.testing.assert_allclose(out.cls[i], tokens[0], atol=2e-5)
        np.testing.assert_allclose(out.prompts[i], tokens[1 : 1 + num_prompts], atol=2e-5)
        np.testing.assert_allclose([tap[i] for tap in taps.values()], class_tokens, atol=5e-5)
        (weights,) = state["attention"]["weights"]
        np.testing.assert_allclose(weights[i], attention[:, : 1 + num_prompts], atol=2e-5)
        if num_prompts:
            np.testing.assert_allclose(out.prompt[i], tokens[1:3].mean(0), atol=2e-5)
        else:
            assert out.prompt is None


@pytest.fixture(scope="module")
def variables():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(PromptedViT(SHAPE).init, KEY, normal(2, 4, 4, 3))
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)


def test_remat_changes_no_gradient_and_every_prompt_has_one(variables):
    def gradient(model):
        def loss(prompts, params):
            out = model.apply({"params": params | {"prompts": prompts}}, normal(2, 4, 4, 3))
            return jnp.sin(out.cls).sum()

        return jax.jit(jax.grad(loss)).trace(*args)

    args = variables["params"]["prompts"], variables["params"]
    plain, remat = (gradient(PromptedViT(SHAPE, remat=remat)) for remat in (False, True))
    assert "prevent_cse" in str(remat.jaxpr)
    assert "prevent_cse" not in str(plain.jaxpr)
    expected, got = (traced.lower().compile()(*args) for traced in (plain, remat))
    chex.assert_trees_all_close(got, expected, atol=1e-5)
    assert np.asarray(got).all()


def test_bfloat16_keeps_parameters_and_outputs_in_float32(variables):
    images, model = normal(2, 4, 4, 3), PromptedViT(SHAPE, dtype=jnp.bfloat16)
    got, exact = (jax.jit(m.apply)(variables, images) for m in (model, PromptedViT(SHAPE)))
    leaves = jax.tree.leaves((got, jax.eval_shape(model.init, KEY, images)))
    assert {x.dtype for x in leaves} == {np.dtype("float32")}
    assert 1e-5 < np.abs(np.subtract(got.prompts, exact.prompts)).max() < 0.05


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dataclasses.replace(SHAPE, heads=3), "multiple of heads"),
        (lambda: dataclasses.replace(SHAPE, depth=0), "depth must be at least 1"),
        (lambda: dataclasses.replace(SHAPE, registers=-1), "registers must be at least 0"),
        (lambda: PromptedViT(SHAPE, num_prompts=1), "supervised_prompts"),
        (lambda: PromptedViT(SHAPE, num_prompts=-1), "num_prompts"),
        (lambda: PromptedViT(SHAPE).init(KEY, normal(4, 4, 3)), "images must be"),
        (lambda: PromptedViT(SHAPE).init(KEY, normal(2, 1, 4, 3)), "images must be"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_pretrained_weights_refuse_images_of_other_channels(checkpoint):
    encoder = load_encoder(checkpoint.save())
    shape, params = encoder.shape, encoder.variables()["params"]
    with pytest.raises(ValueError, match=r"weights are for 3 channels.*\(2, 3, 6, 6\)"):
        PromptedViT(shape, 0).apply({"params": params}, normal(2, 3, 6, 6))


@pytest.mark.parametrize(
    "options", [{}, {"rotary_base": 100.0, "registers": 2}, {"attention_pool": True}]
)
def test_later_blocks_run_from_the_tokens_of_earlier_ones(options):
    model, images = PromptedViT(dataclasses.replace(SHAPE, **options), 0), normal(2, 6, 6, 3)
    params = jax.jit(model.init)(KEY, images)["params"]
    early = {name: params[name] for name in ("embedding", "block_0")}
    late = {name: tree for name, tree in params.items() if name not in early}

    @jax.jit
    def both(params, early, late):
        tokens = model.apply({"params": early}, images, 1, method="tokens")
        resumed = model.apply({"params": late}, tokens, 1, method="from_tokens")
        return resumed.cls, model.apply({"params": params}, images).cls

    chex.assert_trees_all_close(*both(params, early, late), atol=1e-6)
    with pytest.raises(ValueError, match="blocks must be from 0 to 1, not 2"):
        model.apply({"params": params}, images, 2, method="tokens")


def test_only_a_cpu_asks_bfloat16_layers_for_float32_results():
    model, images = PromptedViT(SHAPE, 0, dtype=jnp.bfloat16), normal(2, 4, 4, 3)
    traced = jax.jit(model.apply).trace(jax.eval_shape(model.init, KEY, images), images)
    for platform, result in {"cpu": "f32", "tpu": "bf16"}.items():
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"(tensor<2x5x8xbf16>, tensor<8x16xbf16>) -> tensor<2x5x16x{result}>" in text


@pytest.mark.parametrize(("prompts", "options"), [(0, {}), (3, {"registers": 2, "depth": 3})])
def test_the_folded_last_block_gives_the_plain_values_and_gradients(prompts, options, monkeypatch):
    model = PromptedViT(dataclasses.replace(SHAPE, **options), prompts, plain_blocks=1)
    images = normal(2, 6, 6, 3)
    params = jax.tree.map(lambda x: normal(*x.shape) / 2, jax.eval_shape(model.init, KEY, images))
    tokens = Tokens(model.apply(params, images, 1, method="tokens"))

    def measure(inputs):
        def loss(params):
            found, sown = model.apply({"params": params}, inputs, mutable="attention")
            return jnp.sin(found.cls).sum() + jnp.sin(found.prompts).sum(), sown

        gradients, sown = jax.jit(jax.grad(loss, has_aux=True))(params["params"])
        return gradients[model.all_taps[-1]], gradients.get("prompts"), sown

    folded = measure(tokens)
    monkeypatch.setattr(ViTShape, "folds_last_block", False)
    chex.assert_trees_all_close(folded, measure(images), atol=2e-5, rtol=1e-4)
    assert not prompts or (not folded[1][0].any() and folded[1][1].any())


def test_a_seed_gives_the_first_weights_of_version_0_1_0():
    model = PromptedViT(dataclasses.replace(SHAPE, registers=1), num_prompts=2)
    params = jax.jit(model.init)(KEY, np.zeros((1, 4, 4, 3), np.float32))["params"]
    names = ("positions", "class_token", "registers")
    sums = [params["prompts"].sum(), *(params["embedding"][name].sum() for name in names)]
    np.testing.assert_allclose(sums, [0.093633, 0.033513, 0.017637, 0.025839], atol=1e-5)
