"""Semi-supervised GCR, and GCR inside PromptCAL."""

import jax
import numpy as np
import pytest
from PIL import Image

from graphprompt.methods import load_config
from graphprompt.methods.base.pair_scores import cohesion
from graphprompt.methods.gcr.config import GCRConfig
from graphprompt.methods.gcr.pseudo_pairs import find_pairs
from graphprompt.methods.promptcal.affinity import AffinityStage
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train_task
from graphprompt.runtime.devices import AXIS, per_device, replicate
from graphprompt.training.loop import mapped_step
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import empty_memory, update_memory
from tests.training import tiny

FEW_LABELS = [
    "train.mixup=0",
    "train.cutmix=0",
    "split.labelled_fraction=0.3",
    "gcr.confidence=0.2",
    "gcr.memory_size=24",
    "gcr.neighbours=3",
]
ALIGNED = ["promptcal.gcr_weight=2", "promptcal.gcr_placement=full"]


def two_steps(task, stage, devices):
    """The state after them, and the second one's output."""
    state = jax.device_get(jax.jit(stage.init)(jax.random.key(0), {}))
    step = mapped_step(stage, jax.devices()[:devices])
    for batch in task.batches(0, 2):
        shares = {key: x.reshape(devices, -1, *x.shape[1:]) for key, x in batch.items()}
        state, output, _ = step(state, shares, np.zeros((devices, 4), np.uint32))
    del output.scalars["flops"]  # the step's cost, in which each device repeats the update
    return jax.device_get((state, output))


def same_on_one_device_and_four(task, stage):
    one, four = two_steps(task, stage, 1), two_steps(task, stage, 4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), one, four)
    return one


@pytest.mark.parametrize("mode", [pytest.param("confident", marks=pytest.mark.slow), "semiag"])
def test_guessed_pairs_join_unlabelled_images_on_any_number_of_devices(mode):
    task = create_task(tiny.config("smooth_gcr", *FEW_LABELS, f"gcr.unlabelled={mode}"))
    _, output = same_on_one_device_and_four(task, task.only_stage)
    paired, rows = output.details
    labels = task.split.train.labels[rows]
    known = np.ix_(labels >= 0, labels >= 0)
    np.testing.assert_array_equal(paired, paired.T)
    np.testing.assert_array_equal(paired[known], (labels[:, None] == labels)[known])
    assert np.triu(paired & (rows[:, None] != rows), 1)[labels < 0].any()


def test_semiag_pairs_the_members_of_clear_clusters():
    truth = np.arange(76) % 4
    points = np.eye(8, dtype="f4")[truth] + np.random.default_rng(0).normal(0, 0.05, (76, 8))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    memory = update_memory(empty_memory(60, 8), points[16:], np.full(60, -1))
    settings = GCRConfig(unlabelled="semiag", memory_size=60, neighbours=8)

    def guess(x, images):
        return find_pairs(settings, np.zeros((8, 4)), x, np.full(8, -1), images, memory).mask

    images = np.arange(16).reshape(2, 8) % 15  # the first and the last row show one image
    mask = jax.jit(jax.vmap(guess, axis_name=AXIS))(points[:16].reshape(2, 8, 8), images)
    mask = np.triu(mask.reshape(16, 16), 1)
    assert mask[0, 15]
    mask[0, 15] = False
    rows, columns = np.nonzero(mask)
    assert len(rows) > 4
    np.testing.assert_array_equal(truth[rows], truth[columns])


def test_hidden_labels_only_judge_the_guesses(tmp_path):
    config = tiny.config("smooth_gcr", *FEW_LABELS, "gcr.unlabelled=semiag", "train.epochs=1")
    honest, misled = create_task(config), create_task(config)
    misled.split = misled.split._replace(truth=np.zeros_like(misled.split.truth))
    for name, task in {"honest": honest, "misled": misled}.items():
        train_task(task, RunFolder(tmp_path / name))
    np.testing.assert_equal(tiny.arrays(tmp_path / "honest"), tiny.arrays(tmp_path / "misled"))
    assert tiny.rows(tmp_path / "honest")[0]["pairs/precision"] < 1
    assert tiny.rows(tmp_path / "misled")[0]["pairs/precision"] == 1


