import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from gcr_jax import list_taps, with_taps
from graphprompt import UserError, load_export, train
from graphprompt.methods.base.classifying.classifier import build_network
from graphprompt.runs.exporting import export
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.devices import AXIS
from tests.training import own_models, tiny

IMAGES = np.random.default_rng(0).normal(size=(8, 8, 8, 3)).astype(np.float32)
KEY = jax.random.key(0)


def config(name, *overrides):
    model = f"model.name=tests.training.own_models:{name}"
    return tiny.config("gcr", model, "model.options=null", "gcr.placement=full", *overrides)


def both_modes(name, *overrides, devices=2):
    """The logits of evaluation, and those of training with the buffers that it leaves."""
    network = build_network(config(name, *overrides), 3)

    @jax.jit
    def run(images):
        variables = network.init(KEY, images)
        step = jax.vmap(lambda x: network.apply(variables, x, (), KEY), axis_name=AXIS)
        logits, _, buffers = step(images.reshape(devices, -1, 8, 8, 3))
        first = jax.tree.map(lambda x: x[0], buffers)
        return network.apply(variables, images, ()).logits, logits.reshape(8, 3), first

    return run(IMAGES)


@pytest.mark.parametrize("name", ["Training", "IsTraining", "Deterministic", "Field"])
def test_any_usual_flag_acts_as_train_does(name):
    found = both_modes(name)
    chex.assert_trees_all_equal(found, both_modes("Train"))
    assert found[2]["batch_stats"]["BatchNorm_0"]["mean"].all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Phase", "BatchNorm and Dropout in evaluation mode, since phase cannot be set"),
        ("NeverTraining", "BatchNorm and Dropout in evaluation mode, since nothing sets its mode"),
        ("Attending", "MultiHeadDotProductAttention in evaluation mode"),
        ("NNXPhase", "Dropout in evaluation mode, since phase cannot be set"),
        ("NNXNeverTraining", "BatchNorm in evaluation mode, since nothing sets its mode"),
        ("Needy", "needs `phase`.*Name it `train`"),
        ("AlwaysTraining", "changes its state.*argument `train`"),
    ],
)
def test_a_mode_that_cannot_be_driven_is_refused_before_a_folder_is_made(name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(config(name), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["Frozen", "WithoutModes", "NNXWithMask"])
def test_a_model_that_trains_as_it_was_written_is_accepted(name, recwarn):
    build_network(config(name), 3).check_mode(jax.ShapeDtypeStruct(IMAGES.shape, IMAGES.dtype))
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_nnx_batch_norm_spans_the_devices():
    whole, halves = (both_modes("NNXNet", "model.options.dropout=0", devices=n) for n in (1, 2))
    chex.assert_trees_all_close(whole, halves, atol=1e-5)
    assert whole[2]["batch_stats"]["blocks"]["layers"]["0"]["norm"]["mean"].all()


@pytest.mark.parametrize("name", ["NNXNet", "NNXWithArguments"])
def test_nnx_dropout_is_on_in_training_only(name):
    on, off = (both_modes(name, f"model.options.dropout={rate}") for rate in (0.5, 0))
    np.testing.assert_array_equal(on[0], off[0])
    assert (on[1] != off[1]).all()


def test_an_nnx_model_behind_the_linen_bridge_is_unwrapped():
    chex.assert_trees_all_equal(
        both_modes("bridged", "model.options.width=8"), both_modes("NNXNet")
    )


def test_an_nnx_model_trains_and_exports(tmp_path):
    placement = 'gcr.placement=["blocks/layers/*"]'
    results = train(config("NNXNet", placement, "train.epochs=2"), tmp_path / "run")
    assert tiny.arrays(tmp_path / "run")["state/buffers/state/calls"] == 8
    losses = [row["loss"] for row in tiny.rows(tmp_path / "run") if "loss" in row]
    assert losses[-1] < losses[0]
    export(tmp_path / "run", tmp_path / "model")
    test = create_task(config("NNXNet")).split.test
    guesses = load_export(tmp_path / "model")(test).probabilities.argmax(1)
    assert (guesses == test.labels).mean() == pytest.approx(results["accuracy"])


def test_taps_inside_the_nnx_bridge_name_it():
    bridge = nnx.bridge.ToNNX(own_models.Train(3), nnx.Rngs(0)).lazy_init(jnp.asarray(IMAGES))
    with pytest.raises(ValueError, match=r"ToNNX.*Tap the Linen model"):
        list_taps(bridge, IMAGES)
    with pytest.raises(ValueError, match=r"Choose from: layers/0.*ToNNX"):
        with_taps(nnx.Sequential(bridge), "layers/0/Dense_0")(IMAGES)
