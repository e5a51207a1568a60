"""From a config and a folder to a finished run, and from a run to its figures."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from graphprompt.config import Role, changed_keys, keys_with
from graphprompt.methods import Config, is_idle, stored_config
from graphprompt.methods.protocol import MethodTask
from graphprompt.runs.report import write_run_report
from graphprompt.runs.tasks import check_accepts, check_same_data, create_task
from graphprompt.runtime.devices import check_batch_size, from_primary, is_primary, say
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import Checkpoint, load_checkpoint, stored_summary
from graphprompt.training.loop import run_stages
from graphprompt.training.results import collect_results, name_checkpoint
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import Tree


def train(config: Config, out: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains into the folder `out`, or resumes the run in it, and returns its results."""
    run = RunFolder(out)
    check_accepts(run, config)
    if finished := run.results():
        if config.data.path != stored_config(run).data.path:
            check_same_data(run, create_task(config, stored_summary(run)).summary)
        say(f"{run} is already finished")
        if config.train.report and not (run.path / "report.html").exists():
            say(f"`graphprompt report {run}` writes its missing report")
        return finished
    check_batch_size(config.train.batch_size, jax.device_count())
    stored = stored_summary(run) if run.has_checkpoint() else None
    return train_task(create_task(config, stored), run)


def train_task(task: MethodTask, run: RunFolder) -> dict[str, Any]:
    """As `train`, for a task that is already joined to its data."""
    # Mistakes are found before the folder is made, or taken over from a live run in a bucket.
    start: Checkpoint | Tree = {}
    if run.has_checkpoint():
        check_same_data(run, task.summary)
    else:
        start = task.first_variables()
    with run.lock() if is_primary() else contextlib.nullcontext():
        check_accepts(run, task.config)  # another run may have had the folder in the meantime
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
                write_run_report(task, run)
    return results


def evaluate(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Measures a run's selected checkpoint again, finished or not. Writes nothing."""
    run = RunFolder(path)
    config = stored_config(run, overrides)
    run.check_standalone()
    changeable = keys_with(config, Role.EVALUATION)
    if fixed := [key for key in changed_keys(stored_config(run), config) if key not in changeable]:
        used = [key for key in changeable if not is_idle(config.method, key)]
        raise UserError(
            f"{fixed[0]} is fixed by training. `evaluate` can change data.path, {', '.join(used)}."
        )
    checkpoint = load_checkpoint(run)
    task = create_task(config, stored_summary(run))
    check_same_data(run, task.summary)
    stage = next(reversed(checkpoint.progress.evaluations), checkpoint.progress.stage)
    figures = task.evaluate(stage, checkpoint.weights()).figures
    return {**figures, **task.describe(), "checkpoint": name_checkpoint(checkpoint.progress)}
