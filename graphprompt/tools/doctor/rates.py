"""Checks that a config's loader keeps up with its training step."""

import contextlib
import math
import time

import jax
import numpy as np

from graphprompt.runtime.devices import explaining_memory_errors, from_primary, replicate, to_host
from graphprompt.tools.doctor.findings import Finding, together
from graphprompt.training.loop import task_step
from graphprompt.training.task import Batch, Stage, Task

_SECONDS = 10.0  # for each rate
_FEWEST_BATCHES, _MOST_STEPS = 16, 200


@explaining_memory_errors()
def check_stage(task: Task, name: str) -> Finding:
    """Times a stage's loader alone, and its step alone on one batch, from random weights."""
    stage, size = task.stage(name, {}), task.config.train.batch_size
    batch, loaded = together(lambda: _batches_a_second(task, name, stage))
    loss, stepped = _steps_a_second(task, stage, batch)
    if not math.isfinite(loss):
        return Finding("FAILED", f"the first step's loss is {loss}")
    rates = f"images a second: the loader {loaded * size:,.0f}, the step {stepped * size:,.0f}"
    if loaded < stepped:
        remedy = "Raise data.workers, give the hosts more cores, or try data.on_device=true."
        return Finding("slow", f"{rates}. {remedy}")
    return Finding("ok", rates)


def _batches_a_second(task: Task, name: str, stage: Stage) -> tuple[Batch, float]:
    """Returns a batch and the loader's rate. The first half is not timed, as it was prefetched."""
    earlier = list(task.epochs.values())[: list(task.epochs).index(name)]
    start, steps = sum(earlier) * task.steps_per_epoch, task.epochs[name] * task.steps_per_epoch
    # The whole stage is asked for, since the default number of workers depends on its length.
    batches = task.batches(start, start + max(steps, _FEWEST_BATCHES), stage.views)
    with contextlib.closing(batches):
        first, times = next(batches), []
        for _ in batches:
            times.append(time.perf_counter())
            if times[-1] - times[0] > _SECONDS and len(times) >= _FEWEST_BATCHES:
                break
    later = times[len(times) // 2 :]
    return first, (len(later) - 1) / (later[-1] - later[0])


def _steps_a_second(task: Task, stage: Stage, batch: Batch) -> tuple[float, float]:
    """The first step's loss, and the rate once the step is compiled."""
    step, control = task_step(task, stage), np.zeros((jax.local_device_count(), 4), np.uint32)
    state = replicate(to_host(jax.jit(stage.init)(jax.random.key(task.config.seed), {})))
    state, output, _ = step(state, batch, control)
    loss = float(output.scalars["loss"])

    def seconds(count: int) -> float:
        nonlocal state
        began = time.perf_counter()
        for _ in range(count):
            state = step(state, batch, control)[0]
        jax.block_until_ready(state)
        return time.perf_counter() - began

    count = int(from_primary(np.int32(min(math.ceil(_SECONDS / seconds(1)), _MOST_STEPS))))
    return loss, count / seconds(count)
