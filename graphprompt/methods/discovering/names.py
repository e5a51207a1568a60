"""Names for clusters."""

import itertools
from collections.abc import Container, Iterator, Mapping


def novel_names(taken: Container[str]) -> Iterator[str]:
    """novel_01 and so on, passing over names that are taken."""
    return (name for n in itertools.count(1) if (name := f"novel_{n:02d}") not in taken)


def cluster_names(known: Mapping[int, str], count: int) -> tuple[str, ...]:
    """The `known` clusters' names in their places, and novel names for the others."""
    novel = novel_names({*known.values()})
    return tuple(known[index] if index in known else next(novel) for index in range(count))
