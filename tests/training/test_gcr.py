import json

import flax.linen as nn
import jax
import numpy as np
import pytest

from graphprompt.methods import load_config
from graphprompt.methods.gcr.mixing import mix
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, train
from graphprompt.runtime.devices import AXIS
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.optimizer import rate_schedule
from graphprompt.training.run_folder import RunFolder
from tests.training import tiny

OWN_MODEL = ["model.name=tests.training.test_gcr:own_model", "train.mixup=0", "train.cutmix=0"]
MAE = "name=mae_tiny options.width=8 options.depth=1 options.heads=2 options.patch_size=4"


class OwnModel(nn.Module):
    classes: int
    width: int

    @nn.compact
    def __call__(self, x, train):
        for name in ("first", "second", "third"):
            x = nn.relu(nn.Dense(self.width, name=name)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes, name="head")(nn.Dropout(0.1, deterministic=not train)(x))


def own_model(num_classes, width):
    return OwnModel(num_classes, width)


class Prototypes(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, width):
        return self.param("table", nn.initializers.normal(), (width, self.classes))


class PrototypeModel(nn.Module):
    classes: int
    width: int

    @nn.compact
    def __call__(self, x):
        for name in ("first", "second"):
            x = nn.Dense(self.width, name=name)(x.reshape(len(x), -1))
        return x @ Prototypes(self.classes)(self.width)


def test_cohesion_is_taken_at_the_deepest_tap_with_a_row_for_each_image():
    own = "model.name=tests.training.test_gcr:PrototypeModel"
    assert (
        create_task(tiny.config("gcr", own, "gcr.placement=early")).only_stage.deepest == "second"
    )


def test_the_run_folder_describes_the_run(finished):
    folder = finished("gcr")
    assert load_config(folder / "config.yaml") == tiny.config("gcr")
    assert list((folder / "tensorboard").iterdir())
    steps = [row for row in tiny.rows(folder) if row["kind"] == "train"]
    assert [row["step"] for row in steps] == [3, 6, 9, 12]
    for row in steps:
        assert row["loss"] == pytest.approx(row["cross_entropy"] + row["gcr"])
        weights = {key: value for key, value in row.items() if key.startswith("layer_weight/")}
        assert {key.split("/")[1] for key in weights} == {"stage2", "stage3", "stage4", "pool"}
        assert sum(weights.values()) == pytest.approx(1)


def test_the_checkpoint_is_selected_on_validation(finished):
    results = json.loads((finished("gcr") / "results.json").read_text())
    evaluations = [row for row in tiny.rows(finished("gcr")) if row["kind"] == "evaluation"]
    best = max(reversed(evaluations), key=lambda row: row["validation_accuracy"])
    assert results["checkpoint"] == f"best on validation (gcr, epoch {best['epoch']:.0f})"
    assert results["accuracy"] == best["accuracy"] == evaluate(finished("gcr"))["accuracy"]
    assert results["last"]["accuracy"] == evaluations[-1]["accuracy"]


def test_a_users_model_learns_and_its_step_compiles_once(tmp_path, caplog):
    settings = "model.options.width=32 data.limit=400 data.test_limit=200 train.epochs=6"
    settings += " data.validation_fraction=0 train.log_every=1 train.checkpoint_every=9"
    settings += " train.report=true"
    config = tiny.config("gcr", *OWN_MODEL, *settings.split(), "gcr.placement=[second, th*]")
    with jax.log_compiles():
        results = train(config, tmp_path)
    assert results["accuracy"] > 0.6
    assert "third" in (tmp_path / "report.html").read_text()
    assert results["checkpoint"] == "last (gcr, epoch 6)"
    # Only the step takes images of the shape [devices, rows, views, side, side, 3].
    assert (
        sum("Compiling" in line and "uint8[4,4,1,8,8,3]" in line for line in caplog.messages) == 1
    )
    steps = [row for row in tiny.rows(tmp_path) if row["kind"] == "train"]
    assert results["final_loss"] == pytest.approx(np.mean([row["loss"] for row in steps[-25:]]))
    assert {"layer_loss/second", "layer_loss/third"} < steps[0].keys()


