"""Nothing is lost: interruptions, damage, and commands that must be refused."""

import errno
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.methods import stored_config
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, train, train_task
from graphprompt.runtime.errors import Interrupted, TrainingError, UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.run_folder import RunFolder
from tests.training import tiny

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def unfinished(finished, tmp_path):
    """A GCR run with checkpoints at steps 8 and 12, the last, but no results."""
    run = shutil.copytree(finished("gcr"), tmp_path / "run")
    (run / "results.json").unlink()
    return run


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def train_with_hook(config, folder, hook):
    """Calls `hook(step)` as each step's batch is fetched."""
    task = create_task(config)
    batches = task.batches

    def hooked(start, stop, views):
        for step, batch in enumerate(batches(start, stop, views), start):
            hook(step)
            yield batch

    task.batches = hooked
    return train_task(task, RunFolder(folder))


def test_a_finished_run_is_left_alone(finished):
    before = contents(finished("gcr"))
    assert train(tiny.config("gcr"), finished("gcr")) == RunFolder(finished("gcr")).results()
    assert contents(finished("gcr")) == before


def test_a_killed_run_ends_bit_for_bit_where_an_unbroken_one_does(finished, tmp_path, capsys):
    process = tiny.launch("promptcal", tmp_path)
    tiny.await_checkpoint(tmp_path, [process], 8)  # the end of stage 1
    process.kill()
    tiny.finish(process, -signal.SIGKILL)
    assert not (tmp_path / "results.json").exists()
    train(tiny.config("promptcal"), tmp_path)
    assert "resuming from step 8" in capsys.readouterr().out
    tiny.assert_identical(tmp_path, finished("promptcal"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_ten_random_kills(method, tmp_path):
    stages = ["promptcal.stage1_epochs=12", "promptcal.stage2_epochs=12"]
    longer = ["train.epochs=24"] if method == "gcr" else stages
    train(tiny.config(method, *longer), tmp_path / "unbroken")
    run, draws = tmp_path / "killed", random.Random(0)

    def logged():
        return max((row["step"] for row in tiny.rows(run)), default=0)

    # Each kill follows a random step by a random delay, which often ends within a save.
    for step in sorted(draws.sample(range(1, 80), 10)):
        target, process = max(step, logged() + 1), tiny.launch(method, run, *longer)
        while logged() < target:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.005)
        time.sleep(draws.uniform(0, 0.15))
        process.kill()
        tiny.finish(process, -signal.SIGKILL)
    tiny.finish(tiny.launch(method, run, *longer))
    tiny.assert_identical(run, tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("method", "number", "step"), [("gcr", signal.SIGINT, 4), ("promptcal", signal.SIGTERM, 8)]
)
def test_a_signal_saves_within_an_epoch(method, number, step, finished, tmp_path):
    def interrupt(fetched):
        if fetched == step:
            signal.raise_signal(number)

    with pytest.raises(Interrupted) as stop:
        train_with_hook(tiny.config(method), tmp_path, interrupt)
    assert stop.value.signal_number == number
    assert step < load_checkpoint(RunFolder(tmp_path)).progress.step < step + 4
    train(tiny.config(method), tmp_path)
    tiny.assert_identical(tmp_path, finished(method))


def test_a_signal_during_the_last_evaluation_still_stops_the_command(unfinished, finished):
    shutil.rmtree(unfinished / "checkpoints" / "12")
    task = create_task(tiny.config("gcr"))
    measure = task.evaluate
    task.evaluate = lambda *given: signal.raise_signal(signal.SIGTERM) or measure(*given)
    with pytest.raises(Interrupted, match="step 12"):
        train_task(task, RunFolder(unfinished))
    train(tiny.config("gcr"), unfinished)
    tiny.assert_identical(unfinished, finished("gcr"))


def test_checkpoints_are_also_taken_by_time(tmp_path):
    def crash(step):
        if step == 7:
            raise ConnectionError

    settings = ["train.checkpoint_every=99", "train.eval_every=99", "train.checkpoint_minutes=1e-9"]
    with pytest.raises(ConnectionError):
        train_with_hook(tiny.config("gcr", *settings), tmp_path, crash)
    assert load_checkpoint(RunFolder(tmp_path)).progress.step == 6


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    # The rate leaps after the first epoch.
    leap = "schedule=step milestones=[0.34] step_factor=1e38 warmup_epochs=0 weight_decay=1"
    config = tiny.config("gcr", *(f"optimizer.{setting}" for setting in leap.split()))
    with pytest.raises(TrainingError, match=r"(nan|inf) at step \d.*checkpoint of step 4 is kept"):
        train(config, tmp_path)
    assert load_checkpoint(RunFolder(tmp_path)).progress.step == 4
    assert all(np.isfinite(array).all() for array in tiny.arrays(tmp_path).values())
    assert RunFolder(tmp_path).results() is None


def test_a_damaged_checkpoint_gives_way_to_the_one_before(unfinished, finished):
    for chunks in unfinished.glob("checkpoints/12/arrays/ocdbt.process_0/d/*"):
        chunks.write_bytes(chunks.read_bytes()[:100])  # all, as some hold nothing that is read
    with (unfinished / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"kind": "tra')
    with pytest.warns(UserWarning, match="damaged checkpoint 12"):
        train(tiny.config("gcr"), unfinished)
    tiny.assert_identical(unfinished, finished("gcr"))


def test_a_finished_run_is_not_replaced_by_an_earlier_checkpoint(finished, tmp_path):
    run = shutil.copytree(finished("gcr"), tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "12")
    with pytest.raises(UserError, match=r"ended at step 12.*delete results\.json"):
        load_checkpoint(RunFolder(run))
    (run / "results.json").unlink()
    assert load_checkpoint(RunFolder(run)).progress.step == 8


def test_a_run_whose_checkpoints_are_all_damaged_is_not_restarted(unfinished):
    for record in unfinished.glob("checkpoints/*/record/metadata"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"checksum": 1}))
    before = contents(unfinished / "checkpoints")
    with pytest.warns(UserWarning, match="checksum"), pytest.raises(UserError, match="Every"):
        train(tiny.config("gcr"), unfinished)
    assert contents(unfinished / "checkpoints") == before


