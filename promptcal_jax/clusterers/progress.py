"""Lets an application watch the steps that take long on a large collection."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Watcher = Callable[[Sequence[Any], str, bool], Iterable[Any]]

_WATCHER: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Within this block, `watcher` gets the arguments of `progress`, and yields the items."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def progress(items: Sequence[T], what: str, *, is_slow: bool = False) -> Iterable[T]:
    """Iterates over `items`. `is_slow` says that even the first may take many seconds."""
    watcher = _WATCHER.get()
    return watcher(items, what, is_slow) if watcher else items
