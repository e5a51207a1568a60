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
    """Whether there are as many labels as training needs to be the better bet."""
    given = ids[ids >= 0]
    return len(given) >= max(_AMPLE_LABELS, _AMPLE_PER_CLASS * len(np.unique(given)))


def judge(frozen: np.ndarray, trained: np.ndarray, is_trusted: bool) -> Verdict:
    """Compares which held-out images each model placed rightly.

    They are few, and show nothing of the novel classes. So they can only overturn the better bet:
    the trained model if it `is_trusted`, and else the frozen one.
    """
    gained, lost = int(np.sum(trained & ~frozen)), int(np.sum(frozen & ~trained))
    change, chance = f"training put {gained:,} right and {lost:,} wrong", math.sqrt(gained + lost)
    if is_trusted:
        if lost - gained > chance:
            return Verdict(False, f"{change}, a clear loss")
        return Verdict(
            True, f"{change}, and with this many labels it is kept unless it clearly loses"
        )
    if gained > lost and gained - lost >= 2 * chance:
        return Verdict(True, f"{change}, a clear gain")
    return Verdict(False, f"{change}, which is no clear gain")
