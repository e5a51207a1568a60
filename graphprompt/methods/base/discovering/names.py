"""Names for clusters."""

import itertools
from collections.abc import Container, Iterator, Mapping


def novel_names(taken: Container[str]) -> Iterator[str]:
    """Yields novel_01, novel_02 and so on, skipping the names in `taken`."""
    return (name for n in itertools.count(1) if (name := f"novel_{n:02d}") not in taken)


def cluster_names(known: Mapping[int, str], count: int) -> tuple[str, ...]:
    """Names `count` clusters: those in `known` by their class, and the rest as novel."""
    novel = novel_names({*known.values()})
    return tuple(known[index] if index in known else next(novel) for index in range(count))
