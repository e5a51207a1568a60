"""Prints a Markdown table of timings. Run it on an otherwise idle machine."""

import argparse
import os
import platform
import time
from collections.abc import Iterator, Mapping
from importlib import metadata

import numpy as np

from benchmarks.cases import CASES, Case
from benchmarks.harness import Timing, measure

_HEADER = """\
| Work | Side | Seconds | Ratio | First call | Peak GB | Differs by | Device |
|---|---|---|---|---|---|---|---|"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, help="how many times to time each implementation")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count CPU seconds, for a busy machine; use one core, since waiting threads spin",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"There is no case {unknown[0]!r}. The cases are: {', '.join(CASES)}.")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1.")

    print(f"Python {platform.python_version()}, JAX {metadata.version('jax')}, ", end="")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{cores} {platform.machine()} cores\n\n{_HEADER}")
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    for case in (CASES[name] for name in arguments.cases or CASES):
        for row in rows(case, measure(case.sides, arguments.rounds or case.rounds, clock)):
            print("| " + " | ".join(row) + " |", flush=True)


def rows(case: Case, timings: Mapping[str, Timing]) -> Iterator[list[str]]:
    """Yields a table row for each side, and exits if a peer's outputs differ from ours.

    A peer's ratio is our time divided by the peer's. If all sides are ours, a side's ratio is its
    time divided by the last side's.
    """
    ours, *_, last = *timings.values(), list(timings.values())[-1]
    has_peer = any(side.builder.startswith("peers.") for side in case.sides.values())
    for name, timing in timings.items():
        over, under = (ours, timing) if has_peer else (timing, last)
        differs = ""
        if case.tolerance and timing is not ours:
            error = np.abs(np.subtract(ours.outputs, timing.outputs)).max()
            error /= np.abs(timing.outputs).max()
            if not error <= case.tolerance:
                raise SystemExit(f"{case.title}: {name} differs from ours by {error:.1e}.")
            differs = f"{error:.0e}"
        yield [
            case.title if timing is ours else "",
            name,
            _quartiles(timing.seconds),
            "" if over is under else _quartiles(over.seconds / under.seconds),
            f"{timing.first:.1f}",
            f"{timing.peak / 1e9:.1f}" if timing.peak else "",
            differs,
            timing.device,
        ]


def _quartiles(values: np.ndarray) -> str:
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return f"{median:.2f} ({low:.2f}–{high:.2f})" if len(values) > 1 else f"{median:.2f}"


if __name__ == "__main__":
    main()
