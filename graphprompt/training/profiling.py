"""A profiler trace of chosen steps."""

import contextlib
import tempfile
from typing import Any

import jax
from etils import epath

from graphprompt.runtime.devices import is_primary, say
from graphprompt.runtime.files import copy_files


class Profiler:
    """Traces the steps `first` to `last` on the primary host, into TensorBoard's `folder`."""

    def __init__(self, steps: tuple[int, ...] | None, folder: epath.Path) -> None:
        self._steps = range(steps[0], steps[1] + 1) if steps and is_primary() else range(0)
        self._folder = folder
        self._trace: contextlib.ExitStack | None = None

    def before(self, step: int, state: Any) -> None:
        """Call it before `step`, counted from 1, with the state that the step will take."""
        if step not in self._steps or self._trace:
            return
        jax.block_until_ready(state)
        self._trace = trace = contextlib.ExitStack()
        scratch = trace.enter_context(tempfile.TemporaryDirectory())
        trace.callback(self._keep, epath.Path(scratch))
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # the loader's calls would swamp the trace, and slow it
        trace.enter_context(jax.profiler.trace(scratch, profiler_options=options))

    def after(self, step: int, state: Any) -> None:
        """Call it after `step`, with the state that it gave."""
        if self._trace and step == self._steps[-1]:
            jax.block_until_ready(state)
            self.close()

    def close(self) -> None:
        if self._trace:
            self._trace.close()
        self._trace = None

    def _keep(self, scratch: epath.Path) -> None:
        copy_files(scratch, self._folder)
        say(f"wrote a trace to {self._folder}")
