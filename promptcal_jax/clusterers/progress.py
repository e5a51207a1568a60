"""Progress bars for the steps that take long on a large collection."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Sequence[T], what: str, *, is_slow: bool = False) -> Iterable[T]:
    """Iterates over `items`, with a bar that appears after two seconds, or at once if slow."""
    interval = 0.2 if sys.stderr.isatty() else 10  # a log file gets few redraws
    return tqdm(items, what, delay=0 if is_slow else 2, leave=False, mininterval=interval)
