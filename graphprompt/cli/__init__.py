"""The command line's entry point and exit statuses. Heavy imports wait until a command runs."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from graphprompt.cli.arguments import parsers
from graphprompt.runtime.errors import (
    InstallationError,
    Interrupted,
    TrainingError,
    UserError,
    is_disk_full,
    unknown,
)
from graphprompt.runtime.imports import trust
from graphprompt.runtime.installation import import_libraries

_EXPLAINED = (UserError, TrainingError, InstallationError, OSError)  # shown without a traceback


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status.

    The status is 0 for success, 2 for a user's mistake, 1 for a failure, and 128 plus the signal's
    number for an interruption.
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(list(sys.argv[1:] if argv is None else argv))
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    except _EXPLAINED as error:
        print(f"error: {error}", file=sys.stderr)
        if is_disk_full(error):
            print("Free some space, and run the same command again.", file=sys.stderr)
        status = 2 if isinstance(error, UserError) else 1
        if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
            # An orderly exit would wait for the other hosts, which may be waiting for this one.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        return status
    return 0


def _run(argv: list[str]) -> None:
    parser, commands = parsers()
    if not argv or argv[0].startswith("-"):
        parser.parse_args(argv)  # prints the help or the usage, and exits
    if argv[0] not in commands:
        raise unknown("command", argv[0], commands)
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])
    trust(getattr(arguments, "trust", ()))

    if argv[0] == "doctor":
        import_libraries()
    try:
        from graphprompt.cli import commands as actions

        getattr(actions, argv[0])(arguments)
    except _EXPLAINED:
        raise
    except Exception:
        import_libraries()  # raises a clearer error if a broken installation is the cause
        raise


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    from tqdm import tqdm

    tqdm.write(f"warning: {message}", file=sys.stderr)
