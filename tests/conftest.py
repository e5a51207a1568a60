"""Every test sees four CPU devices, a fresh compilation cache and seeded, quick Hypothesis runs."""

import atexit
import gc
import logging
import os
import shutil
import sys
import tempfile
from importlib import metadata

import pytest
from filelock import FileLock
from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
# Tiny models spend their time compiling, not running.
flags = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS"] = flags
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and child processes inherit the cache
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="graphprompt-tests-")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
gc.set_threshold(100_000, 20, 100)  # each full collection walks everything that JAX has cached

settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("browser") and not (
        os.getenv("CHROMIUM") or shutil.which("chromium")
    ):
        pytest.skip("install Chromium, or set CHROMIUM to its path")


@pytest.fixture(autouse=True)
def _commands_leave_the_process_as_it_was(monkeypatch):
    monkeypatch.setattr("graphprompt.cli.commands.keep_freed_memory", lambda: None)
    monkeypatch.setattr("graphprompt.runtime.files._RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr("graphprompt.discovery.project.sheets._QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    for logger in map(logging.getLogger, ("absl", "asyncio")):
        monkeypatch.setattr(logger, "filters", list(logger.filters))


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`finished(method)` is the folder of an unbroken tiny run on 4 devices. Do not change it."""
    from graphprompt.runs.training import train  # JAX must see the flags above first
    from tests.training import tiny

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def run(method):
        # Loading the config also lets this process open a run of a user's own method.
        folder, config = shared / f"finished_{method}", tiny.config(method)
        with FileLock(shared / f"{method}.lock"):
            if not (folder / "results.json").exists():
                train(config, folder)
        return folder

    return run
