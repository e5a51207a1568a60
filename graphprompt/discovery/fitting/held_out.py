"""Measures a result's accuracy by clustering once more with some of the labels hidden."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit
from scipy.stats import binomtest

from graphprompt.data import labelled_share
from graphprompt.data.labels import Labels
from graphprompt.discovery.fitting.clustering import (
    ClusterInput,
    HeldOutResult,
    encode,
    place_held_out,
)
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.methods import Config
from promptcal_jax.clusterers.graph.survey import content_order

_LEAST_HELD_OUT = 10
_PRIOR_PRECISION = 4  # keeps a few held-out images from changing the confidence much


class Calibration(NamedTuple):
    """Platt scaling of the confidence's logit. The default changes nothing."""

    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, placed: HeldOutResult) -> "Calibration":
        if len(placed.right) < _LEAST_HELD_OUT:
            return cls()
        order = np.argsort(placed.confidence)  # so that sums round alike in any order of the rows
        odds, signs = _log_odds(placed.confidence[order]), np.where(placed.right[order], 1, -1)

        def loss(values: np.ndarray) -> float:
            likelihood = log_expit(signs * (np.exp(values[0]) * odds + values[1])).sum()
            return _PRIOR_PRECISION / 2 * values @ values - likelihood

        log_slope, shift = minimize(loss, np.zeros(2)).x
        return cls(float(np.exp(log_slope)), float(shift))

    def apply(self, confidence: np.ndarray) -> np.ndarray:
        return expit(self.slope * _log_odds(confidence) + self.shift).astype(np.float32)


def hold_out(
    embeddings: ClusterInput, labels: Labels, count: int, config: Config, cache: OutputFolder | None
) -> HeldOutResult | None:
    """Hides a fraction of each class's labels, clusters, and scores those images.

    Returns None if too few labels could be hidden, or if there is only one class.
    """
    order, held = content_order(embeddings.points), np.zeros(len(labels), bool)
    ids = encode(labels)[1][order]
    held[order] = labelled_share(ids, config.data.validation_fraction, config.seed)
    if held.sum() < _LEAST_HELD_OUT or count < 2:
        return None
    return place_held_out(embeddings, labels, held, count, config, cache)


def describe(placed: HeldOutResult) -> str:
    right = placed.right
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return (
        f"{right.mean():.0%} of {len(right):,} images joined their class with their label hidden "
        f"(95% interval: {low:.0%} to {high:.0%})"
    )


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    return logit(confidence.astype(float).clip(1e-6, 1 - 1e-6))
