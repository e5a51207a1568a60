"""Prints where our side of a case spends its time on a CPU, by kind of operation."""

import argparse
import collections
import re
import tempfile
import time
from pathlib import Path

import jax

from benchmarks.cases import CASES
from benchmarks.harness import build
from graphprompt.runtime.allocator import keep_freed_memory

# their time is already counted in their contents
_CONTAINERS = ("while", "conditional", "call", "cond")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--each", action="store_true", help="list single operations")
    arguments = parser.parse_args()
    side = next(iter(CASES[arguments.case].sides.values()))
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        work = build(side, Path(folder))
        work()
        with jax.profiler.trace(folder):
            began = time.perf_counter()
            work()
            print(f"{time.perf_counter() - began:.3f} s with the profiler on")
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))

    seconds: dict[str, float] = collections.defaultdict(float)
    for operation, duration in _durations(profile).items():
        kind = re.sub(r"\.\d+|\.clone", "", operation)
        if kind not in _CONTAINERS:
            seconds[operation if arguments.each else kind] += duration
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:25]:
        print(f"{seconds[name]:8.3f} s  {seconds[name] / sum(seconds.values()):4.0%}  {name}")


def _durations(profile: jax.profiler.ProfileData) -> dict[str, float]:
    """Returns each operation's total seconds.

    An operation that hands its work to other threads returns at once, so it is timed up to its
    separate "end" event.
    """
    own: dict[str, float] = collections.defaultdict(float)
    starts, ends = collections.defaultdict(list), collections.defaultdict(list)
    for line in (line for plane in profile.planes for line in plane.lines):
        for event in line.events:
            if event.name.startswith("end: "):
                ends[event.name.removeprefix("end: ")].append(event.start_ns)
            elif "hlo_op" in dict(event.stats):
                own[event.name] += event.duration_ns
                starts[event.name].append(event.start_ns)
    for name in (name for name in own if len(ends[name]) == len(starts[name])):
        own[name] = max(own[name], sum(ends[name]) - sum(starts[name]))
    return {name: nanoseconds / 1e9 for name, nanoseconds in own.items()}


if __name__ == "__main__":
    main()
