"""Loading in worker processes."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from graphprompt.data import image_files, prefetching
from graphprompt.runtime.errors import TrainingError
from tests.data.test_batches import batches


def test_workers_give_the_same_batches_and_warnings_and_then_end(tmp_path, write_images):
    examples = image_files(write_images(tmp_path, *(f"{index}.png" for index in range(9))))[0]
    (tmp_path / "4.png").write_bytes(b"gone")
    found = {}
    for workers in (0, 2):
        with pytest.warns(UserWarning, match=r"4\.png"):
            found[workers] = list(batches(examples, "deit", start=3, views=2, workers=workers))
    np.testing.assert_equal(found[2], found[0])
    assert not multiprocessing.active_children()


def test_a_worker_outlasts_the_runs_signals_and_its_death_is_an_error():
    running = batches(stop=10**6, workers=1)
    next(running)
    (worker,) = multiprocessing.active_children()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(worker.pid, number)
    assert len([next(running) for _ in range(20)]) == 20
    worker.kill()
    with pytest.raises(TrainingError, match=r"loader process died.*-9.*data\.workers"):
        list(running)


UNGUARDED = """
import multiprocessing, time
from graphprompt.data.prefetching import prefetched

made = prefetched(lambda key: key, range(10**6), 1, workers=1)
next(made)
print(multiprocessing.active_children()[0].pid, flush=True)
time.sleep(600)
"""


def test_a_script_needs_no_main_guard_and_no_worker_outlives_its_kill(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as run:
        try:
            worker = psutil.Process(int(run.stdout.readline()))
        finally:
            run.kill()
    with contextlib.suppress(psutil.TimeoutExpired):  # nobody may be there to reap it
        worker.wait(5)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("platform", "cores", "views", "shared_mib", "expected"),
    [
        ("tpu", 112, 10**6, 10**5, 32),
        ("gpu", 8, 10**6, 10**5, 6),
        ("gpu", 8, 10**6, 64, 0),  # Docker's default
        ("gpu", 8, 1000, 10**5, 0),
        ("gpu", 2, 10**6, 10**5, 0),
        ("cpu", 112, 10**6, 10**5, 0),
    ],
)
def test_the_default_fits_the_cores_and_the_data(
    platform, cores, views, shared_mib, expected, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=shared_mib << 20))
    assert prefetching.fitted_workers(views, 128 * 224 * 224 * 3) == expected


@pytest.mark.parametrize(
    ("threads", "cores", "images", "expected"),
    [("auto", 48, 16, 48), ("auto", 48, 1024, 6), ("auto", 1, 16, 2), (3, 48, 1024, 3)],
)
def test_the_threads_fit_the_cores_and_the_memory(threads, cores, images, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    assert prefetching.fitted_threads(threads, images * 224 * 224 * 3) == expected
