"""Images that were listed but cannot be decoded. They are left out, as long as most can be."""

import numpy as np

from graphprompt.data.examples import Examples, Loader, load, loaders
from graphprompt.data.images import UnreadableImage
from graphprompt.data.prefetching import Count, fitted_threads, prefetched
from graphprompt.runtime.errors import TrainingError

REMEDY = "Check that the data is still in place, then run the same command again."
_AT_ONCE = 64


def check_most_readable(unreadable: int, total: int, cause: str = "") -> None:
    """Stops if more than half of the images are unreadable. `cause` is the error of one of them."""
    if 2 * unreadable > total:
        problem = f"{unreadable:,} of {total:,} images are unreadable, too many to leave out."
        raise TrainingError(" ".join(filter(None, (problem, cause, REMEDY))))


def readable_mask(examples: Examples, threads: Count = "auto") -> np.ndarray:
    """Decodes every image, at its smallest scale, and marks those for which that works."""
    rows = range(len(examples))

    def marks(first: int) -> list[bool]:
        return [_is_readable(x) for x in loaders(examples.images, rows[first : first + _AT_ONCE])]

    parts = prefetched(marks, rows[::_AT_ONCE], fitted_threads(threads, 1))
    return np.array([mark for part in parts for mark in part], bool)


def left_out(examples: Examples, readable: np.ndarray) -> list[tuple[str, str]]:
    """The name and the reason of each image that `readable` lacks. Stops if that is most."""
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