def test_bfloat16_compute_keeps_float32_weights_and_weight_0_drops_gcr(finished, tmp_path):
    train(tiny.config("gcr", "train.precision=bfloat16", "gcr.weight=0"), tmp_path)
    assert {x.dtype.name for x in tiny.arrays(tmp_path).values()} == {"float32", "int32"}
    first, exact = tiny.rows(tmp_path)[0], tiny.rows(finished("gcr"))[0]
    assert "gcr" not in first
    assert first["loss"] == first["cross_entropy"] == pytest.approx(exact["cross_entropy"], 0.05)


@pytest.mark.parametrize(
    ("settings", "depths"),
    [
        (["gcr.placement=late"], {"stage4": 5 / 6, "pool": 1}),
        (["gcr.placement=[pool, stem]"], {"stem": 1 / 6, "pool": 1}),
        ([*OWN_MODEL, "gcr.placement=early"], {"first": 1 / 4}),
    ],
)
def test_taps_keep_their_place_among_all_taps(settings, depths):
    assert create_task(tiny.config("gcr", *settings)).only_stage.depths == pytest.approx(depths)


def test_rare_pairs_are_warned_of_unless_the_sampler_makes_them(recwarn):
    create_task(
        tiny.config(
            "gcr", "train.batch_size=4", "data.sampler=class_balanced", "data.samples_per_class=2"
        )
    ).first_variables()
    create_task(tiny.config("gcr")).first_variables()
    assert not [warning for warning in recwarn if "pairs" in str(warning.message)]
    with pytest.warns(UserWarning, match="data.sampler=class_balanced"):
        create_task(tiny.config("gcr", "train.batch_size=4")).first_variables()


@pytest.mark.slow
def test_fine_tuning_starts_from_the_pretrained_encoder(tmp_path):
    model = [f"model.{setting}" for setting in MAE.split()]
    train(tiny.config("gcr", *model, "method=mae", "model.options.decoder_depth=1"), tmp_path)
    losses = [row["reconstruction_loss"] for row in tiny.rows(tmp_path) if "loss" not in row]
    assert losses[-1] < losses[0]

    model.append(f"model.init_from={tmp_path}")
    task = create_task(tiny.config("gcr", *model))
    state = jax.jit(task.only_stage.init)(jax.random.key(1), task.first_variables())
    pretrained = load_checkpoint(RunFolder(tmp_path)).state["params"]["encoder"]
    np.testing.assert_equal(jax.device_get(state["params"]["encoder"]), pretrained)
    with pytest.raises(UserError, match=r"Use that run's model\.options"):
        create_task(tiny.config("gcr", *model, "model.options.width=16")).first_variables()


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1), (0.8, 1)])
def test_mixed_targets_follow_the_pixels_and_the_mask_the_larger_share(mixup, cutmix):
    labels = np.arange(4).reshape(2, 2)
    images = np.broadcast_to(np.eye(4, dtype="f4")[labels][:, :, None, None], (2, 2, 9, 9, 4))

    def on_two_devices(key):
        return jax.vmap(lambda x, y: mix(key, x, y, 4, mixup, cutmix), axis_name=AXIS)(
            images, labels
        )

    mixed = jax.jit(jax.vmap(on_two_devices))(jax.random.split(jax.random.key(0), 40))
    np.testing.assert_allclose(mixed.images.mean((3, 4)), mixed.targets, atol=1e-5)
    np.testing.assert_array_equal(mixed.labels, mixed.targets.argmax(-1))
    assert set(np.asarray(mixed.labels[:, 0, 0])) == {0, 3}


def test_the_cnn_recipe_divides_its_rate_at_the_published_epochs():
    rate = rate_schedule(load_config("gcr/cifar100").optimizer, 200, 10)
    steps = [0, 9, 599, 600, 1199, 1200, 1600]
    expected = [0.01, 0.1, 0.1, 0.02, 0.02, 0.004, 0.0008]
    np.testing.assert_allclose([rate(step) for step in steps], expected, rtol=1e-5)


def test_the_promptcal_recipe_decays_to_its_published_floor():
    rate = rate_schedule(load_config("promptcal/cub").optimizer, 200, 10)
    np.testing.assert_allclose([rate(s) for s in (0, 1000, 2000)], [0.1, 0.05005, 1e-4], rtol=1e-4)
