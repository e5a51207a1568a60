"""Scalars for TensorBoard. They repeat metrics.jsonl, so a failure here never stops a run."""

import contextlib
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping

from etils import epath

from graphprompt.runtime.files import copy_files


class Board:
    """Writes events to a local file, which `flush` copies into `folder`.

    tensorboardX's `SummaryWriter` writes from a thread, and blocks for ever once that has failed.
    TensorBoard drops the events of earlier files from `first_step` on.
    """

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        # These are slow to import, and commands that only read a run do not need them.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._folder, self._event, self._has_warned = folder, Event, False
        self._spool = tempfile.TemporaryDirectory()
        self._writer = EventsWriter(f"{self._spool.name}/events", f".{first_step}")
        start = SessionLog(status=SessionLog.START)
        self._writer.write_event(Event(wall_time=time.time(), step=first_step, session_log=start))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        with self._tolerated():
            self._writer.write_event(event)

    def flush(self) -> None:
        with self._tolerated():
            self._writer.flush()
            copy_files(epath.Path(self._spool.name), self._folder)

    def close(self) -> None:
        self.flush()
        with self._spool, self._tolerated():
            self._writer.close()

    @contextlib.contextmanager
    def _tolerated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each file system has error types of its own
            if not self._has_warned:
                warnings.warn(f"Could not write to {self._folder}: {error}", stacklevel=1)
            self._has_warned = True
