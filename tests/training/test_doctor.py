"""`graphprompt doctor`: each check passes here, and fails when its subject is broken."""

import functools
import re
import sys
import time

import jax
import jax.numpy as jnp
import pytest

from graphprompt.cli import main
from graphprompt.data.on_device import DeviceImages
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.files import as_path
from graphprompt.tools.doctor import kernels, machine, rates
from graphprompt.training.checkpoints import CheckpointWriter
from tests.training import tiny


def verdicts(output):
    return dict(re.findall(r"^\| (.+?) \| (ok|slow|FAILED) \|", output, re.M))


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(rates, "_SECONDS", 0.01)
    monkeypatch.setattr(machine, "_CHECKPOINT_MIB", 1)


def test_a_failed_check_is_a_row_and_the_others_still_run(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError("403 | no access")

    monkeypatch.setattr("graphprompt.tools.doctor.kernels.KERNELS", {"sum": total})
    monkeypatch.setattr(CheckpointWriter, "save", refuse)
    (tmp_path / "mine.txt").touch()
    with pytest.raises(SystemExit, match="failed: checkpoint"):
        main(["doctor", *tiny.ARGUMENTS["gcr"], "--out", str(tmp_path)])
    output = capsys.readouterr().out
    found = verdicts(output)
    assert found.pop("gcr step") in ("ok", "slow")
    passed = ["software", "devices", "collective", "sum", "views on the devices"]
    assert found == dict.fromkeys(passed, "ok") | {"checkpoint": "FAILED"}
    assert r"403 \| no access" in output
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_a_checkpoint_comes_back_and_is_removed(tmp_path):
    assert machine.check_checkpoint(tiny.config("gcr"), as_path(tmp_path)).verdict == "ok"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["train.batch_size=6"], "among 4 devices"), (["--out", __file__], "is a file")],
)
def test_a_mistake_is_named_before_any_check(words, cause, capsys):
    assert main(["doctor", *words]) == 2
    output, error = capsys.readouterr()
    assert (output, cause in error) == ("", True)


def total(rows, dtype, axis, *, error=0.0, only=None):
    value = jnp.abs(rows.features).sum()
    if axis is None:
        return value
    return jax.lax.psum(value, axis) * (1 + error * (only in (None, dtype)))


@pytest.mark.parametrize(
    ("error", "only", "verdict"),
    [
        (0.01, "bfloat16", "ok"),
        (0.01, "float32", "FAILED"),
        (0.5, "bfloat16", "FAILED"),
        (float("nan"), None, "FAILED"),
    ],
)
def test_each_precision_has_its_tolerance(error, only, verdict):
    assert kernels.check_kernel(functools.partial(total, error=error, only=only)).verdict == verdict


def test_views_that_are_not_pillows_fail(monkeypatch):
    render = DeviceImages.render
    monkeypatch.setattr(DeviceImages, "render", lambda *given: render(*given) | 1)
    assert kernels.check_views().verdict == "FAILED"


def test_a_loader_that_lags_is_slow(monkeypatch):
    task = create_task(tiny.config("gcr"))
    batches = task.batches

    def lagging(*given):
        for batch in batches(*given):
            time.sleep(0.01)
            yield batch

    monkeypatch.setattr(task, "batches", lagging)
    monkeypatch.setattr(rates, "_steps_a_second", lambda *_: (1.0, 200.0))
    verdict, details = rates.check_stage(task, "gcr")
    assert (verdict, "data.workers" in details) == ("slow", True)
    monkeypatch.setattr(rates, "_steps_a_second", lambda *_: (1.0, 0.01))
    assert rates.check_stage(task, "gcr").verdict == "ok"


@pytest.mark.slow
def test_two_hosts_print_one_table_and_name_the_host_that_fails(tmp_path):
    """Each host works in a folder of its own, so the second cannot find the checkpoint."""
    script = (
        "import os, sys; from graphprompt.cli import main; from graphprompt.tools import doctor;"
        "doctor.rates._SECONDS = 0.1; os.chdir(os.path.join(sys.argv[1], sys.argv[-1]));"
        "sys.exit(main(sys.argv[2:]))"
    )
    for name in "01":
        (tmp_path / name).mkdir()
    line = [sys.executable, "-c", script, tmp_path, "doctor", *tiny.ARGUMENTS["promptcal"]]
    with tiny.two_hosts(line) as hosts:
        first, second = (tiny.finish(host, 1) for host in hosts)
    print(first)
    found = verdicts(first)
    assert found.keys() >= {*kernels.KERNELS, "stage1 step", "stage2 step"}
    assert [name for name in found if found[name] == "FAILED"] == ["checkpoint"]
    assert re.search("host 1: .* must share", first)
    assert not verdicts(second)
