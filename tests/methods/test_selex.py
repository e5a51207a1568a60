import numpy as np
import pytest

from graphprompt.methods import load_config
from graphprompt.methods.selex.hierarchy import balanced_kmeans, build_hierarchy, level_sizes
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train, train_task
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import cluster_accuracy
from tests.training import tiny
from tests.training.test_joined import same_on_one_device_and_four


def on_a_circle(degrees, each):
    truth = np.repeat(np.arange(len(degrees)), each)
    angles = np.radians(
        np.array(degrees)[truth] + np.random.default_rng(0).normal(0, 1, len(truth))
    )
    return np.column_stack([np.cos(angles), np.sin(angles)]).astype("f4"), truth


def test_the_levels_are_as_published():
    assert level_sizes(100, 200) == [200, 100, 50, 24, 12, 6, 2]
    assert level_sizes(5, 10) == [10, 4, 2]
    assert level_sizes(0, 3) == [3]


def test_balancing_finds_equal_classes_more_often_than_plain_kmeans():
    points, truth = on_a_circle([0, 7, 14, 21, 28, 35, 42, 49], 30)
    labels = np.where((truth == 0) & (np.arange(240) % 2 == 0), 0, -1)

    def perfect(balance):
        runs = [
            balanced_kmeans(np.random.default_rng(seed), points, labels, 8, balance=balance)
            for seed in range(20)
        ]
        assert all((run.assignments[labels == 0] == 0).all() for run in runs)
        return sum(cluster_accuracy(truth, run.assignments, truth < 1).all > 0.98 for run in runs)

    assert perfect(True) > perfect(False)


def test_a_coarse_level_joins_near_clusters_and_measures_the_gaps():
    points, truth = on_a_circle([0, 170, 20, 190], 10)
    finest = balanced_kmeans(np.random.default_rng(0), points, truth, 4)
    groups, radii = build_hierarchy(points, finest, [4, 2])
    np.testing.assert_array_equal(groups[:, 0], truth)
    np.testing.assert_array_equal(groups[:, 1] == groups[0, 1], truth % 2 == 0)
    np.testing.assert_allclose(radii, np.tile([0.347, 1.96], (40, 1)), atol=0.02)


@pytest.mark.slow
def test_a_step_does_not_depend_on_the_number_of_devices():
    task = create_task(tiny.config("selex"))
    state, _ = same_on_one_device_and_four(task, task.stage("train", {}))
    assert set(state["params"]["backbone"]) == {"block_1"}


def test_training_sees_clusters_that_keep_the_labels_and_no_hidden_label(finished, tmp_path):
    task = create_task(tiny.config("selex"))
    labels = task.split.train.labels
    groups = load_checkpoint(RunFolder(finished("selex"))).state["levels"]["groups"]
    np.testing.assert_array_equal(groups[labels >= 0, 0], labels[labels >= 0])
    assert [len(np.unique(level)) for level in groups.T] == [10, 4, 2]

    task.split = task.split._replace(truth=np.where(labels < 0, task.split.truth[::-1], labels))
    train_task(task, RunFolder(tmp_path))
    np.testing.assert_equal(tiny.arrays(tmp_path), tiny.arrays(finished("selex")))


def test_a_batch_has_the_published_share_of_labels():
    task = create_task(load_config("selex/digits", ["data.on_device=false"]))
    drawn = np.concatenate([batch["labels"] for batch in task.batches(0, 40)])
    labels = task.split.train.labels
    expected = len(labels) / (len(labels) + np.sum(labels < 0))
    assert np.mean(drawn >= 0) == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_the_digits_preset_finds_the_classes(tmp_path):
    assert train(load_config("selex/digits", ["train.report=false"]), tmp_path)["all"] >= 0.85
