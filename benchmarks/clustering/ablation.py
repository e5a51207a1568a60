"""Switches off each step or special case of the graph clusterer in turn, and prints the change."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from benchmarks.clustering.protocol import Images, draw_labels
from benchmarks.clustering.situations import BUDGETS, is_right
from benchmarks.clustering.synthetic import COLLECTIONS, Collection
from promptcal_jax import GraphClusterer

_SYNTHETIC_DRAWS = 3  # for each seed


class Ablation(NamedTuple):
    """How to switch a step off, and the synthetic collection that should suffer.

    `target` is a name in `promptcal_jax.clusterers.graph`, and `value` replaces it.
    """

    target: str
    value: Any
    collection: str | None = None


def _first(value: Any, *_: Any, **__: Any) -> Any:
    return value


def _second(_: Any, value: Any) -> Any:
    return value


ABLATIONS = {
    "merging near-duplicates": Ablation(
        "survey.duplicate_groups", lambda points, _: np.arange(len(points)), "short bursts"
    ),
    "wider radius for long bursts": Ablation("groups._LONG_BURST_RADIUS", 0, "long bursts"),
    "tight classes are no bursts": Ablation("groups._LONGEST_USUAL_BURST", np.inf, "tight classes"),
    "chains are no bursts": Ablation("groups._BURST_SPAN", np.inf, "videos"),
    "islands": Ablation(
        "survey.separate_islands", lambda near: np.zeros(len(near.indices), int), "unequal classes"
    ),
    "distance in few dimensions": Ablation("survey._LEAST_WIDTH_FOR_COSINE", 0, "band"),
    "whitening": Ablation("whitening._SHRINKAGE", 1e6),
    "cutting edges": Ablation("edges.cut_between", _first, "unequal classes"),
    "ties within a class": Ablation("spectral._LABEL_WEIGHT", 1e-6, "varied class"),
    "claiming parts": Ablation("dividing._LABELS_PER_PART", 10**9, "varied class"),
    "repeated runs": Ablation("spectral._RUNS_EACH", 1),
    "three diffusion times": Ablation("spectral._DIFFUSION_STEPS", (7, 7, 7)),
    "eigenvalue floor": Ablation("spectral._LEAST_EIGENVALUE", 0, "three points"),
    "second vote": Ablation("dividing._CLEARLY_BETTER", np.inf, "unequal, overlapping"),
    "margin of the second vote": Ablation("dividing._CLEARLY_BETTER", 0, "unequal, overlapping"),
    "label spreading": Ablation("dividing._Divider._with_spread_labels", _second, "band"),
    "merging labelled clusters": Ablation("dividing._MERGING_DENSITY", 1e9),
    "refining": Ablation("edges.refine", lambda graph, points, votes, *_, **__: votes),
    "refilling emptied clusters": Ablation(
        "clusterer._winners", lambda refined, *_: refined.toarray().argmax(1), "pairs"
    ),
    "count: prior": Ablation("counting._PRIOR_WEIGHT", 0),
    "count: cost of novel classes": Ablation("dividing._NOVEL_COST", 0),
    "count: edges from labels": Ablation("dividing._LABEL_LEAK_COST", 0),
    "count: size of the novel part": Ablation(
        "dividing._NOVEL_FRACTION_WEIGHT", 0, "unequal, overlapping"
    ),
    "count: unlike sizes": Ablation("dividing._SIZE_MISMATCH_COST", 0),
    "count: repeated divisions": Ablation("dividing._Divider._is_repeat", lambda *_: False, "tiny"),
    "count: finer search": Ablation("counting._SHARP", 0, "many classes"),
}


class _Run(NamedTuple):
    collection: Collection
    seed: int
    num_clusters: int | None


def print_table(sets: list[Images], seeds: list[int]) -> None:
    """Prints a row for each ablation: its effect on the real sets, and on its own collection.

    On the real sets the count is estimated, and each seed takes every third budget of labels.
    """
    real = list(_real_runs(sets, seeds))
    usual, surveys = _measure(real), _surveys(sets)
    print(
        f"{len(real)} runs: {usual[:, 0].mean():.1f}% right, count off by {usual[:, 1].mean():.1f}%"
    )
    print("without | right | count error | runs changed | collection | right | count error")
    reseeded = _measure([run._replace(seed=run.seed + 1) for run in real])
    print("nothing, but another key", *_changes(usual, reseeded), sep=" | ", flush=True)
    for name, (target, value, collection) in ABLATIONS.items():
        off = mock.patch(f"promptcal_jax.clusterers.graph.{target}", value)
        with off:
            is_idle = target.startswith(("survey.", "groups.")) and _surveys(sets) == surveys
        cells = _changes(usual, usual if is_idle else _measure(real, off))
        if collection:
            runs = list(_synthetic_runs(collection, seeds))
            means = zip(_measure(runs).mean(0), _measure(runs, off).mean(0), strict=True)
            cells += [collection, *(f"{before:.1f} → {after:.1f}" for before, after in means)]
        print(name, *cells, sep=" | ", flush=True)


def _surveys(sets: list[Images]) -> list[bytes]:
    """The surveys' contents. An ablation of the survey that leaves them equal needs no fits."""
    return [array.tobytes() for points, _ in sets for array in GraphClusterer().survey(points)]


def _real_runs(sets: list[Images], seeds: list[int]) -> Iterator[_Run]:
    for turn, seed in enumerate(seeds):
        for place, (points, truth) in enumerate(sets):
            for known, most in list(BUDGETS.values())[(turn + place) % 3 :: 3]:
                labels = draw_labels(truth, seed, most, known)
                yield _Run(Collection(points, truth, labels), seed, None)


def _synthetic_runs(name: str, seeds: list[int]) -> Iterator[_Run]:
    for seed in seeds:
        for draw in range(seed * _SYNTHETIC_DRAWS, (seed + 1) * _SYNTHETIC_DRAWS):
            collection = COLLECTIONS[name](draw)
            yield _Run(collection, draw, None)
            yield _Run(collection, draw, int(collection.truth.max()) + 1)


def _measure(runs: list[_Run], patch: Any = None) -> np.ndarray:
    """For each run, the percentage of points that are right, and the count's error in percent."""
    rows = []
    with patch or contextlib.nullcontext():
        for (points, truth, labels), seed, count in runs:
            padded = np.pad(labels, (0, len(points) - len(labels)), constant_values=-1)
            found = GraphClusterer().fit(jax.random.key(seed), points, padded, count).assignments
            error = abs(len(np.unique(found)) / (truth.max() + 1) - 1)
            rows.append((is_right(truth, labels, found[: len(truth)]).mean(), error))
    return 100 * np.array(rows)


def _changes(before: np.ndarray, after: np.ndarray) -> list[str]:
    """The mean change of each metric with its standard error, and how many runs changed."""
    changes = after - before
    means = [f"{one.mean():+.1f} ± {one.std() / len(one) ** 0.5:.1f}" for one in changes.T]
    return [*means, str(changes.any(1).sum())]
