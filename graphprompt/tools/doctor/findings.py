"""What a check found, and how the findings of several hosts become one."""

import json
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

import jax

from graphprompt.runtime.hosts import from_every_host

Result = TypeVar("Result")

_SEVERITY = ("ok", "slow", "FAILED")


class Finding(NamedTuple):
    """A check's verdict, with the measurements or the error behind it."""

    verdict: Literal["ok", "slow", "FAILED"]
    details: str


class _FailedOnAHost(Exception):
    """Raised on all hosts, with the finding of the one that failed."""


def on_every_host(check: Callable[[], Finding]) -> Finding:
    """Runs a check, and returns the worst finding of any host. An error is a failure."""
    try:
        return _worst(check())
    except _FailedOnAHost as failure:
        return failure.args[0]
    except Exception as error:  # reporting any failure is the purpose of a check
        return _worst(_failure(error))


def together(work: Callable[[], Result]) -> Result:
    """Calls `work` on every host. If it fails on any host, the check ends on all of them.

    Otherwise the other hosts would wait for the failed one in the check's next collective.
    """
    try:
        result, own = work(), Finding("ok", "")
    except Exception as error:
        own = _failure(error)
    if (worst := _worst(own)).verdict == "FAILED":
        raise _FailedOnAHost(worst)
    return result


def _failure(error: Exception) -> Finding:
    return Finding("FAILED", f"{type(error).__name__}: {error}"[:500])


def _worst(own: Finding) -> Finding:
    found = [Finding(*json.loads(text)) for text in from_every_host(json.dumps(own).encode())]
    worst = max(found, key=lambda finding: _SEVERITY.index(finding.verdict))
    if worst.verdict == "ok" or found.count(worst) == jax.process_count():
        return worst
    return worst._replace(details=f"host {found.index(worst)}: {worst.details}")
