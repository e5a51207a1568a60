"""Trial runs, traces, rates, longer runs and lack of memory."""

import shutil
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gcr_jax._internal.platforms import by_platform
from graphprompt.cli import main
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train, train_task
from graphprompt.runtime import flops
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder
from tests.training import tiny


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"graphprompt {metadata.version('graphprompt-jax')}\n"


@pytest.mark.slow
def test_a_trial_stops_traces_and_then_resumes_to_the_same_run(finished, tmp_path, monkeypatch):
    monkeypatch.setitem(flops._PEAKS, "cpu", 1e9)
    trial = tiny.config("smooth_gcr", "train.max_steps=7", "train.profile_steps=[2,3]")
    for _ in range(2):  # the second finds nothing left to do
        results = train(trial, tmp_path)
        assert (results["steps"], results["finished"]) == (7, False)
    assert 0 <= results["accuracy"] <= 1
    assert (RunFolder(tmp_path).results(), RunFolder(tmp_path).checkpoint_steps()) == (None, [7, 4])
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"convolution" in trace.read_bytes()

    row = read_metrics(RunFolder(tmp_path))[0]
    # Two convolutions and a dense layer, each three times, less the gradient of the images.
    convolutions, dense = 2 * 4 * 9 * np.array([16 * 3, 4 * 4]), 2 * 16 * 10
    model = convolutions @ [2, 3] + 3 * dense
    assert model < row["flops_per_second"] / row["images_per_second"] < 2 * model  # GCR adds some
    assert row["utilisation"] == pytest.approx(row["flops_per_second"] / 4e9)

    train(tiny.config("smooth_gcr"), tmp_path)
    tiny.assert_identical(tmp_path, finished("smooth_gcr"))


def test_flops_count_every_turn_of_a_loop_and_the_platforms_own_branch():
    def program(x):
        x = jax.lax.fori_loop(0, 5, lambda _, x: jax.checkpoint(jnp.matmul)(x, x), x)
        x = jax.lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: x @ x @ x)
        return by_platform(x, cpu=lambda x: x, plain=lambda x: x @ x)

    jaxpr = jax.make_jaxpr(program)(np.ones((4, 4))).jaxpr
    assert [flops.count_flops(jaxpr, name) / 128 for name in ("cpu", "tpu")] == [7, 8]


@pytest.mark.parametrize("steps", ["[5,2]", "[1,2,3]", "0", "13"])
def test_steps_that_cannot_be_traced_are_refused(steps, tmp_path):
    with pytest.raises(UserError, match=r"train\.profile_steps"):
        train(tiny.config("smooth_gcr", f"train.profile_steps={steps}"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_continued_run_is_the_longer_run(finished, tmp_path):
    constant = ["optimizer.schedule=constant", "optimizer.warmup_epochs=0", "train.log_every=2"]
    short = tiny.config("smooth_gcr", *constant, "train.epochs=2")
    train(short, tmp_path / "short")
    before = tiny.arrays(tmp_path / "short")
    train(tiny.config("smooth_gcr", *constant), tmp_path / "long")
    longer = tiny.config("smooth_gcr", *constant, f"train.continue_from={tmp_path / 'short'}")
    train(longer, tmp_path / "continued")
    tiny.assert_identical(tmp_path / "continued", tmp_path / "long")
    np.testing.assert_equal(tiny.arrays(tmp_path / "short"), before)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("smooth_gcr", "train.epochs=3", "3 of gcr. Give its last stage more"),
        ("smooth_gcr", "train.epochs=2", "3 of gcr. Give its last stage more"),
        ("smooth_gcr", "train.batch_size=8", "has train.batch_size=16"),
        ("promptcal", "promptcal.stage1_epochs=3", "keep the others"),
    ],
)
def test_only_more_epochs_continue_a_run(method, change, message, finished, tmp_path):
    config = tiny.config(method, change, f"train.continue_from={finished(method)}")
    with pytest.raises(UserError, match=message):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_unfinished_run_is_not_continued(finished, tmp_path):
    source = shutil.copytree(finished("smooth_gcr"), tmp_path / "source")
    (source / "results.json").unlink()
    config = tiny.config("smooth_gcr", "train.epochs=4", f"train.continue_from={source}")
    with pytest.raises(UserError, match="has not finished"):
        train(config, tmp_path / "run")


def test_running_out_of_memory_names_the_remedies(tmp_path):
    task = create_task(tiny.config("smooth_gcr"))
    task.baseline = lambda _: np.asarray(jnp.zeros(2**50, jnp.int8))  # beyond any address space
    with pytest.raises(TrainingError, match=r"(?s)out of memory.*model.remat=true.*batch_size"):
        train_task(task, RunFolder(tmp_path))
