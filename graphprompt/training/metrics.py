"""A run's curves, in metrics.jsonl and for TensorBoard."""

import contextlib
import json
import os
import time
from collections.abc import Mapping
from typing import Any

from graphprompt.runtime.files import is_local, with_retries, write_whole
from graphprompt.training.board import Board
from graphprompt.training.run_folder import RunFolder

_FILE = "metrics.jsonl"
_BOARD_SECONDS = 60


def read_metrics(run: RunFolder) -> list[dict[str, Any]]:
    """Reads the complete rows of metrics.jsonl.

    Each has a `kind` ("train" or "evaluation"), a `stage`, a `step` and an `epoch`.
    """
    file, rows = run.path / _FILE, []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with contextlib.suppress(ValueError):  # a killed run may leave half a row
            rows.append(json.loads(line))
    return rows


def copy_metrics(source: RunFolder, target: RunFolder) -> None:
    rows = read_metrics(source)
    write_whole(target.path / _FILE, "".join(json.dumps(row) + "\n" for row in rows))


class MetricsWriter:
    """Appends rows to metrics.jsonl and to TensorBoard.

    It first drops the rows after `resumed_step`, since the run is about to repeat those steps.
    """

    def __init__(self, run: RunFolder, resumed_step: int | None) -> None:
        last = -1 if resumed_step is None else resumed_step
        self._file = run.path / _FILE
        self._lines = [json.dumps(row) + "\n" for row in read_metrics(run) if row["step"] <= last]
        write_whole(self._file, "".join(self._lines))
        self._board = Board(run.tensorboard, last + 1)
        self._shown_at = time.monotonic()

    def write(
        self, kind: str, stage: str, step: int, epoch: float, values: Mapping[str, Any]
    ) -> None:
        row = {"kind": kind, "stage": stage, "step": step, "epoch": epoch, **values}
        self._lines.append(json.dumps(row) + "\n")
        if is_local(self._file):
            with self._file.open("a") as file:
                file.write(self._lines[-1])
        scalars = {f"{kind}/{name}": x for name, x in values.items() if isinstance(x, int | float)}
        self._board.write(step, scalars)
        if time.monotonic() - self._shown_at > _BOARD_SECONDS:
            self._board.flush()
            self._shown_at = time.monotonic()

    def flush(self) -> None:
        """Writes the rows so far to durable storage. It is called before each checkpoint."""
        if is_local(self._file):
            with open(self._file, "ab") as file:
                os.fsync(file.fileno())
        else:  # buckets cannot append
            text = "".join(self._lines)
            with_retries(lambda: write_whole(self._file, text), f"write {self._file}")

    def close(self) -> None:
        self._board.close()
