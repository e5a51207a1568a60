"""The `train` and `evaluate` commands as functions."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any, cast

import jax
import numpy as np

from graphprompt.config import BaseConfig, Role, changed_keys, flatten, keys_with
from graphprompt.methods import Config, is_idle, load_config, method_class, stored_config
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.methods.idle import check_keys_are_read, given_keys
from graphprompt.methods.registry import UNTRAINED
from graphprompt.runs.continuing import begin_from, checkpoint_to_continue
from graphprompt.runs.listing import Listing, parts_of, run_outputs
from graphprompt.runs.recomputing import recomputing_if_needed
from graphprompt.runs.report import write_run_report
from graphprompt.runs.tasks import as_begun, check_accepts, check_same_data, create_task, has_begun
from graphprompt.runtime.devices import (
    check_batch_size,
    explaining_memory_errors,
    from_primary,
    is_primary,
    say,
)
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.hosts import wait_for_hosts
from graphprompt.training.checkpoints import Checkpoint, load_checkpoint, stored_summary
from graphprompt.training.first_state import first_state
from graphprompt.training.loop import run_stages
from graphprompt.training.metrics import read_metrics
from graphprompt.training.results import (
    collect_results,
    count_skipped,
    describe_speed,
    name_checkpoint,
)
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import Tree


def train(config: Config, out: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains into the folder `out`, or resumes the run there, and returns its results.

    The results are the content of results.json. A finished run returns them without training again.
    If `train.max_steps` stops the run early, this returns the metrics of the current weights, with
    "finished" set to False, and writes no results.json, so that the run can be resumed.
    """
    run = RunFolder(out)
    check_accepts(run, config)
    if earlier := run if has_begun(run) else _continued(config):
        asked, config = config, as_begun(earlier, config)
        if kept := [f"{key}={x}" for key, (_, x) in changed_keys(asked, config).items()]:
            say(f"keeping {' '.join(kept)}, with which {earlier} began")
    if finished := run.results():
        before, now = flatten(stored_config(run).model_dump()), flatten(config.model_dump())
        if any(before[key] != now[key] for key in keys_with(config, Role.FINDS_DATA)):
            check_same_data(run, create_task(config, stored_summary(run)).summary)
        say(f"{run} is already finished")
        if config.train.report and not (run.path / "report.html").exists():
            say(f"`graphprompt report {run}` writes its missing report")
        return finished
    check_batch_size(config.train.batch_size, jax.device_count())
    stored = stored_summary(earlier) if earlier else None
    return train_task(create_task(config, stored), run)


@explaining_memory_errors()
def train_task(task: MethodTask, run: RunFolder) -> dict[str, Any]:
    """Like `train`, for a task that has already been created."""
    return recomputing_if_needed(task, lambda: _train_task(task, run))


def _train_task(task: MethodTask, run: RunFolder) -> dict[str, Any]:
    # Check for mistakes before creating the folder, or taking it over from a live run in a bucket.
    start: Checkpoint | Tree = {}
    source = _continued(task.config)
    _check_profiled_steps(task)
    if run.has_checkpoint():
        check_same_data(run, task.summary)
    elif source:
        start = checkpoint_to_continue(task, source)
    else:
        start = task.first_variables()
    with run.lock() if is_primary() else contextlib.nullcontext():
        # Another run may have had the folder in the meantime.
        check_accepts(run, task.config)
        if is_resumed := run.has_checkpoint():
            check_same_data(run, task.summary)
            start = load_checkpoint(run)
        step = start.progress.step if isinstance(start, Checkpoint) else -1
        if from_primary(np.int32(step)) != step:
            raise UserError(f"The hosts see different checkpoints in {run}. Use shared storage.")
        if step >= 0:
            say(f"resuming from step {step}")
        if is_primary():
            run.begin(task.config, task.summary.to_dict())
            if source and not is_resumed:
                begin_from(source, cast(Checkpoint, start), run)
        reached = run_stages(task, run, start)
        if reached.progress.step < task.total_steps:
            results = _trial_results(task, run, reached)
        else:
            results = collect_results(task, reached.progress)
            if is_primary():
                run.finish(results)
                if task.config.train.report:
                    write_run_report(task, run)
    wait_for_hosts()  # the report may take longer than JAX's shutdown waits
    return results


