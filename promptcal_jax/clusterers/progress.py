"""Lets an application show progress bars for the clusterers' slow loops."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Watcher = Callable[[Sequence[Any], str, bool], Iterable[Any]]

_WATCHER: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Sends every call of `progress` within this block to `watcher`.

    The watcher is called as `watcher(items, what, is_slow)`, and must yield the items.
    """
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def progress(items: Sequence[T], what: str, *, is_slow: bool = False) -> Iterable[T]:
    """Iterates over `items`, and reports the loop to the current watcher as `what`.

    `is_slow` means that even the first item may take many seconds, so a bar should appear at once.
    """
    watcher = _WATCHER.get()
    return watcher(items, what, is_slow) if watcher else items
