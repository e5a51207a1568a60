"""The collectives in a program's HLO text. The compiler's own analysis does not list them."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from graphprompt.tools.planning.record import Collectives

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


def count_collectives(hlo: str) -> dict[str, Collectives]:
    """Counts the collectives of each kind in a step's HLO text.

    The body of a fixed-length loop counts once per iteration. Every branch of a conditional counts.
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
            iterations = _iterations(computations[condition[1]]) if condition else 1
            for callee in _NAME.findall(" ".join(map("".join, _CALLEES.findall(rest)))):
                yield from walk(callee, times * iterations)

    totals: dict[str, Collectives] = {}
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


def _iterations(condition: list[_Instruction]) -> int:
    """The number of iterations of a loop, read from its condition.

    JAX's scans count up from 0 to a constant. Any other loop is assumed to run once.
    """
    last = condition[-1]
    if last.operation == "compare" and "direction=LT" in last.rest:
        bound = _NAME.findall(last.rest.partition(")")[0])[-1]
        for name, shape, operation, rest in condition:
            if (name, operation) == (bound, "constant") and shape.startswith(("s32", "s64")):
                return int(rest.partition(")")[0])
    return 1
