"""Joining hosts, and commands that must not wait for any."""

import os
import signal
import sys
from argparse import Namespace

import jax
import pytest

from graphprompt.cli import commands
from graphprompt.runtime import hosts
from graphprompt.runtime.errors import UserError
from tests.training import tiny

TWO_HOSTS = """
import os, signal, sys, time
from pathlib import Path
import jax
from graphprompt.cli import arguments, commands
from graphprompt.runtime.hosts import wait_for_hosts

commands._start_jax(arguments.parsers()[1]["train"].parse_args(sys.argv[2:]))
if jax.process_index() == 0:
    time.sleep(1)
    Path(sys.argv[1]).touch()
wait_for_hosts()
print("written:", Path(sys.argv[1]).exists(), "cache:", jax.config.jax_compilation_cache_dir)
sys.stdout.flush()
wait_for_hosts()
if jax.process_index() == 0:
    time.sleep(1)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(20)
"""


def test_joined_hosts_wait_for_each_other_keep_no_cache_and_obey_sigterm(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    with tiny.two_hosts([sys.executable, "-c", TWO_HOSTS, tmp_path / "report"]) as processes:
        for process in processes:
            assert "written: True cache: None" in tiny.finish(process, -signal.SIGTERM)


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


def test_a_command_for_one_host_takes_one_chip_unless_the_user_chose(environment):
    commands._start_jax()
    assert environment["TPU_PROCESS_BOUNDS"] == "1,1,1"
    environment.clear()
    environment["TPU_VISIBLE_CHIPS"] = "2,3"
    commands._start_jax()
    assert {k: v for k, v in environment.items() if "TPU" in k} == {"TPU_VISIBLE_CHIPS": "2,3"}


@pytest.mark.parametrize(("workers", "processes"), [("a,b", 1), ("", 2)])
def test_a_pod_needs_the_flags(workers, processes, environment, monkeypatch):
    environment["TPU_WORKER_HOSTNAMES"] = workers
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    flags = Namespace(coordinator=None, num_processes=None, process_id=None, detect_cluster=False)
    with pytest.raises(UserError, match="every host, with --detect-cluster"):
        commands._start_jax(flags)


@pytest.mark.parametrize(("tasks", "visible"), [("2", "all"), ("8", "0")])
def test_one_slurm_task_a_node_keeps_all_its_gpus(tasks, visible, environment, monkeypatch):
    environment.update(SLURM_NTASKS=tasks, SLURM_STEP_NUM_NODES="2")
    options = {}
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    # Stands in for detection, which would query the cloud.
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda *_, **__: options.update(jax_cuda_visible_devices="0")
    )
    hosts.join_hosts(None, None, None, detect=True)
    assert options["jax_cuda_visible_devices"] == visible
