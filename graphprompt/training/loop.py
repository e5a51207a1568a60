"""The one training loop. It runs a task's stages under `jax.pmap`, on one device or a pod."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from graphprompt.data.on_device import DeviceImages, Held
from graphprompt.data.unreadable import check_most_readable
from graphprompt.runtime.devices import (
    AXIS,
    at_precision,
    from_primary,
    highest_of_hosts,
    is_primary,
    per_device,
    progress_bar,
    replicate,
    say,
    to_host,
    warn,
)
from graphprompt.runtime.errors import Diverged, Interrupted
from graphprompt.runtime.flops import count_flops, peak_flops
from graphprompt.runtime.hosts import from_every_host
from graphprompt.training.checkpoints import Checkpoint, CheckpointWriter, Progress, fit_into
from graphprompt.training.first_state import first_state
from graphprompt.training.interrupts import StopRequest
from graphprompt.training.metrics import MetricsWriter
from graphprompt.training.profiling import Profiler
from graphprompt.training.results import headline
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import Batch, Stage, StepOutput, Task, Tree, variables_of

# Outputs are read this many steps late, so that the devices always have work queued.
_LAG = 2


def mapped_step(
    stage: Stage,
    devices: Sequence[Any] | None = None,
    precision: str = "auto",
    held: DeviceImages | None = None,
) -> Callable[..., Any]:
    """A stage's step over all devices: `(state, batch, control) -> (state, output, requests)`.

    Each device's `control` is uint32 [seed, step, save, signal]. `save` and `signal` are a host's
    requests to save and to stop. The step returns their maximum over all hosts as `requests`, so
    that all hosts act at the same step.

    The output's scalars gain "flops", the step's operations on all devices. If the devices hold the
    images, the step takes `held.held` as a fourth argument, and renders the batch's images from its
    "choices".
    """
    # `jit` caches the trace whose FLOPs are counted, so the step is traced only once.
    train = jax.jit(at_precision(precision, lambda *arguments: stage.step(*arguments)))
    platform = devices[0].platform if devices else jax.default_backend()

    def step(state: Tree, batch: Batch, control: Array, *pixels: Held) -> tuple[Any, ...]:
        if held:
            batch = dict(batch)
            batch["images"] = held.render(pixels[0], batch["indices"], batch.pop("choices"))
        key = jax.random.fold_in(jax.random.key(control[0]), control[1])
        flops = count_flops(train.trace(state, batch, key).jaxpr.jaxpr, platform)
        state, output = train(state, batch, key)
        scalars = output.scalars | {"flops": np.float32(flops * jax.lax.axis_size(AXIS))}
        return state, output._replace(scalars=scalars), jax.lax.pmax(control[2:], AXIS)

    in_axes = (None, 0, 0, None) if held else (None, 0, 0)
    return jax.pmap(step, AXIS, in_axes=in_axes, out_axes=None, donate_argnums=0, devices=devices)


def task_step(task: Task, stage: Stage) -> Callable[[Tree, Batch, np.ndarray], Any]:
    """Builds `mapped_step` for a task. The result takes this host's part of a batch."""
    step = task.compile(mapped_step(stage, None, task.config.train.precision, task.held))
    pixels = [replicate(task.held.held)] if task.held else []
    return lambda state, batch, control: step(state, per_device(batch), control, *pixels)


def run_stages(task: Task, run: RunFolder, start: Checkpoint | Tree) -> Checkpoint:
    """Trains to the end or to `train.max_steps`, from a checkpoint or from first variables."""
    resumed = start if isinstance(start, Checkpoint) else None
    with contextlib.ExitStack() as resources:
        loop = _Loop(task, run, resumed, resources)
        first = 0
        for name, epochs in task.epochs.items():
            steps = range(first, first + epochs * task.steps_per_epoch)
            if not (name in loop.progress.evaluations and loop.progress.step >= steps.stop):
                if steps and loop.progress.step >= loop.last_step:
                    break
                loop.run_stage(name, steps, {} if isinstance(start, Checkpoint) else start)
                # No step is left to pass on a late signal, so exchange it here. The stage is saved.
                loop.stop_if(highest_of_hosts(loop.stop_request.signal_number))
            if loop.progress.step < steps.stop:
                break
            first = steps.stop
    return Checkpoint(loop.progress, to_host(loop.state), loop.selected)


