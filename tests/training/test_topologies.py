"""The same run on other numbers of devices and hosts."""

import contextlib
import shutil
import signal

import jax
import numpy as np
import pytest

from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import fit_into, load_checkpoint
from graphprompt.training.loop import mapped_step
from graphprompt.training.run_folder import RunFolder
from tests.training import tiny


@pytest.fixture
def launch_hosts():
    with contextlib.ExitStack() as stack:
        yield lambda *given: stack.enter_context(tiny.two_hosts(tiny.command(*given)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smooth_gcr", "promptcal"])
def test_one_device_matches_four(method, finished, tmp_path):
    tiny.finish(tiny.launch(method, tmp_path, devices=1))
    assert RunFolder(tmp_path).results()["devices"]["count"] == 1
    assert RunFolder(finished(method)).results()["devices"]["count"] == 4
    tiny.assert_equal_to_rounding(tmp_path, finished(method))


@pytest.mark.parametrize(
    "method", ["smooth_gcr", pytest.param("promptcal", marks=pytest.mark.slow)]
)
def test_two_hosts_match_one(method, finished, launch_hosts, tmp_path):
    first, second = (tiny.finish(host) for host in launch_hosts(method, tmp_path))
    assert "checkpoint:" in first
    assert "checkpoint:" not in second
    assert RunFolder(tmp_path).results()["devices"]["hosts"] == 2
    tiny.assert_equal_to_rounding(tmp_path, finished(method))


def test_a_step_of_a_trained_backbone_is_the_same_on_one_device_and_four(finished):
    task = create_task(tiny.config("gcr"))
    template = jax.eval_shape(task.only_stage.init, jax.random.key(0), {})
    state = fit_into(template, load_checkpoint(RunFolder(finished("gcr"))).state)
    batch = next(task.batches(0, 1))

    def after_step(count):
        shares = {key: x.reshape(count, -1, *x.shape[1:]) for key, x in batch.items()}
        step = mapped_step(task.only_stage, jax.devices()[:count])
        result = step(state, shares, np.zeros((count, 4), np.uint32))
        return float(result[1].scalars.pop("flops")), jax.tree.leaves(result)

    (least_flops, on_one), (flops, on_four) = after_step(1), after_step(4)
    for one, four in zip(on_one, on_four, strict=True):
        np.testing.assert_allclose(one, four, 1e-4, 1e-5)
    # The only extra work: four devices pad the prediction graph's 10 columns to 12.
    assert flops - least_flops == 2 * 16 * 16 * (12 - 10)


def test_a_checkpoint_of_four_devices_resumes_on_one(finished, tmp_path):
    run = shutil.copytree(finished("smooth_gcr"), tmp_path / "run")
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints" / "12")
    assert "resuming from step 8" in tiny.finish(tiny.launch("smooth_gcr", run, devices=1))
    tiny.assert_equal_to_rounding(run, finished("smooth_gcr"))


@pytest.mark.slow
def test_a_signal_to_one_host_saves_and_stops_all(launch_hosts, tmp_path):
    hosts = launch_hosts("smooth_gcr", tmp_path, "train.epochs=60")
    tiny.await_checkpoint(tmp_path, hosts)
    hosts[1].send_signal(signal.SIGTERM)
    stops = [tiny.finish(host, 143).partition("saved at step ")[2].split(".")[0] for host in hosts]
    assert stops[0] == stops[1]
    resumed = tiny.finish(tiny.launch("smooth_gcr", tmp_path, "train.epochs=60"))
    assert f"resuming from step {stops[0]}\n" in resumed


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_fails_and_the_command_resumes(
    victim, finished, launch_hosts, tmp_path
):
    hosts = launch_hosts("promptcal", tmp_path)
    tiny.await_checkpoint(tmp_path, hosts)
    tiny.finish(hosts[victim].kill() or hosts[victim], -signal.SIGKILL)
    hosts[1 - victim].communicate(timeout=600)
    assert hosts[1 - victim].returncode != 0
    outputs = [tiny.finish(host) for host in launch_hosts("promptcal", tmp_path)]
    assert "resuming from step" in outputs[0]
    tiny.assert_equal_to_rounding(tmp_path, finished("promptcal"))


def test_a_batch_that_the_devices_do_not_divide_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"4 devices\. Use 16 or 20"):
        train(tiny.config("smooth_gcr", "train.batch_size=18"), tmp_path / "run")
    assert not (tmp_path / "run").exists()
