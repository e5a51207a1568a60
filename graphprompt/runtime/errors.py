"""Errors that the command line reports without a traceback."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy.

    It is a `ValueError`. The command line prints it without a traceback, and exits with status 2.
    """


class InstallationError(RuntimeError):
    """A library that cannot be imported or started."""


class TrainingError(RuntimeError):
    """A run cannot continue, for example after a non-finite loss or a storage failure.

    The last good checkpoint is kept. The command line prints the message, and exits with status 1.
    """


class Diverged(TrainingError):
    """A run's loss, gradients or weights are not finite. Every host raises it at the same step."""


class Interrupted(TrainingError):
    """A run that was asked to stop, and saved first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextlib.contextmanager
def as_user_error() -> Iterator[None]:
    """Turns a ValueError into a `UserError`.

    For calls into the method packages, which refuse bad arguments with a ValueError.
    """
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def check_format(version: int, newest: int, what: object) -> None:
    """Refuses stored data whose format version is newer than this release can read."""
    if version > newest:
        raise UserError(
            f"{what} has format version {version}, and this release reads up to version "
            f"{newest}. Upgrade graphprompt-jax to open it."
        )


def unknown(what: str, name: str, choices: Iterable[str]) -> UserError:
    """Returns an error for a name that is not among `choices`, suggesting the closest matches."""
    choices = sorted(choices)
    close = difflib.get_close_matches(name, choices, n=3, cutoff=0.6)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {what} {name!r}. {hint}")
