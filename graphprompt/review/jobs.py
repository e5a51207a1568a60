"""Background work that the review page starts and then polls: regrouping and sorting."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from graphprompt.discovery.project.undoing import Conflict
from graphprompt.runtime.errors import UserError


class Job:
    """Runs one function at a time in a thread. The page polls `status`."""

    def __init__(self, name: str) -> None:
        self._name, self._busy = name, threading.Lock()
        self.status: dict[str, Any] = {"running": False, "number": 0}

    def start(self, work: Callable[[], object]) -> None:
        """Starts `work`. What it returns is shown to the user, as text."""
        if not self._busy.acquire(blocking=False):
            raise Conflict(f"{self._name} is already under way. Wait for it to end.")
        self.status = {"running": True, "number": self.status["number"] + 1}
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def wait(self) -> None:
        """Blocks until the work has finished, so that stopping the server leaves none half done."""
        if self.status["running"]:
            print(f"{self._name} is under way, and will be finished first.", flush=True)
        with self._busy:
            pass

    def report(self, done: int, total: int) -> None:
        self.status = self.status | {"done": done, "total": total}

    def _run(self, work: Callable[[], object]) -> None:
        try:
            outcome = {"message": str(work())}
        except Exception as error:  # the page must learn of any failure, or it waits for ever
            if not isinstance(error, UserError | OSError):
                logging.getLogger(__name__).exception("%s failed", self._name)
            outcome = {"error": f"{self._name} failed. {error}"}
        self.status = {"running": False, "number": self.status["number"], **outcome}
        self._busy.release()
