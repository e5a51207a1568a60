"""How captured activations are named, and how patterns choose among them."""

import difflib
import itertools
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import numpy as np
from flax import struct
from jaxtyping import Array

Features = OrderedDict[str, Array]


class Call(struct.PyTreeNode):
    """One traced call. Each enclosing scan or vmap adds a leading axis to its activation."""

    activation: Array
    path: str = struct.field(pytree_node=False)
    ended: int = struct.field(pytree_node=False)
    # For each added axis, outermost first: the time at which its scan began, or None for a vmap.
    axes: tuple[int | None, ...] = struct.field(pytree_node=False)

    def steps(self) -> Iterator[tuple[tuple[int, ...], str, Array]]:
        """Yields (time, path, activation) for each step of the enclosing scans."""
        scans = [axis for axis, began in enumerate(self.axes) if began is not None]
        starts = [began for began in self.axes if began is not None]
        stacked = jax.numpy.moveaxis(self.activation, scans, range(len(scans)))
        for step in np.ndindex(stacked.shape[: len(scans)]):
            time = (*itertools.chain(*zip(starts, step, strict=True)), self.ended)
            yield time, self.path, stacked[step]


def first_array(output: Any) -> Array | None:
    """The activation in a module's output: the output itself, or its first array."""
    return next((x for x in jax.tree.leaves(output) if isinstance(x, jax.Array)), None)


def in_forward_order(calls: Iterable[Call]) -> Features:
    """Unstacks the steps of scans, and names the activations in the order they were computed."""
    steps = sorted((step for call in calls for step in call.steps()), key=lambda step: step[0])
    return name_calls([(path, activation) for _, path, activation in steps])


def name_calls(calls: Sequence[tuple[str, Array]]) -> Features:
    """Names each call by its path, adding ":0", ":1", ... where a path ran more than once."""
    totals = Counter(path for path, _ in calls)
    done: Counter[str] = Counter()
    features: Features = OrderedDict()
    for path, activation in calls:
        features[path if totals[path] == 1 else f"{path}:{done[path]}"] = activation
        done[path] += 1
    return features


def matches_path(pattern: str, name: str) -> bool:
    """Whether `pattern` matches this module's path, ignoring a call number such as ":1" on both."""
    return _glob(pattern.partition(":")[0].split("/"), name.partition(":")[0].split("/"))


def select(features: Features, patterns: Sequence[str], known: Iterable[str]) -> Features:
    """Keeps the matching features, in their own order. `known` is listed in the error message."""
    for pattern in patterns:
        if not any(_matches(pattern, name) for name in features):
            calls = [name for name in features if matches_path(pattern, name)]
            raise _no_match(pattern, calls or list(known))
    return OrderedDict(
        (name, activation)
        for name, activation in features.items()
        if any(_matches(pattern, name) for pattern in patterns)
    )


def _matches(pattern: str, name: str) -> bool:
    call = name.partition(":")[2] or "0"
    return matches_path(pattern, name) and fnmatchcase(call, pattern.partition(":")[2] or "*")


def _glob(pattern: list[str], path: list[str]) -> bool:
    """Matches a path as file globs do: "*" stays within one level, and "**" spans any number."""
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(_glob(pattern[1:], path[skip:]) for skip in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], pattern[0]) and _glob(pattern[1:], path[1:])


def _no_match(pattern: str, known: list[str]) -> ValueError:
    if not known:
        return ValueError(
            f"No tap matches {pattern!r}: the model calls no submodule that returns an array. "
            "Put the layers to capture in submodules."
        )
    close = difflib.get_close_matches(pattern, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(f"No tap matches {pattern!r}.{hint} Choose from: {', '.join(known)}.")
