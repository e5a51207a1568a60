"""Lets code save its work in `finally` blocks when a scheduler sends SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from graphprompt.runtime.errors import Interrupted


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into `Interrupted`, so that `finally` blocks run as they do after Ctrl-C."""

    def stop(number: int, _: object) -> None:
        raise Interrupted("Stopped. The same command goes on from here.", number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, stop)
            stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield
