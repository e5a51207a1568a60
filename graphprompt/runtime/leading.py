"""Runs a command mostly on the first host, which shares its long parts with the other hosts.

The first host runs the command under `leading`, and each long part under `shared`. The others call
`assist`, which does the same parts at the same time.
"""

import contextlib
import dataclasses
import json
import signal
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from graphprompt.runtime.errors import Interrupted, TrainingError, UserError
from graphprompt.runtime.hosts import from_every_host, from_first_host

Job = dict[str, Any]


@dataclasses.dataclass
class _Assistants:
    are_waiting: bool = False


_assistants = _Assistants()


@contextlib.contextmanager
def leading() -> Iterator[None]:
    """Keeps the other hosts waiting for jobs. On leaving, they exit with this host's status."""
    _assistants.are_waiting, status = jax.process_count() > 1, 1
    try:
        yield
        status = 0
    except UserError:
        status = 2
        raise
    except (Interrupted, KeyboardInterrupt) as stop:
        status = 128 + getattr(stop, "signal_number", signal.SIGINT)
        raise
    finally:
        # false after a failure within a job, in which the other hosts may still be busy
        if _assistants.are_waiting:
            _assistants.are_waiting = False
            _exchange({"status": status})
            jax.distributed.shutdown()


@contextlib.contextmanager
def shared(describe: Callable[[], Job]) -> Iterator[bool]:
    """Makes any waiting hosts run the described job alongside this host. Yields whether any do."""
    if not _assistants.are_waiting:
        yield False
        return
    _exchange({"job": describe()})
    for host, problem in enumerate(from_every_host(b"")):
        if problem:
            raise UserError(f"On host {host}: {json.loads(problem)}")
    _assistants.are_waiting = False
    yield True
    _assistants.are_waiting = True


def assist(prepare: Callable[[Job], Callable[[], object]]) -> None:
    """Runs the first host's jobs until it ends.

    `prepare` checks a job, and returns a function that does the work.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # between jobs, the first host decides
    while "job" in (message := _exchange({})):
        try:
            work, problem = prepare(message["job"]), ""
        except (UserError, OSError) as error:
            problem = json.dumps(str(error))
        if not any(from_every_host(problem.encode())):
            work()
    jax.distributed.shutdown()
    if (status := message["status"]) > 128:
        raise Interrupted("Stopped.", status - 128)
    if status:
        raise (UserError if status == 2 else TrainingError)("Host 0 has stopped, and says why.")


def _exchange(message: dict[str, Any]) -> dict[str, Any]:
    """Returns the first host's message."""
    return json.loads(zlib.decompress(from_first_host(zlib.compress(json.dumps(message).encode()))))
