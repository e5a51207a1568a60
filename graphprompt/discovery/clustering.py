"""From embeddings and some labels to named clusters."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from graphprompt.discovery.labels import Labels
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.methods import Config
from graphprompt.methods.discovering.names import novel_names
from graphprompt.runtime.errors import UserError
from promptcal_jax import class_count_curve, semi_supervised_kmeans
from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers.kmeans import _closeness as cluster_probabilities

_NOVEL = re.compile(r"novel_\d+")
_COUNTED_POINTS = 5000  # the estimate's memory grows with the square of this
_SEEDING_TRIALS = 8
_CONFIDENCE_ROWS = 4096


class Clusters(NamedTuple):
    """`assignments` index `names` and `centers`, in which the known classes come first."""

    names: tuple[str, ...]
    assignments: np.ndarray
    centers: np.ndarray
    confidence: np.ndarray


def encode(labels: Labels) -> tuple[list[str], np.ndarray]:
    """The sorted class names, and each label's place among them, or -1."""
    names = sorted({label for label in labels if label})
    places = {None: -1} | {name: place for place, name in enumerate(names)}
    return names, np.array([places[label] for label in labels], np.int32)


def check_count(count: int, labels: Labels) -> None:
    known, free = len(encode(labels)[0]), labels.count(None)
    if count < known:
        raise UserError(
            f"--classes counts known and novel classes together, and {count} is fewer than the "
            f"{known} that your labels name. Raise it, or leave it out to have it estimated."
        )
    if count > known + free:
        raise UserError(
            f"--classes {count} is more than {known} known classes and {free:,} unlabelled images "
            f"can fill. Use at most {known + free}, or give fewer labels."
        )


def estimate_count(
    points: np.ndarray, labels: Labels, config: Config, folder: OutputFolder
) -> ClassCountCurve:
    """Stands while the images and the number of known classes do, so corrections stay quick."""
    known, ids = encode(labels)
    rows = np.random.default_rng(config.seed).permutation(len(points))[:_COUNTED_POINTS]
    file, sample = folder.cache / "class-count.npz", points[rows]
    key = f"{digest(sample.tobytes())} {len(known)} {config.seed}"
    if (stored := folder.read_cache(file)).get("key") == key:
        curve = ClassCountCurve(stored["candidates"], stored["scores"], int(stored["count"]))
    else:
        curve = class_count_curve(jax.random.key(config.seed), sample, ids[rows])
        folder.write_cache(file, key=key, **curve._asdict())
    return curve._replace(count=int(np.clip(curve.count, len(known), len(known) + (ids < 0).sum())))


def cluster(
    points: np.ndarray, labels: Labels, count: int, config: Config, earlier: Labels
) -> Clusters:
    """`earlier` holds the last result's suggestions, whose novel names keep their meaning."""
    known, ids = encode(labels)
    assignments, centers = _kmeans(points, _anchored(points, ids, known, earlier), count, config)
    sizes = np.bincount(assignments, minlength=count)
    novel = [
        place for place in np.argsort(-sizes, kind="stable") if place >= len(known) and sizes[place]
    ]
    named = sorted(
        zip(_novel_names(novel, assignments, known, earlier), novel, strict=True),
        key=lambda pair: (len(pair[0]), pair[0]),
    )
    order = [*range(len(known)), *(place for _, place in named)]
    places = np.zeros(count, np.int32)
    places[order] = range(len(order))
    assignments, centers = places[assignments], centers[order]
    names = (*known, *(name for name, _ in named))
    return Clusters(names, assignments, centers, _confidence(points, centers, assignments))


def held_out_accuracy(
    points: np.ndarray, labels: Labels, held: np.ndarray, count: int, config: Config
) -> float:
    """The share of `held` images that join their own class when their labels are hidden."""
    ids = encode(labels)[1]
    assignments, _ = _kmeans(points, np.where(held, -1, ids), count, config)
    return float(np.mean(assignments[held] == ids[held]))


def _kmeans(
    points: np.ndarray, ids: np.ndarray, count: int, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    found = semi_supervised_kmeans(
        jax.random.key(config.seed),
        points,
        ids,
        count,
        restarts=config.promptcal.kmeans_restarts,
        seeding_trials=_SEEDING_TRIALS,
    )
    return np.asarray(found.assignments), np.asarray(found.centers)


def _anchored(
    points: np.ndarray, ids: np.ndarray, known: Sequence[str], earlier: Labels
) -> np.ndarray:
    """An image moved to novel_03 joins that cluster, whose core is therefore held in place."""
    ids, before = ids.copy(), np.array(earlier, object)
    for place, name in enumerate(known):
        if _NOVEL.fullmatch(name) and len(members := np.flatnonzero((before == name) & (ids < 0))):
            distances = np.linalg.norm(points[members] - points[members].mean(0), axis=1)
            ids[members[distances <= np.median(distances)]] = place
    return ids


def _novel_names(
    novel: Sequence[int], assignments: np.ndarray, known: Sequence[str], earlier: Labels
) -> list[str]:
    """A cluster takes the name that most of its images had; the others, the lowest free numbers."""
    old, before = encode(
        [n if n and _NOVEL.fullmatch(n) and n not in known else None for n in earlier]
    )
    overlap = np.zeros((len(novel), len(old)), int)
    for row, place in enumerate(novel):
        overlap[row] = np.bincount(before[assignments == place] + 1, minlength=len(old) + 1)[1:]
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    kept = {row: old[column] for row, column in pairs if overlap[row, column]}
    free = novel_names({*known, *kept.values()})
    return [kept.get(row) or next(free) for row in range(len(novel))]


def _confidence(points: np.ndarray, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    # Ready-made embeddings may have any scale. Ours have unit length, which this leaves alone.
    scale = np.sqrt(np.einsum("nd,nd->n", points, points).mean()) or 1
    probabilities, confidence = jax.jit(cluster_probabilities), np.zeros(len(points), np.float32)
    for first in range(0, len(points), _CONFIDENCE_ROWS):
        rows = slice(first, first + _CONFIDENCE_ROWS)
        shares = np.asarray(probabilities(points[rows] / scale, centers / scale))
        confidence[rows] = shares[np.arange(len(shares)), assignments[rows]]
    return confidence
