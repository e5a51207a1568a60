"""Turns `model.remat` on when a run does not fit a device's memory without it."""

import gc
from collections.abc import Callable
from typing import TypeVar

import jax

from graphprompt.config import with_values
from graphprompt.methods.base.protocol import Method, MethodTask
from graphprompt.runtime.devices import is_out_of_memory, say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.hosts import all_hosts_arrive

Result = TypeVar("Result")

_WAIT_SECONDS = 300  # hosts finish compiling at different times before they all fail


def recomputing_if_needed(task: MethodTask, work: Callable[[], Result]) -> Result:
    """Calls `work`, and if a device runs out of memory, calls it again with `model.remat` on.

    `work` must resume from the last checkpoint. Rematerialisation changes no result.
    """
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error) or task.config.model.remat or not _switch_to_remat(task):
            raise
        # A host that failed alone cannot start again, since the others are still in the step.
        if not all_hosts_arrive(_WAIT_SECONDS):
            raise
    gc.collect()  # the failed attempt's arrays are still on the devices
    say(
        "The step does not fit the device's memory, so it goes on with model.remat=true. "
        "That keeps the result, and takes about a third longer."
    )
    return work()


def _switch_to_remat(task: MethodTask) -> bool:
    """Switches the task to `model.remat`, and returns whether that was possible.

    It is not if a user's model takes no `remat`, or if `remat` renames its parameters.
    """
    config = with_values(task.config, "model", remat=True)
    try:
        method = type(task.method)(config, task.summary)
        if _state_layout(method) != _state_layout(task.method):
            return False
    except UserError:
        return False
    task.method, task.config = method, config
    return True


def _state_layout(method: Method) -> object:
    stage = method.stage(next(iter(method.epochs)), {})
    return jax.tree.structure(jax.eval_shape(stage.init, jax.random.key(0), {})["params"])
