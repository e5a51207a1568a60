"""The same run on other numbers of devices and hosts."""

import shutil
import signal
import socket
import time

import pytest

from graphprompt.errors import UserError
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.runs import train
from tests.training import tiny


def launch_hosts(method, out, *extra):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [*extra, "--coordinator", address, "--num-processes", "2", "--process-id"]
    return [
        tiny.launch(method, out, *flags, index, devices=2, JAX_COORDINATOR_BIND_ADDRESS=address)
        for index in "01"
    ]


def await_checkpoint(folder, hosts):
    while not RunFolder(folder).has_checkpoint():
        assert all(host.poll() is None for host in hosts)
        time.sleep(0.01)


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_one_device_matches_four(method, finished, tmp_path):
    tiny.finish(tiny.launch(method, tmp_path, devices=1))
    assert RunFolder(tmp_path).results()["devices"]["count"] == 1
    assert RunFolder(finished(method)).results()["devices"]["count"] == 4
    tiny.assert_equal_to_rounding(tmp_path, finished(method))


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_two_hosts_match_one(method, finished, tmp_path):
    first, second = (tiny.finish(host) for host in launch_hosts(method, tmp_path))
    assert "checkpoint:" in first
    assert "checkpoint:" not in second
    assert RunFolder(tmp_path).results()["devices"]["hosts"] == 2
    tiny.assert_equal_to_rounding(tmp_path, finished(method))


def test_a_checkpoint_of_four_devices_resumes_on_one(finished, tmp_path):
    run = shutil.copytree(finished("gcr"), tmp_path / "run")
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints" / "12")
    assert "resuming from step 8" in tiny.finish(tiny.launch("gcr", run, devices=1))
    tiny.assert_equal_to_rounding(run, finished("gcr"))


@pytest.mark.slow
def test_a_signal_to_one_host_saves_and_stops_all(tmp_path):
    hosts = launch_hosts("gcr", tmp_path, "train.epochs=60")
    await_checkpoint(tmp_path, hosts)
    hosts[1].send_signal(signal.SIGTERM)
    stops = [tiny.finish(host, 143).partition("saved at step ")[2].split(".")[0] for host in hosts]
    assert stops[0] == stops[1]
    resumed = tiny.finish(tiny.launch("gcr", tmp_path, "train.epochs=60"))
    assert f"resuming from step {stops[0]}\n" in resumed


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_fails_and_the_command_resumes(victim, finished, tmp_path):
    hosts = launch_hosts("promptcal", tmp_path)
    await_checkpoint(tmp_path, hosts)
    tiny.finish(hosts[victim].kill() or hosts[victim], -signal.SIGKILL)
    hosts[1 - victim].communicate(timeout=600)
    assert hosts[1 - victim].returncode != 0
    outputs = [tiny.finish(host) for host in launch_hosts("promptcal", tmp_path)]
    assert "resuming from step" in outputs[0]
    tiny.assert_equal_to_rounding(tmp_path, finished("promptcal"))


def test_a_batch_that_the_devices_do_not_divide_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"4 devices\. Use 16 or 20"):
        train(tiny.config("gcr", "train.batch_size=18"), tmp_path / "run")
    assert not (tmp_path / "run").exists()
