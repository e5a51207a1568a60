"""Estimates the number of classes, by dividing the graph at many counts and scoring each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers.progress import progress

_COUNTS_PER_OCTAVE = 3  # the density of the first grid of counts
# The prior is heavy-tailed in the logarithm of the count. It peaks at the count whose `Trial.link`
# is `_CLASS_LINK`, the value that is typical of true classes.
_CLASS_LINK = 0.045
_PRIOR_WEIGHT = 15  # multiplies the prior's log-odds
_PRIOR_WIDTH = 6  # the squared distance in log count at which the prior's tails begin
_HOPELESS = 15  # the search may stop at a count whose log-odds are this far below the best
_SHARP = 2  # a peak is sharp if all counts together have less than this multiple of its odds
# Divides the log-odds for the range of likely counts, so that it usually holds the true count.
_RANGE_TEMPERATURE = 2


class Trial(NamedTuple):
    """The outcome of dividing the graph at one count.

    Attributes:
        log_odds: The evidence for the count, before the prior.
        link: The fraction of all edge weight that leads from a cluster to the other cluster with
            which it is best connected. It grows as the cuts begin to run through classes.
    """

    log_odds: float
    link: float


class CountEstimate(NamedTuple):
    """The estimate with each count's plausibility, and the lowest and highest likely count."""

    curve: ClassCountCurve
    count_range: tuple[int, int]


def estimate_count(attempt: Callable[[int], Trial], least: int, most: int) -> CountEstimate:
    """Tries counts from `least` to `most` on a geometric grid, and more finely around a sharp peak.

    The maximum of a broad peak is mostly noise, so the estimate is the interquartile mean of the
    counts, weighted by their odds. The likely range runs from the 10th to the 90th percentile.
    """
    steps = int(np.ceil(_COUNTS_PER_OCTAVE * np.log2(most / least))) + 1
    grid = np.unique(np.geomspace(least, most, steps).round().astype(int)).tolist()
    trials: dict[int, Trial] = {}
    for count in progress(grid, "counting classes"):
        trial = trials[count] = attempt(count)
        # High counts are the slowest to try, and once the cuts run through classes, more cuts can
        # only score worse.
        if trial.link > _CLASS_LINK and trial.log_odds < max(trials.values()).log_odds - _HOPELESS:
            break
    # Apart from noise, the link grows with the count. Sorting makes it monotonic for `np.interp`.
    links = sorted(trial.link for trial in trials.values())
    prior_peak = np.interp(_CLASS_LINK, links, np.log(list(trials)))

    def scored() -> tuple[np.ndarray, np.ndarray]:
        counts = np.array(sorted(trials))
        scores = [trials[count].log_odds for count in counts]
        scores -= _PRIOR_WEIGHT * np.log1p((np.log(counts) - prior_peak) ** 2 / _PRIOR_WIDTH)
        return counts, scores - scores.max()

    for _ in progress(range(most.bit_length()), "refining the count"):
        counts, scores = scored()
        best = scores.argmax()
        if np.exp(scores).sum() < _SHARP:
            halfway = (counts[best] + counts[max(best - 1, 0) : best + 2]) // 2
            trials |= {count: attempt(count) for count in halfway.tolist() if count not in trials}

    counts, scores = scored()
    # The grid is uneven, so each count is weighted by the interval that it stands for.
    spans = np.gradient(np.log(counts)) if len(counts) > 1 else 1
    cumulative = np.cumsum(np.exp(scores) * spans)
    middle = np.diff(np.clip(cumulative / cumulative[-1], 0.25, 0.75), prepend=0.25)
    count = round(2 * middle @ counts)
    plausibility = np.exp(scores / _RANGE_TEMPERATURE)
    cumulative = np.cumsum(plausibility * spans)
    low, high = counts[np.searchsorted(cumulative / cumulative[-1], (0.1, 0.9))].tolist()
    curve = ClassCountCurve(counts, plausibility, count)
    return CountEstimate(curve, (low, high))