def _continued(config: BaseConfig) -> RunFolder | None:
    return RunFolder(config.train.continue_from) if config.train.continue_from else None


def _check_profiled_steps(task: MethodTask) -> None:
    settings = task.config.train
    last = min(task.total_steps, settings.max_steps or task.total_steps)
    if settings.profile_steps and settings.profile_steps[0] > last:
        raise UserError(f"train.profile_steps must begin by the run's last step, {last}.")


def _trial_results(task: MethodTask, run: RunFolder, reached: Checkpoint) -> dict[str, Any]:
    """Evaluates a run at its step limit. Nothing is recorded, so resuming changes no result."""
    step = reached.progress.step
    say(f"stopped at step {step} of {task.total_steps}; without train.max_steps the run resumes")
    rows = [row for row in read_metrics(run) if "flops_per_second" in row] if is_primary() else []
    if rows:
        say(f"up to step {rows[-1]['step']}: {describe_speed(rows[-1])}")
    metrics = task.evaluate(reached.progress.stage, reached.state).figures
    where = {"checkpoint": f"step {step}", "steps": step, "finished": False}
    return {**metrics, **count_skipped(reached.progress), **task.describe(), **where}


@explaining_memory_errors()
def evaluate(
    path: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Evaluates a run's selected checkpoint again, whether or not the run has finished.

    With `out`, it also writes each image's part, prediction and embedding into that folder.
    """
    run = RunFolder(path)
    config = stored_config(run, overrides)
    run.check_standalone()
    changeable = keys_with(config, Role.EVALUATION)
    changed = changed_keys(stored_config(run), config)
    if fixed := [key for key in changed if key not in changeable]:
        used = [key for key in changeable if not is_idle(config.method, key)]
        raise UserError(
            f"{fixed[0]} is fixed by training. `evaluate` can change data.path, the keys that "
            f"read labels, {', '.join(used)}."
        )
    check_keys_are_read([config], changed)
    listing = _listing(config, run, out)
    checkpoint, task = load_checkpoint(run), create_task(config, stored_summary(run))
    check_same_data(run, task.summary)
    stage = next(reversed(checkpoint.progress.evaluations), checkpoint.progress.stage)
    metrics = _measure(task, stage, checkpoint.weights(), listing)
    return metrics | {"checkpoint": name_checkpoint(checkpoint.progress)}


@explaining_memory_errors()
def evaluate_weights(
    source: str, overrides: Iterable[str] = (), out: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Measures the weights in `model.init_from` under a preset or config file, without training."""
    if not (start := load_config(source, overrides := list(overrides)).model.init_from):
        raise UserError(
            f"{source} is a config, which has no weights. Add model.init_from=FILE, or give a run."
        )
    config = load_config(source, [*overrides, *UNTRAINED])
    check_keys_are_read([config], given_keys(source, overrides))
    listing, task = _listing(config, start, out), create_task(config)
    stage, key = next(iter(task.epochs)), jax.random.key(config.seed)
    state = first_state(task.stage(stage, {}), key, task.first_variables())
    return _measure(task, stage, state, listing) | {"checkpoint": start}


def _listing(config: Config, run: object, out: str | os.PathLike[str] | None) -> Listing | None:
    if out and (refusal := method_class(config.method).task.why_no_predictions(run)):
        raise UserError(refusal)
    return Listing(out) if out else None


def _measure(task: MethodTask, stage: str, weights: Tree, listing: Listing | None) -> Tree:
    evaluation = task.evaluate(stage, weights)
    if listing:
        outputs, summary = run_outputs(task, weights, evaluation), task.summary
        listing.write(parts_of(task.split), outputs, summary.class_names, summary.num_known)
    return {**evaluation.figures, **task.describe()}