@pytest.mark.parametrize("file", ["run.json", "checkpoints/12/record/metadata"])
def test_a_newer_format_is_refused_by_name(unfinished, file):
    stored = json.loads((unfinished / file).read_text())
    (unfinished / file).write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        train(tiny.config("gcr"), unfinished)


def test_another_config_is_refused_with_the_differing_keys(unfinished):
    with pytest.raises(UserError, match=r"seed: 0 -> 1\n  gcr.weight: 1.0 -> 0.0\n"):
        train(tiny.config("gcr", "seed=1", "gcr.weight=0", "train.log_every=1"), unfinished)
    assert train(tiny.config("gcr", "train.log_every=1"), unfinished)["steps"] == 12


def test_changed_data_is_refused(unfinished):
    manifest = json.loads((unfinished / "run.json").read_text())
    manifest["data"]["fingerprint"] = "other images"
    (unfinished / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="data has changed"):
        train(tiny.config("gcr"), unfinished)


def test_two_runs_cannot_share_a_folder(unfinished):
    with RunFolder(unfinished).lock(), pytest.raises(UserError, match="Another run"):
        train(tiny.config("gcr"), unfinished)


def test_in_a_bucket_a_newer_run_stops_the_older(finished, tmp_path, monkeypatch):
    for module in ("runtime.files", "training.metrics", "training.run_folder"):
        monkeypatch.setattr(f"graphprompt.{module}.is_local", lambda _: False)

    def start_another(step):
        if step == 6:
            with RunFolder(tmp_path).lock():
                pass

    with pytest.raises(TrainingError, match="newer run has taken over"):
        train_with_hook(tiny.config("gcr"), tmp_path, start_another)
    assert load_checkpoint(RunFolder(tmp_path)).progress.step == 4
    train(tiny.config("gcr"), tmp_path)
    tiny.assert_identical(tmp_path, finished("gcr"))


