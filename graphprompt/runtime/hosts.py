"""Joining the processes of a run on several hosts, or keeping a command to one host."""

import itertools
import os
import re

import jax
import numpy as np
from jax.experimental import multihost_utils

from graphprompt.runtime.errors import UserError
from graphprompt.runtime.installation import explaining_broken_libraries

# How long the others wait for a silent process before they give up.
_HEARTBEAT_SECONDS = 60
_BARRIER_SECONDS = 7 * 24 * 3600
_ONE_CHIP = {
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_VISIBLE_CHIPS": "0",
}
_barriers = itertools.count()


def join_hosts(coordinator: str | None, count: int | None, index: int | None, detect: bool) -> None:
    """Starts `jax.distributed`, if any setting asks for it. Call it before any computation.

    Detection queries the cloud's metadata service, so it happens only on request.
    """
    given = [value is not None for value in (coordinator, count, index)]
    if not detect and not any(given):
        _refuse_unjoined_pod()
        return
    if not detect and not all(given):
        raise UserError(
            "Give --coordinator, --num-processes and --process-id together, or --detect-cluster."
        )
    if coordinator is not None and not re.fullmatch(r"\S+:\d{1,5}", coordinator):
        raise UserError(
            f"--coordinator must be HOST:PORT, such as node0:1234, not {coordinator!r}."
        )
    if count is not None and index is not None and not 0 <= index < count:
        raise UserError(f"--process-id must be from 0 to --num-processes less 1, not {index}.")
    # JAX's preemption service would swallow SIGTERM whenever the training loop has no handler set.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method=None if detect else "deactivate",
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"Could not join the hosts: {error} "
            "Give --coordinator, --num-processes and --process-id."
        ) from None
    if detect and _is_one_slurm_task_a_node() and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        for vendor in ("cuda", "rocm"):  # JAX assumes a task for each GPU, and keeps only GPU 0
            jax.config.update(f"jax_{vendor}_visible_devices", "all")


def start_devices() -> int:
    """Starts JAX's devices and returns the number of hosts. A failing driver gets a clear error."""
    with explaining_broken_libraries("starting JAX's devices"):
        jax.devices()
    return jax.process_count()


def keep_to_one_tpu_chip() -> None:
    """Lets a command start on one worker of a pod, whose runtime would wait for the others.

    Call it before any computation. It does nothing if the user has already chosen the chips.
    """
    if os.environ.keys().isdisjoint(_ONE_CHIP):
        os.environ.update(_ONE_CHIP)


def wait_for_hosts() -> None:
    """Returns once every host has called it, which may take days.

    A collective or JAX's shutdown would give up after minutes. Heartbeats still find a dead host.
    """
    _barrier(f"graphprompt_{next(_barriers)}", _BARRIER_SECONDS)


def all_hosts_arrive(seconds: float) -> bool:
    """Whether every host calls this within `seconds`. It works even if a host's device is stuck."""
    try:
        _barrier(f"graphprompt_arrival_{next(_barriers)}", seconds)
    except (jax.errors.JaxRuntimeError, TimeoutError):
        return False
    return True


def _barrier(key: str, seconds: float) -> None:
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        multihost.get_barrier_sync_fn()(key=key, timeout_ms=int(1000 * seconds))


def from_every_host(message: bytes) -> list[bytes]:
    """Each host's message, in the hosts' order. It waits for all of them, however long."""
    if jax.process_count() == 1:
        return [message]
    wait_for_hosts()
    lengths = multihost_utils.process_allgather(np.int32(len(message)))
    # powers of two, to limit recompilation
    padded = message.ljust(1 << int(lengths.max()).bit_length())
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def from_first_host(message: bytes) -> bytes:
    """The first host's message, which may be long. It waits for all hosts, however long."""
    wait_for_hosts()
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    padded = message[:length].ljust(4 << (length // 4).bit_length())
    return multihost_utils.broadcast_one_to_all(np.frombuffer(padded, np.int32)).tobytes()[:length]


def _refuse_unjoined_pod() -> None:
    """Refuses a pod's host that was started without the flags for several hosts.

    The TPU runtime joins a pod's hosts by itself, but checkpoints need `jax.distributed`.
    """
    if jax.distributed.is_initialized():
        return
    is_listed = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if (is_listed and "TPU_PROCESS_BOUNDS" not in os.environ) or start_devices() > 1:
        raise UserError(
            "This machine is one host of a pod. Run the command on every host, with "
            "--detect-cluster."
        )


def _is_one_slurm_task_a_node() -> bool:
    tasks = os.environ.get("SLURM_NTASKS")
    return tasks is not None and tasks == os.environ.get("SLURM_STEP_NUM_NODES")
