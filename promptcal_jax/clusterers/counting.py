"""The number of classes, from how well the graph's division at each count fits the points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers.progress import progress

_COUNTS_AN_OCTAVE = 3
_CLASS_LINK = 0.045  # the share of a class's edges that typically lead to the nearest other class
_PRIOR_WEIGHT, _PRIOR_WIDTH = 15, 6  # of a heavy-tailed prior on the logarithm of the count
_HOPELESS = 15  # log-odds below the best
_SHARP = 2  # a peak is sharp if all counts together have less than this multiple of its odds
_RANGE_TEMPERATURE = 2  # widens the range until it holds most true counts of real collections


class Trial(NamedTuple):
    """A division's log-odds, and the share of edges that join each cluster to its nearest."""

    log_odds: float
    link: float


class CountEstimate(NamedTuple):
    """The estimate with the plausibility of each count tried, and the range of likely counts."""

    curve: ClassCountCurve
    likely: tuple[int, int]


def estimate_count(attempt: Callable[[int], Trial], least: int, most: int) -> CountEstimate:
    """Tries counts from `least` to `most` on a geometric grid, and more finely around a sharp peak.

    The top of a broad peak is noise, so the estimate is the interquartile mean of the counts,
    weighted by their odds.
    """
    steps = int(np.ceil(_COUNTS_AN_OCTAVE * np.log2(most / least))) + 1
    grid = np.unique(np.geomspace(least, most, steps).round().astype(int)).tolist()
    trials: dict[int, Trial] = {}
    for count in progress(grid, "counting classes"):
        trial = trials[count] = attempt(count)
        # High counts cost the most, and once the cuts run through classes they only get worse.
        if trial.link > _CLASS_LINK and trial.log_odds < max(trials.values()).log_odds - _HOPELESS:
            break
    # The prior peaks where the clusters begin to be as closely linked as classes usually are.
    # Links grow with the count, and sorting them removes the noise.
    links = sorted(trial.link for trial in trials.values())
    usual = np.interp(_CLASS_LINK, links, np.log(list(trials)))

    def scored() -> tuple[np.ndarray, np.ndarray]:
        counts = np.array(sorted(trials))
        scores = [trials[count].log_odds for count in counts]
        scores -= _PRIOR_WEIGHT * np.log1p((np.log(counts) - usual) ** 2 / _PRIOR_WIDTH)
        return counts, scores - scores.max()

    for _ in progress(range(most.bit_length()), "refining the count"):
        counts, scores = scored()
        best = scores.argmax()
        if np.exp(scores).sum() < _SHARP:
            halfway = (counts[best] + counts[max(best - 1, 0) : best + 2]) // 2
            trials |= {count: attempt(count) for count in halfway.tolist() if count not in trials}

    counts, scores = scored()
    spans = np.gradient(np.log(counts)) if len(counts) > 1 else 1
    cumulative = np.cumsum(np.exp(scores) * spans)
    middle = np.diff(np.clip(cumulative / cumulative[-1], 0.25, 0.75), prepend=0.25)
    count = round(2 * middle @ counts)
    plausibility = np.exp(scores / _RANGE_TEMPERATURE)
    cumulative = np.cumsum(plausibility * spans)
    low, high = counts[np.searchsorted(cumulative / cumulative[-1], (0.1, 0.9))].tolist()
    curve = ClassCountCurve(counts, plausibility, count)
    return CountEstimate(curve, (low, high))
