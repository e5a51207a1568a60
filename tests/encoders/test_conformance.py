"""What every family of encoders must do, on tiny random checkpoints."""

import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.random_checkpoint import write_checkpoint
from gcr_jax import with_taps
from graphprompt import load_config
from graphprompt.discovery.settings import discovery_config
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step
from promptcal_jax import ViTEncoder, ViTShape, load_encoder, restore_encoder
from promptcal_jax.encoders.family import FAMILIES
from tests.encoders.tiny import CONFIGS, saved

IMAGES = np.random.default_rng(0).normal(size=(3, 8, 12, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    for name, config in CONFIGS.items():
        (write_checkpoint(root / name, config) / "preprocessor_config.json").write_text("{}")
    return root


@pytest.fixture(scope="module", params=CONFIGS)
def encoder(request, folders):
    return load_encoder(folders / request.param)


def test_every_family_is_tested(folders):
    assert {load_encoder(folders / name).family for name in CONFIGS} == {
        name
        for name, family in FAMILIES.items()
        if family.architectures  # test_trained.py has the rest
    }


def test_the_weights_are_the_modules_and_any_batch_of_the_smallest_images_fits(encoder):
    (count,), side = jax.export.symbolic_shape("n"), encoder.smallest_image
    images = jax.ShapeDtypeStruct((count, side, side, 3), jnp.float32)
    module = encoder.module(dtype=jnp.bfloat16, remat=True)
    out, fresh = jax.eval_shape(module.init_with_output, jax.random.key(0), images)
    assert (out.cls.shape, out.cls.dtype) == ((count, encoder.width), jnp.float32)
    assert list(fresh) == ["params"]
    chex.assert_trees_all_equal_shapes_and_dtypes(encoder.variables(), fresh)
    assert set(encoder.taps) <= set(fresh["params"])
    assert encoder.smallest_image <= encoder.image_format.size <= encoder.image_format.resize


def test_an_embedding_depends_on_its_own_image_alone_and_on_every_block(encoder):
    model = with_taps(encoder.module(), encoder.taps)

    def first_embedding(variables, images):
        out, taps = model.apply(variables, images)
        return jnp.sin(out.cls[0]).sum(), (out.cls, taps)

    gradient = jax.jit(jax.grad(first_embedding, (0, 1), has_aux=True))
    (of_weights, of_images), (exact, taps) = jax.device_get(gradient(encoder.variables(), IMAGES))
    assert of_images.any((1, 2, 3)).tolist() == [True, False, False]
    assert [(name, len(x)) for name, x in taps.items()] == [(name, 3) for name in encoder.taps]
    for block in of_weights["params"].values():
        assert 0 < sum(np.abs(x).sum() for x in jax.tree.leaves(block)) < np.inf
    coarse = jax.jit(encoder.module(dtype=jnp.bfloat16).apply)(encoder.variables(), IMAGES).cls
    assert 0 < np.abs(coarse - exact).max() < 0.05 * np.abs(exact).max()


def test_a_record_rebuilds_it_without_its_files(encoder):
    record = json.loads(json.dumps(encoder.record()))
    bare = restore_encoder(record)
    assert (bare.module(), bare.width, bare.taps) == (encoder.module(), encoder.width, encoder.taps)
    assert (bare.variables(), bare.image_format, bare.revision) == ({}, None, None)
    again = restore_encoder(record, encoder.source, encoder.revision)
    chex.assert_trees_all_equal(again.variables(), encoder.variables())


@pytest.mark.parametrize("name", CONFIGS)
def test_other_weights_are_another_revision(name, tmp_path):
    revision = load_encoder(write_checkpoint(tmp_path / "first", CONFIGS[name])).revision
    assert load_encoder(write_checkpoint(tmp_path, CONFIGS[name])).revision == revision
    write_checkpoint(tmp_path, CONFIGS[name], seed=1)
    with pytest.raises(ValueError, match=f"have changed.*not {revision}"):
        load_encoder(tmp_path, revision).variables()


@pytest.mark.parametrize("name", [name for name in CONFIGS if "resnet" not in name])
def test_every_prompt_of_a_vit_reaches_the_embedding(name, folders):
    encoder = load_encoder(folders / name)
    params, module = encoder.variables()["params"], encoder.module(prompts=3)

    def total(prompts):
        out = module.apply({"params": params | {"prompts": prompts}}, IMAGES)
        assert out.prompt.shape == out.cls.shape
        return jnp.sin(out.cls).sum()

    prompts = np.random.default_rng(0).normal(size=(2, 3, 16)).astype(np.float32)
    assert np.asarray(jax.jit(jax.grad(total))(prompts)).all()


def first_step(config, stage):
    """The shapes of the parameters that a stage trains, once its whole step has been traced."""
    step, arguments = abstract_step(config, imagined_data(config)[0], stage, jax.devices()[:1])
    state = jax.eval_shape(step, *arguments)[0]
    chex.assert_trees_all_equal_shapes_and_dtypes(state, arguments[0])
    return state["params"]


@pytest.mark.parametrize(
    "name", [*(pytest.param(name, marks=pytest.mark.slow) for name in CONFIGS), "clip+resnet"]
)
def test_it_serves_fine_tuning_and_discovery(name, tmp_path):
    source = "+".join(str(saved(tmp_path / part, part)) for part in name.split("+"))
    encoder, common = load_encoder(source), [f"model.name={source}", "train.batch_size=4"]
    tuned = first_step(load_config("gcr/finetune", [*common, "gcr.frozen_blocks=1"]), "gcr")
    assert {*tuned["backbone"]} & {*encoder.taps} == {*encoder.taps[1:]}
    assert tuned["head"]["kernel"].shape[0] == encoder.width

    found = first_step(discovery_config([*common, "promptcal.trainable_blocks=1"]), "stage1")
    prompts = {"prompts"} if isinstance(encoder, ViTEncoder) else set()
    assert {*found["backbone"]} == {encoder.taps[-1], *prompts}


def test_a_record_without_a_family_is_a_vit():
    sizes = {"width": 8, "depth": 1, "heads": 2, "mlp_width": 8, "patch_size": 4}
    record = sizes | {"position_grid": 2, "registers": 0, "layer_scale": True}
    assert restore_encoder(record) == ViTEncoder(ViTShape(**record))
    with pytest.raises(ValueError, match=r"'later'\. Upgrade"):
        restore_encoder({"family": "later"})
