"""The accuracy and the calibration of `discover`, with few labels, no labels or wrong labels."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.clustering.protocol import Images, Metrics, draw_labels
from graphprompt import Discovery, discover

# The fraction of the classes that are known, and the most labels in each (None: half its images).
BUDGETS = {
    "no labels": (0, 0),
    "half, 1": (0.5, 1),
    "half, 5": (0.5, 5),
    "all, 1": (1, 1),
    "all, 5": (1, 5),
    "half, half": (0.5, None),
    "all, half": (1, None),
}


def situations(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """Measures accuracy and calibration for each budget of labels, with the count estimated.

    `error` is the calibration error of `confidence`. `covered` says whether the printed range of
    class counts holds the true count, and `width` is the range's upper end over its lower end.
    """
    for seed in seeds:
        for name, (known, most) in BUDGETS.items():
            labels = draw_labels(images.truth, seed, most, known)
            found, printed = _discover(images, labels, seed)
            clusters = np.unique(found.labels, return_inverse=True)[1]
            right = is_right(images.truth, labels, clusters)
            likely = re.search(r"probably (\d+) to (\d+)", printed)
            low, high = map(int, likely.groups()) if likely else [len(found.class_names)] * 2
            yield {
                name: 100 * right.mean(),
                f"{name}: error": calibration_error(found.confidence[labels < 0], right),
                "covered": 100 * (low <= images.classes <= high),
                "width": high / low,
            }


def suspects(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """Corrupts a tenth of the labels, and measures the precision of as many top `suspects()`."""
    for seed in seeds:
        random, metrics = np.random.default_rng(seed), {}
        budgets = {"all": images.truth.copy(), "half, half": draw_labels(images.truth, seed)}
        for name, labels in budgets.items():
            given, classes = np.flatnonzero(labels >= 0), labels.max() + 1
            wrong = random.permutation(given)[: len(given) // 10]
            labels[wrong] = (labels[wrong] + random.integers(1, classes, len(wrong))) % classes
            listed = _discover(images, labels, seed)[0].suspects()
            metrics[name] = 100 * np.isin(listed[: len(wrong)], wrong).mean()
            metrics[f"{name}: listed"] = 100 * np.isin(wrong, listed).mean()
        yield metrics


def is_right(truth: np.ndarray, labels: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Whether each unlabelled image has its known class, or the novel cluster matched to it."""
    meaning = np.full(found.max() + 1, -1)
    meaning[found[labels >= 0]] = truth[labels >= 0]
    is_novel = (meaning[found] < 0) & ~np.isin(truth, meaning)
    overlap = np.zeros((len(meaning), truth.max() + 1))
    np.add.at(overlap, (found[is_novel], truth[is_novel]), 1)
    clusters, classes = linear_sum_assignment(overlap, maximize=True)
    is_matched = overlap[clusters, classes] > 0
    meaning[clusters[is_matched]] = classes[is_matched]
    return (meaning[found] == truth)[labels < 0]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy in ten equal bins, in percentage points."""
    bins = np.minimum(10 * confidence, 9).astype(int)
    return float(100 * np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _discover(images: Images, labels: np.ndarray, seed: int) -> tuple[Discovery, str]:
    """Runs `discover`, and returns its result and what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings(action="ignore"):
        return discover(images.points, labels=labels, overrides=[f"seed={seed}"]), out.getvalue()