@pytest.mark.slow
def test_a_failed_save_is_explained_and_leaves_the_earlier_checkpoint(unfinished, finished):
    shutil.rmtree(unfinished / "checkpoints" / "12")
    process = tiny.launch(
        "gcr", unfinished, JAX_ENABLE_COMPILATION_CACHE="false", PYTHONDONTWRITEBYTECODE="1"
    )
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (8192, 8192))  # as good as a full disk
    output = tiny.finish(process, 1)
    assert "error: Could not save a checkpoint" in output
    assert "Traceback" not in output
    train(tiny.config("gcr"), unfinished)
    tiny.assert_identical(unfinished, finished("gcr"))


FAILING_SAVES = """
import resource, sys
import numpy as np
from graphprompt.cli import logs
from graphprompt.runtime.errors import TrainingError
from graphprompt.training.checkpoints import Checkpoint, CheckpointWriter, Progress
from graphprompt.training.run_folder import RunFolder

logs.shorten_library_logs()
resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
draws = np.random.default_rng(0)
for attempt in range(30):
    state = {str(name): draws.random(draws.choice([4, 100, 1500])) for name in range(80)}
    writer = CheckpointWriter(RunFolder(f"{sys.argv[1]}/{attempt}"), None)
    try:
        writer.save(Checkpoint(Progress(step=1), state, {}))
        writer.close()
    except TrainingError:
        print("failed")
"""


def test_writes_that_fail_together_are_logged_in_a_line_each(tmp_path):
    """Which writes Orbax abandons is a matter of timing, so one failed save seldom shows them."""
    command = [sys.executable, "-B", "-c", FAILING_SAVES, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
    assert done.stdout == "failed\n" * 30
    lines = done.stderr.splitlines()
    assert len(lines) >= 30
    assert [line for line in lines if "File too large" not in line] == []


def no_locks(*_):
    raise OSError(errno.ENOSYS, "this file system has no locks")


@pytest.mark.parametrize("flock", [no_locks, lambda *_: None], ids=["none", "on each node"])
def test_without_shared_locks_the_newest_run_owns_the_folder(flock, tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", flock)
    killed, requeued = RunFolder(tmp_path), RunFolder(tmp_path)
    with killed.lock():  # a killed run releases nothing either
        killed.check_owner()
        with requeued.lock():
            requeued.check_owner()
        with pytest.raises(TrainingError, match="taken over"):
            killed.check_owner()


def test_without_locks_an_older_discovery_stops_writing(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", no_locks)
    older, newer = OutputFolder(tmp_path), OutputFolder(tmp_path)
    with older.claim(), newer.claim():
        newer.write(newer.assignments, b"newer")
        with pytest.raises(TrainingError, match="taken over"):
            older.write(older.assignments, b"older")
    assert newer.assignments.read_bytes() == b"newer"


def test_other_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite its config\.yaml"):
        train(tiny.config("gcr"), tmp_path)
    assert contents(tmp_path) == {tmp_path / "config.yaml": b"mine"}


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_runs_of_format_1_still_open_and_resume(method, tmp_path):
    """The archives hold a finished run's last two checkpoints. Never regenerate them."""
    shutil.unpack_archive(STORED / f"{method}_format_1.tar.gz", tmp_path, filter="data")
    run = RunFolder(tmp_path)
    stored = run.results()
    figure = "accuracy" if method == "gcr" else "spread"
    assert evaluate(tmp_path)[figure] == pytest.approx(stored[figure], rel=1e-3)
    assert len(Predictor.from_run(tmp_path).class_names) == 10

    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints" / str(stored["steps"]))
    assert train(stored_config(run), tmp_path)["final_loss"] == pytest.approx(
        stored["final_loss"], 1e-3
    )
