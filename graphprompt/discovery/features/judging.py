"""Judges a trained model against the frozen one, on labels that training never saw."""

import math
from typing import NamedTuple

import numpy as np

MIN_HELD_OUT = 4
_AMPLE_LABELS, _AMPLE_PER_CLASS = 100, 10


class Verdict(NamedTuple):
    """Whether to keep the trained model, and the reason in words."""

    keeps_trained: bool
    reason: str


def has_ample_labels(ids: np.ndarray) -> bool:
    """Whether there are enough labels, in all and per class, for training to usually help."""
    given = ids[ids >= 0]
    return len(given) >= max(_AMPLE_LABELS, _AMPLE_PER_CLASS * len(np.unique(given)))


def judge(frozen: np.ndarray, trained: np.ndarray, is_trusted: bool) -> Verdict:
    """Chooses a model, from masks of the held-out images that each one classified correctly.

    The default choice is the trained model if it `is_trusted`, and otherwise the frozen one. The
    held-out images are few and include no novel class, so they overturn that choice only by a
    difference of at least two standard deviations in a sign test.
    """
    gained, lost = int(np.sum(trained & ~frozen)), int(np.sum(frozen & ~trained))
    change = f"training fixed {gained:,} and broke {lost:,}"
    if gained != lost and abs(gained - lost) >= 2 * math.sqrt(gained + lost):
        return Verdict(gained > lost, f"{change}, a clear {'gain' if gained > lost else 'loss'}")
    bet = "usually gains with this many labels"
    if not is_trusted:
        bet = "can lose if labels are few or promptcal.rewind is 0"
    return Verdict(is_trusted, f"{change}, which may be chance; it {bet}")
