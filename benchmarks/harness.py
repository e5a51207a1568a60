"""Times several implementations of the same work in turns, each framework in its own process."""

import contextlib
import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphprompt.runtime.allocator import keep_freed_memory

# One repetition of the work. It waits for its device, and returns a value on which all sides of a
# case must agree.
Work = Callable[[], Any]
Clock = Callable[[], float]

_WARM_UP = 2
_SETTLE = 0.05  # seconds for the other side's threads to stop spinning
# Threads that have slept start slowly, so work that takes fewer seconds than this runs once more
# before it is timed.
_LEAD_IN = 2.0
_built: dict[str, Work] = {}


class Side(NamedTuple):
    """One implementation of a case's work.

    `builder` is a "module:function" that returns the `Work`. It is called with a folder that all
    sides share, and with `options`. Sides are built in order, so a side can leave inputs in the
    folder for later sides.
    """

    builder: str
    options: Mapping[str, Any] = {}


class Timing(NamedTuple):
    """A side's measurements.

    `first` is the first call's time, which includes compiling. `peak` is the peak memory in bytes,
    which is known only for the first side in each process.
    """

    seconds: np.ndarray
    first: float
    peak: int | None
    outputs: list[Any]
    device: str = "cpu"


def measure(
    sides: Mapping[str, Side], rounds: int, clock: Clock = time.perf_counter
) -> dict[str, Timing]:
    """Times each side `rounds` times, in alternating order.

    All of our sides share a process, since only one process may hold a TPU. The peers share
    another, with the same allocator settings as `graphprompt train`.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pools: dict[bool, ProcessPoolExecutor] = {}
        homes, timings = {}, {}
        for name, side in sides.items():
            is_peer = side.builder.startswith("peers.")
            if is_first := is_peer not in pools:
                pool = ProcessPoolExecutor(
                    1, multiprocessing.get_context("spawn"), keep_freed_memory
                )
                pools[is_peer] = stack.enter_context(pool)
            homes[name] = pools[is_peer]
            warming = homes[name].submit(_warm_up, name, side, folder, clock)
            times, peak, outputs, device = warming.result()
            seconds = np.full(rounds, times[-1])
            timings[name] = Timing(seconds, times[0], peak if is_first else None, outputs, device)
        for turn in range(rounds):
            for name in list(sides)[:: -1 if turn % 2 else 1]:
                time.sleep(_SETTLE)
                if timings[name].seconds[max(turn - 1, 0)] < _LEAD_IN:
                    homes[name].submit(_time, name, clock).result()
                timings[name].seconds[turn] = homes[name].submit(_time, name, clock).result()[0]
        return timings


def peak_bytes() -> int:
    """The accelerator's peak memory if this process uses one, and otherwise the process's."""
    if (jax := sys.modules.get("jax")) and (stats := jax.local_devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"]
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return host_peak_bytes()


def host_peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def build(side: Side, folder: Path) -> Work:
    module, _, function = side.builder.partition(":")
    builder = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    work: Work = builder(folder, **side.options)
    return work


def _device() -> str:
    if jax := sys.modules.get("jax"):
        return str(jax.local_devices()[0].device_kind)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    return "cpu"


def _warm_up(
    name: str, side: Side, folder: Path, clock: Clock
) -> tuple[list[float], int, list[Any], str]:
    _built[name] = build(side, folder)
    seconds, outputs = zip(*(_time(name, clock) for _ in range(_WARM_UP)), strict=True)
    return list(seconds), peak_bytes(), list(outputs), _device()


def _time(name: str, clock: Clock) -> tuple[float, Any]:
    began = clock()
    output = _built[name]()
    return clock() - began, output
