"""A run on storage that behaves as a bucket does, and fails on purpose."""

import shutil
import struct
from collections import Counter

import numpy as np
import pytest
from etils import epath
from gcsfs.retry import HttpError
from tensorboardX.proto.event_pb2 import Event

from graphprompt.runtime.errors import TrainingError
from graphprompt.training import checkpoints
from graphprompt.training.checkpoints import Checkpoint, CheckpointWriter, Progress, load_checkpoint
from graphprompt.training.metrics import MetricsWriter, read_metrics
from graphprompt.training.run_folder import RunFolder

PATH = type(epath.Path("/"))
FAILURES = [
    HttpError({"code": 503, "message": "Service Unavailable"}),
    HttpError({"code": 401, "message": "Invalid Credentials"}),
    OSError("Forbidden: b/bucket/o"),
    FileNotFoundError("what Orbax raises when a failed request makes `exists` answer False"),
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("saved"))
    (run.path / "run.json").write_text('{"format_version": 1}')
    writer = CheckpointWriter(run, None)
    for step in (4, 8):
        writer.save(Checkpoint(Progress(step), {"weights": np.full(3, step)}, {}))
    writer.close()
    return run.path


@pytest.fixture
def run(saved, tmp_path, monkeypatch):
    """Checkpoints 4 and 8, in a folder that counts as a bucket."""
    for module in ("runtime.files", "training.metrics", "training.run_folder"):
        monkeypatch.setattr(f"graphprompt.{module}.is_local", lambda _: False)
    return RunFolder(shutil.copytree(saved, tmp_path / "run"))


@pytest.fixture
def fail(monkeypatch, tmp_path):
    """Makes a function raise for paths under the test's folder, the first `times` times."""

    def patch(owner, name, error, times=10**9):
        real, calls = getattr(owner, name), Counter()

        def failing(*arguments, **options):
            if any(str(tmp_path) in str(argument) for argument in arguments):
                calls[name] += 1
                if calls[name] <= times:
                    raise error
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, failing)

    return patch


def test_a_save_that_was_cut_short_is_no_checkpoint(run):
    (run.checkpoints / "8" / "commit_success.txt").unlink()
    assert load_checkpoint(run).progress.step == 4
    (run.checkpoints / "4" / "commit_success.txt").unlink()
    assert not run.has_checkpoint()
    CheckpointWriter(run, None).close()
    assert not list(run.checkpoints.iterdir())


@pytest.mark.parametrize("error", FAILURES, ids=str)
def test_a_passing_failure_does_not_cost_the_newest_checkpoint(run, fail, error):
    fail(checkpoints, "_read", error, times=1)
    fail(PATH, "copy", error, times=2)
    assert load_checkpoint(run).state["weights"].tolist() == [8, 8, 8]


@pytest.mark.parametrize("error", FAILURES, ids=str)
def test_a_lasting_failure_stops_the_run_and_deletes_nothing(run, fail, error):
    fail(checkpoints, "_read", error)
    fail(PATH, "copy", error)
    with pytest.raises(TrainingError, match=r"read the checkpoint .*/8 .* try again"):
        load_checkpoint(run)
    with pytest.raises(TrainingError, match="try again"):
        CheckpointWriter(run, 4)
    assert run.checkpoint_steps() == [8, 4]


@pytest.mark.parametrize("resumed", [None, 4])
def test_a_whole_checkpoint_that_the_run_overlooked_is_kept(run, resumed):
    with pytest.raises(TrainingError, match="is whole"):
        CheckpointWriter(run, resumed)
    assert run.checkpoint_steps() == [8, 4]


def test_too_little_memory_is_not_damage(run, fail):
    fail(checkpoints, "_read", MemoryError())
    with pytest.raises(TrainingError, match="Too little memory"):
        load_checkpoint(run)


def events(run):
    (file,) = run.tensorboard.iterdir()
    content, found = file.read_bytes(), []
    while content:
        (length,) = struct.unpack_from("Q", content)
        found.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    return found


def test_failed_writes_neither_hang_the_run_nor_lose_its_curves(run, fail, monkeypatch):
    monkeypatch.setattr("graphprompt.training.metrics._BOARD_SECONDS", -1)
    writer = MetricsWriter(run, 2)
    fail(PATH, "copy", FAILURES[0], times=20)
    fail(PATH, "write_bytes", FAILURES[0], times=2)
    with pytest.warns(UserWarning, match="tensorboard: Service Unavailable") as warned:  # noqa: PT031
        for step in range(3, 33):
            writer.write("train", "gcr", step, 0.0, {"loss": step / 2})
    writer.flush()
    writer.close()
    assert len(warned) == 1
    assert [row["step"] for row in read_metrics(run)] == list(range(3, 33))
    _, start, *rows = events(run)
    assert (start.step, start.session_log.status) == (3, start.session_log.START)
    shown = [(row.step, x.tag, x.simple_value) for row in rows for x in row.summary.value]
    assert shown == [(step, "train/loss", step / 2) for step in range(3, 33)]
