"""Handles images that were listed but cannot be decoded. Up to half of them may be left out."""

import numpy as np

from graphprompt.data.examples import Examples, Loader, load, loaders
from graphprompt.data.images import UnreadableImage
from graphprompt.data.prefetching import Count, fitted_threads, prefetched
from graphprompt.runtime.errors import TrainingError

REMEDY = "Check that the data is still in place, then run the same command again."
_AT_ONCE = 64


def check_most_readable(unreadable: int, total: int, cause: str = "") -> None:
    """Stops if more than half of the images are unreadable. `cause` is one such image's error."""
    if 2 * unreadable > total:
        problem = f"{unreadable:,} of {total:,} images are unreadable, too many to leave out."
        raise TrainingError(" ".join(filter(None, (problem, cause, REMEDY))))


def readable_mask(examples: Examples, threads: Count = "auto") -> np.ndarray:
    """Returns a mask of the images that can be decoded. Each is tried at its smallest scale."""
    rows = range(len(examples))

    def marks(first: int) -> list[bool]:
        return [_is_readable(x) for x in loaders(examples.images, rows[first : first + _AT_ONCE])]

    parts = prefetched(marks, rows[::_AT_ONCE], fitted_threads(threads, 1))
    return np.array([mark for part in parts for mark in part], bool)


def left_out(examples: Examples, readable: np.ndarray) -> list[tuple[str, str]]:
    """Returns the name and reason of each unreadable image. Stops if more than half are."""
    rows = np.flatnonzero(~readable).tolist()
    if rows:
        first = UnreadableImage(examples.names[rows[0]], _reason(examples, rows[0]))
        check_most_readable(len(rows), len(examples), str(first))
    return [(examples.names[row], _reason(examples, row)) for row in rows]


def _is_readable(loader: Loader) -> bool:
    try:
        loader(1)
    except UnreadableImage:
        return False
    return True


def _reason(examples: Examples, row: int) -> str:
    try:
        load(examples.images, row, 1)
    except UnreadableImage as error:
        return error.reason
    return "it was unreadable earlier in this run, or on another host"
