"""Turns SIGTERM and Ctrl-C into a request that the loop can honour between steps."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Catches SIGINT and SIGTERM, so that a run can save before it stops.

    `signal_number` is 0 until a signal arrives. A second Ctrl-C stops at once, unsaved.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
