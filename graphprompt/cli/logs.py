"""Keeps the libraries' warnings and errors visible, and short enough to read."""

import logging
import sys


def shorten_library_logs() -> None:
    """Prints each of Orbax's errors as one line, since a failed save logs many tracebacks."""
    for library in ("absl", "asyncio"):
        logging.getLogger(library).addFilter(_without_traceback)
    sys.unraisablehook = _unless_abandoned_write


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if error is not None:
        message = record.getMessage().replace("\n", "; ")
        if str(error) not in message:
            message += f" ({type(error).__name__}: {error})"
        record.msg, record.args, record.exc_info = message, (), None
    return not _is_abandoned_write(error)


def _unless_abandoned_write(failure: "sys.UnraisableHookArgs") -> None:
    if not _is_abandoned_write(failure.exc_value):
        sys.__unraisablehook__(failure)


def _is_abandoned_write(error: BaseException | None) -> bool:
    """Whether a write failed only because Orbax closed its event loop after an earlier failure."""
    return str(error) == "Event loop is closed"
