"""From a config and a folder to a finished run, and from a run to its figures."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from graphprompt.config import Config
from graphprompt.runtime.devices import check_batch_size, from_primary, is_primary, say
from graphprompt.runtime.errors import UserError
from graphprompt.tasks import create_task
from graphprompt.training.checkpoints import Checkpoint, load_checkpoint, stored_summary
from graphprompt.training.loop import run_stages
from graphprompt.training.results import collect_results, name_checkpoint
from graphprompt.training.run_folder import RunFolder, changed_keys
from graphprompt.training.task import DataSummary, Task, Tree

_EVALUATION_KEYS = (
    "data.test_limit",
    "train.batch_size",
    "train.precision",
    "promptcal.num_classes",
    "promptcal.kmeans_restarts",
)


def train(config: Config, out: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains into the folder `out`, or resumes the run in it, and returns its results."""
    run = RunFolder(out)
    run.check_accepts(config)
    if finished := run.results():
        if config.data.path != run.config().data.path:
            check_same_data(run, create_task(config, stored_summary(run)).summary)
        say(f"{run} is already finished")
        if config.train.report and not (run.path / "report.html").exists():
            say(f"`graphprompt report {run}` writes its missing report")
        return finished
    check_batch_size(config.train.batch_size, jax.device_count())
    stored = stored_summary(run) if run.has_checkpoint() else None
    return train_task(create_task(config, stored), run)


def train_task(task: Task, run: RunFolder) -> dict[str, Any]:
    """As `train`, for a task that is already joined to its data."""
    # Mistakes are found before the folder is made, or taken over from a live run in a bucket.
    start: Checkpoint | Tree = {}
    if run.has_checkpoint():
        check_same_data(run, task.summary)
    else:
        start = task.first_variables()
    with run.lock() if is_primary() else contextlib.nullcontext():
        run.check_accepts(task.config)  # another run may have had the folder in the meantime
        if run.has_checkpoint():
            check_same_data(run, task.summary)
            start = load_checkpoint(run)
        step = start.progress.step if isinstance(start, Checkpoint) else -1
        if from_primary(np.int32(step)) != step:
            raise UserError(f"The hosts see different checkpoints in {run}. Use shared storage.")
        if step >= 0:
            say(f"resuming from step {step}")
        if is_primary():
            run.begin(task.config, task.summary.to_dict())
        results = collect_results(task, run_stages(task, run, start))
        if is_primary():
            run.finish(results)
            if task.config.train.report:
                from graphprompt.runs.report import write_run_report  # it imports this module

                write_run_report(task, run)
    return results


def evaluate(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Measures a run's selected checkpoint again, finished or not. Writes nothing."""
    run = RunFolder(path)
    config = run.config(tuple(overrides))
    run.check_standalone()
    if fixed := [key for key in changed_keys(run.config(), config) if key not in _EVALUATION_KEYS]:
        raise UserError(
            f"{fixed[0]} is fixed by training. "
            f"`evaluate` can change data.path, {', '.join(_EVALUATION_KEYS)}."
        )
    checkpoint = load_checkpoint(run)
    task = create_task(config, stored_summary(run))
    check_same_data(run, task.summary)
    stage = next(reversed(checkpoint.progress.evaluations), checkpoint.progress.stage)
    figures = task.evaluate(stage, checkpoint.weights()).figures
    return {**figures, **task.describe(), "checkpoint": name_checkpoint(checkpoint.progress)}


def check_same_data(run: RunFolder, summary: DataSummary) -> None:
    stored = stored_summary(run)
    compared = [name for name in vars(stored) if name != "unlabelled_known"]  # labels decide it
    if changed := [name for name in compared if vars(stored)[name] != vars(summary)[name]]:
        raise UserError(
            f"The data has changed since {run} began (its {', '.join(changed)}). "
            "Restore the images and labels, or train into another folder."
        )