class _Loop:
    def __init__(
        self, task: Task, run: RunFolder, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> None:
        self.task, self.run, self.settings = task, run, task.config.train
        self.progress, self.state, self.selected = resumed or Checkpoint(Progress(), {}, {})
        self.stop_request = stack.enter_context(StopRequest())
        self.saved_step = resumed.progress.step if resumed else None
        self.metrics = self.checkpoints = None
        if is_primary():
            self.metrics = MetricsWriter(run, self.saved_step)
            stack.callback(self.metrics.close)
            self.checkpoints = CheckpointWriter(run, self.saved_step)
            stack.callback(self.checkpoints.close)
        self.profiler = Profiler(self.settings.profile_steps, run.tensorboard)
        stack.callback(self.profiler.close)
        self.last_step = self.settings.max_steps or task.total_steps
        self.pending: collections.deque[tuple[StepOutput, Array]] = collections.deque()
        self.requests = np.zeros(2, np.uint32)
        self.saved_at, self.waited = time.monotonic(), 0.0

    def run_stage(self, name: str, steps: range, first_variables: Tree) -> None:
        stage = self.task.stage(name, self.selected)
        self._enter(name, stage, first_variables)
        self.steps = steps
        if not steps:
            self._evaluate()
            self._save()
            return

        step = task_step(self.task, stage)
        remaining = range(self.progress.step, min(steps.stop, self.last_step))
        done = remaining.start - steps.start
        self.bar = progress_bar(desc=name, total=len(steps), initial=done, unit="step")
        batches = self.task.batches(remaining.start, remaining.stop, stage.views)
        self._restart_clock()
        with self.bar, contextlib.closing(batches):
            for index in remaining:
                if index % self.task.steps_per_epoch == 0:
                    self._begin_epoch(name, index)
                self.profiler.before(index + 1, self.state)
                asked = time.perf_counter()
                batch = next(batches)
                self.waited += time.perf_counter() - asked
                self.state, *outputs = step(self.state, batch, self._control(index))
                self.pending.append(tuple(outputs))
                self.profiler.after(index + 1, self.state)
                self._after_step(index + 1)

    def stop_if(self, signal_number: int) -> None:
        if signal_number:
            message = (
                f"Stopped and saved at step {self.saved_step}. The same command resumes the run."
            )
            raise Interrupted(message, signal_number)

    def _enter(self, name: str, stage: Stage, first_variables: Tree) -> None:
        """Restores the stage's state from the checkpoint, or initialises it."""
        key = jax.random.key(self.task.config.seed)
        if self.progress.stage == name:
            self.state = replicate(fit_into(jax.eval_shape(stage.init, key, {}), self.state))
            return
        is_first, given = not self.progress.stage, first_variables
        if not is_first:
            before = Checkpoint(self.progress, to_host(self.state), self.selected)
            given = variables_of(before.weights())
        state = first_state(stage, key, given, must_fit=is_first)
        self.state, self.progress.stage = replicate(state), name
        if is_first and (baseline := self.task.baseline(state)):
            self.progress.baseline = baseline
            say(f"frozen backbone: {headline(baseline)}")

    def _begin_epoch(self, name: str, index: int) -> None:
        if changes := self.task.before_epoch(name, index, self.state):
            self.state = self.state | replicate(changes)

    def _control(self, index: int) -> np.ndarray:
        overdue = time.monotonic() - self.saved_at > 60 * self.settings.checkpoint_minutes
        row = [self.task.config.seed, index, overdue, self.stop_request.signal_number]
        return np.tile(np.array(row, np.uint32), (jax.local_device_count(), 1))

    def _after_step(self, step: int) -> None:
        epoch, within = divmod(step - self.steps.start, self.task.steps_per_epoch)

        def due(every: int) -> bool:
            return step == self.steps.stop or (within == 0 and epoch % every == 0)

        self._read_outputs(leave=_LAG)
        if due(self.settings.eval_every):
            self._read_outputs(leave=0)
            self._evaluate()
        if due(self.settings.checkpoint_every) or self.requests.any() or step == self.last_step:
            self._read_outputs(leave=0)
            self._save()
            signal_number, self.requests = int(self.requests[1]), np.zeros(2, np.uint32)
            self.stop_if(signal_number)

    def _read_outputs(self, leave: int) -> None:
        while len(self.pending) > leave:
            output, requests = self.pending.popleft()
            scalars, requests = jax.device_get((output.scalars, requests))
            self.requests = np.maximum(self.requests, requests)
            self._record({name: float(value) for name, value in scalars.items()}, output.details)

    def _record(self, scalars: dict[str, float], details: Any) -> None:
        progress, per_epoch = self.progress, self.task.steps_per_epoch
        progress.step += 1
        self.flops += scalars.pop("flops")
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(scalars[name]):
                raise self._diverged(f"The {name.replace('_', ' ')} is {scalars[name]}")
        for name, value in scalars.items():
            total, count = progress.window.get(name, (0.0, 0))
            progress.window[name] = [total + value, count + 1]
        progress.epoch_loss_sum += scalars["loss"]
        if progress.step % per_epoch == 0:
            progress.final_loss, progress.epoch_loss_sum = progress.epoch_loss_sum / per_epoch, 0.0
        self.bar.set_postfix_str(f"loss {scalars['loss']:.3f}", refresh=False)
        self.bar.update()

        if progress.step % self.settings.log_every == 0 or progress.step == self.steps.stop:
            row = {name: total / count for name, (total, count) in progress.window.items()}
            self._log("train", row | self._speed() | self.task.inspect(jax.device_get(details)))
            progress.window = {}
            self._restart_clock()

    def _speed(self) -> dict[str, float]:
        """Rates on all devices since the last logged row."""
        elapsed = time.perf_counter() - self.clock
        images = (self.progress.step - self.clock_step) * self.settings.batch_size
        speed = {
            "images_per_second": images / elapsed,
            "data_wait": self.waited / elapsed,
            "flops_per_second": self.flops / elapsed,
        }
        if peak := peak_flops(jax.devices()[0].device_kind):
            speed["utilisation"] = speed["flops_per_second"] / (peak * jax.device_count())
        return speed

    def _evaluate(self) -> None:
        name, state, began = self.progress.stage, self._host_state(), time.perf_counter()
        metrics, score, fitted, _ = self.task.evaluate(name, state)
        self._log("evaluation", metrics)
        epoch = (self.progress.step - self.steps.start) // self.task.steps_per_epoch
        say(f"{name}, epoch {epoch}: {headline(metrics)}")

        score = None if score is None else float(from_primary(np.float32(score)))
        latest = {"epoch": epoch, "score": score, "figures": metrics}
        record = self.progress.evaluations.setdefault(name, {"selected": latest})
        record["last"] = latest
        if score is None or score >= record["selected"]["score"]:
            record["selected"] = latest
            weights = {key: state[key] for key in ("params", "buffers") if key in state}
            self.selected[name] = weights | {"fitted": dict(fitted)}
        if self.progress.step == self.steps.stop:
            for warning in self.task.review(metrics, self.progress.baseline):
                warn(warning)
        if self.steps:
            self.clock += time.perf_counter() - began

    def _save(self) -> None:
        state = self._host_state()
        self._note_skipped()
        if self.metrics and self.checkpoints:
            self.run.check_owner()
            self.metrics.flush()
            self.checkpoints.save(Checkpoint(self.progress, state, self.selected))
        self.saved_step, self.saved_at = self.progress.step, time.monotonic()

    def _note_skipped(self) -> None:
        """Adds the training images that any host could not read to the run's progress."""
        own = np.array(list(self.task.skipped), np.int32)
        if highest_of_hosts(len(own)):
            rows = np.unique(np.frombuffer(b"".join(from_every_host(own.tobytes())), np.int32))
            check_most_readable(len(rows), self.task.summary.train_size)
            self.progress.skipped = sorted({*self.progress.skipped, *rows.tolist()})

    def _host_state(self) -> Tree:
        state = to_host(self.state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged("The weights are not finite")
        return state

    def _diverged(self, what: str) -> Diverged:
        kept = "No checkpoint had been saved"
        if self.saved_step is not None:
            kept = f"The checkpoint of step {self.saved_step} is kept in {self.run}"
        return Diverged(
            f"{what} at step {self.progress.step}, so training has stopped. {kept}. "
            "Lower optimizer.learning_rate or set optimizer.clip_norm, and train a new run."
        )

    def _log(self, kind: str, values: dict[str, Any]) -> None:
        if self.metrics:
            step = self.progress.step
            epoch = round((step - self.steps.start) / self.task.steps_per_epoch, 4)
            self.metrics.write(kind, self.progress.stage, step, epoch, values)

    def _restart_clock(self) -> None:
        self.clock, self.clock_step = time.perf_counter(), self.progress.step
        self.waited = self.flops = 0.0
