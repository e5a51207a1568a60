"""Joining the processes of a run on several hosts."""

import re

import jax

from graphprompt.runtime.errors import UserError

# How long the others wait for a silent process before they give up.
_HEARTBEAT_SECONDS = 60


def join_hosts(coordinator: str | None, count: int | None, index: int | None, detect: bool) -> None:
    """Starts `jax.distributed`, if any setting asks for it. Call it before any computation.

    Detection queries the cloud's metadata service, so it happens only on request.
    """
    given = [value is not None for value in (coordinator, count, index)]
    if not detect and not any(given):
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
