import jax
import numpy as np
import pytest
from PIL import Image

from graphprompt.methods import load_config
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import cluster_accuracy
from tests.training import tiny
from tests.training.test_joined import same_on_one_device_and_four


@pytest.mark.slow
def test_a_step_does_not_depend_on_the_number_of_devices():
    task = create_task(tiny.config("simgcd"))
    state, _ = same_on_one_device_and_four(task, task.stage("train", {}))
    assert set(state["params"]["backbone"]) == {"block_1"}


def test_the_clusters_are_the_classifiers_own_choices(finished):
    run, split = RunFolder(finished("simgcd")), create_task(tiny.config("simgcd")).split
    predictor, weights = Predictor.from_run(run.path), load_checkpoint(run).weights()
    prototypes = weights["params"]["prototypes"]
    unit = prototypes / np.linalg.norm(prototypes, axis=1, keepdims=True)
    np.testing.assert_allclose(weights["fitted"]["centers"], unit, atol=1e-6)
    hidden = split.train.labels < 0
    labels = predictor.predict(split.train.take(hidden)).labels
    clusters = [predictor.class_names.index(label) for label in labels]
    truth = split.truth[hidden]
    assert cluster_accuracy(truth, np.array(clusters), truth < 5).all == run.results()["all"]


def test_the_targets_sharpen_as_published():
    task = create_task(tiny.config("simgcd"))
    epochs = np.array([0, 1, 28, 29, 100])
    found = task.method.teacher_temperature(epochs * task.steps_per_epoch + 1)
    np.testing.assert_allclose(found, 0.07 - 0.03 * np.minimum(epochs, 29) / 29, 1e-5)


def test_weight_decay_can_spare_vectors():
    config = load_config(None, ["optimizer.schedule=constant", "optimizer.weight_decay=1"])
    optimizer = Optimizer(config.optimizer, 1, 1, decay_vectors=False)
    state = optimizer.init({"kernel": np.ones((1, 1)), "bias": np.ones(1)})
    step = jax.vmap(lambda _: optimizer.descend(state, lambda _: (0.0, None))[0], axis_name="batch")
    params = step(np.zeros(1))["params"]
    assert (params["kernel"].item(), params["bias"].item()) == pytest.approx((0.9, 1))


def test_a_partly_labelled_folder_must_give_its_class_count(tmp_path):
    for number, name in enumerate(["cat"] * 4 + ["unlabelled"] * 4):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / name / f"{number}.png")
    folder = ["data.source=folder", f"data.path={tmp_path}", "train.batch_size=4"]
    with pytest.raises(UserError, match=r"Set simgcd\.num_classes"):
        create_task(load_config("simgcd/digits", folder))
    task = create_task(load_config("simgcd/digits", [*folder, "simgcd.num_classes=3"]))
    assert task.method.model.num_classes == 3


@pytest.mark.slow
def test_the_digits_preset_finds_the_classes(tmp_path):
    assert train(load_config("simgcd/digits", ["train.report=false"]), tmp_path)["all"] >= 0.85
