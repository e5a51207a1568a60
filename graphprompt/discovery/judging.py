"""Judges a trained model against the frozen one, on labels that training never saw."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from graphprompt import data
from graphprompt.methods import Config

MIN_HELD_OUT = 4
_CLASSES_PER_HIDDEN = 4
_ENOUGH_LABELS = 50


class Verdict(NamedTuple):
    """Whether to keep the trained model, and the reason in words."""

    keeps_trained: bool
    reason: str


def hold_out(ids: np.ndarray, config: Config) -> np.ndarray:
    """Marks a share of each class's labels, and all of every fourth class, chosen at random.

    Training can help the known classes and harm the novel ones. The hidden classes show that.
    """
    share, classes = config.data.validation_fraction, int(ids.max()) + 1
    hidden = np.random.default_rng(config.seed).permutation(classes)
    hidden = hidden[: classes // _CLASSES_PER_HIDDEN if share else 0]
    return data.labelled_share(ids, share, config.seed) | np.isin(ids, hidden)


def renumbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes that have a label, and each label's place among them."""
    classes = np.unique(ids[ids >= 0])
    return classes, np.where(ids >= 0, np.searchsorted(classes, ids), -1).astype(np.int32)


def rightly_placed(assignments: np.ndarray, ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Marks the images that are in their class's cluster.

    The first clusters are those of the `known` classes. Every other class is matched to one of
    the rest.
    """
    hidden, named = np.setdiff1d(ids, known), np.full(max(assignments.max() + 1, len(known)), -1)
    named[: len(known)] = known
    counts, is_hidden = np.zeros((len(hidden), len(named))), np.isin(ids, hidden)
    np.add.at(counts, (np.searchsorted(hidden, ids[is_hidden]), assignments[is_hidden]), 1)
    rows, columns = linear_sum_assignment(counts[:, len(known) :], maximize=True)
    named[len(known) + columns] = hidden[rows]
    return named[assignments] == ids


def judge(frozen: np.ndarray, trained: np.ndarray) -> Verdict:
    """Compares which held-out images each model placed rightly."""
    gained, lost = int(np.sum(trained & ~frozen)), int(np.sum(frozen & ~trained))
    change = f"training put {gained:,} right and {lost:,} wrong"
    if gained <= lost:
        return Verdict(False, change)
    if len(frozen) < _ENOUGH_LABELS and gained - lost < 2 * np.sqrt(gained + lost):
        return Verdict(False, f"{change}, which may be chance with so few")
    return Verdict(True, change)
