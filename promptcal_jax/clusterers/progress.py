"""Progress bars for the steps that take long on a large collection."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Sequence[T], what: str) -> Iterable[T]:
    """Iterates over `items`, with a bar that appears after two seconds. A log gets few redraws."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, what, delay=2, leave=False, mininterval=interval)