def test_cross_entropy_is_the_mean_over_the_labelled_rows():
    settings = [*FEW_LABELS, "gcr.unlabelled=unpaired", "train.label_smoothing=0.2"]
    task = create_task(tiny.config("gcr", *settings, "gcr.weight=0"))
    stage, batch = task.only_stage, next(task.batches(0, 1))
    state = jax.device_get(jax.jit(stage.init)(jax.random.key(0), {}))
    head = jax.tree.map(np.zeros_like, state["params"]["head"])
    state["params"]["head"] = head | {"bias": np.log(np.arange(1, 11, dtype="f4") / 55)}
    surprise, labels = -state["params"]["head"]["bias"], batch["labels"][batch["labels"] >= 0]
    shares = {key: x.reshape(4, -1, *x.shape[1:]) for key, x in batch.items()}
    scalars = mapped_step(stage)(state, shares, np.zeros((4, 4), np.uint32))[1].scalars
    assert 0 < len(labels) < 16
    assert scalars["loss"] == pytest.approx(0.8 * surprise[labels].mean() + 0.2 * surprise.mean())


@pytest.mark.slow
def test_promptcal_adds_the_weighted_alignment_of_its_blocks():
    def stage2(*settings):
        task = create_task(tiny.config("promptcal", *settings, "optimizer.learning_rate=1e-12"))
        return task, AffinityStage(task.method, 10)

    state, output = same_on_one_device_and_four(*stage2(*ALIGNED))
    plain_state, plain = two_steps(*stage2(), 4)
    terms = output.scalars
    assert terms["gcr"] > 0.01
    assert terms["loss"] == pytest.approx(plain.scalars["loss"] + 2 * terms["gcr"], 1e-5)
    assert {"layer_loss/block_0", "layer_loss/block_1"} < terms.keys()
    np.testing.assert_array_equal(output.details.positive, plain.details.positive)
    moments = [
        s["optimizer"]["momentum"].trace["backbone"]["prompts"] for s in (state, plain_state)
    ]
    assert not np.allclose(*moments, 1e-2, 0)


@pytest.mark.parametrize(
    ("settings", "unlabelled"),
    [([], 0), (["gcr.unlabelled=confident"], 6), (["method=mae", "model.name=mae_tiny"], 6)],
)
def test_who_trains_on_a_folders_unlabelled_images(settings, unlabelled, tmp_path):
    for number, name in enumerate(["cat"] * 5 + ["dog"] * 5 + ["unlabelled"] * 6):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / name / f"{number}.png")
    folder = ["data.source=folder", f"data.path={tmp_path}", "train.batch_size=4"]
    labels = create_task(load_config(None, [*folder, *settings])).split.train.labels
    assert ((labels >= 0).sum(), (labels < 0).sum()) == (8, unlabelled)


def test_a_step_takes_over_its_states_memory():
    task = create_task(tiny.config("smooth_gcr", *FEW_LABELS, "gcr.unlabelled=semiag"))
    state = replicate(jax.device_get(jax.jit(task.only_stage.init)(jax.random.key(0), {})))
    batch = per_device(next(task.batches(0, 1)))
    mapped_step(task.only_stage)(state, batch, np.zeros((4, 4), np.uint32))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


def test_cohesion_and_separation_are_means_of_the_feature_graph():
    points = np.array([[2.0, 0], [3, 4], [-1, 0]])
    assert cohesion(points, np.array([0, 0, 1])) == pytest.approx(
        {"cohesion": 0.6, "separation": 1}
    )
    assert cohesion(points, np.arange(3)) == {"cohesion": None, "separation": pytest.approx(0.8)}
