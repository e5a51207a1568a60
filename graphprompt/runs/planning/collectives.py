"""The collectives in a program's HLO text. The compiler's own analysis does not list them."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_KINDS = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")

_HEADER = re.compile(r"(ENTRY )?%?([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_CALLEES = re.compile(
    r"\b(?:to_apply|calls|body|\w+_computation)=([%\w.-]+)|\bbranch_computations=\{(.*?)\}"
)
_NAME = re.compile(r"[\w.-]+")


class _Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    rest: str


def count_collectives(hlo: str) -> dict[str, dict[str, int]]:
    """Counts a compiled step's collectives.

    For each kind: the `calls` in one run, their results' `bytes` on a device, and the `largest`.

    A loop of fixed length counts once for each turn. Every branch of a condition counts.
    """
    computations: dict[str, list[_Instruction]] = {}
    entry = ""
    for line in hlo.splitlines():
        if header := _HEADER.match(line):
            current = computations[header[2]] = []
            entry = header[2] if header[1] else entry
        elif instruction := _INSTRUCTION.match(line):
            current.append(_Instruction(*instruction.groups()))

    def walk(name: str, times: int) -> Iterator[tuple[str, int, int]]:
        for _, shape, operation, rest in computations[name]:
            if operation in _KINDS:
                yield operation, _size(shape), times
            condition = re.search(r"\bcondition=%?([\w.-]+)", rest)
            turns = _turns(computations[condition[1]]) if condition else 1
            for callee in _NAME.findall(" ".join(map("".join, _CALLEES.findall(rest)))):
                yield from walk(callee, times * turns)

    totals: dict[str, dict[str, int]] = {}
    for kind, size, times in walk(entry, 1):
        total = totals.setdefault(kind, {"calls": 0, "bytes": 0, "largest": 0})
        total["calls"] += times
        total["bytes"] += times * size
        total["largest"] = max(total["largest"], size)
    return totals


def _size(shape: str) -> int:
    """Bytes in an array or a tuple of them."""
    return sum(
        math.prod(int(side) for side in sides.split(",") if side) * int(bits or 8) // 8
        for bits, sides in _ARRAY.findall(shape)
    )


def _turns(condition: list[_Instruction]) -> int:
    """How often a loop runs.

    JAX's scans count up from 0 to a constant. Any other loop is taken to run once.
    """
    last = condition[-1]
    if last.operation == "compare" and "direction=LT" in last.rest:
        bound = _NAME.findall(last.rest.partition(")")[0])[-1]
        for name, shape, operation, rest in condition:
            if (name, operation) == (bound, "constant") and shape.startswith(("s32", "s64")):
                return int(rest.partition(")")[0])
    return 1
