"""Runs the clusterer on partly labelled embeddings, and names the clusters."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.discovery.fitting.cluster_model import ClusterModel, discovery_clusterer
from graphprompt.discovery.fitting.naming import NameHistory, name_novel_clusters
from graphprompt.discovery.project.class_names import JUNK
from graphprompt.discovery.project.folder import OutputFolder, array_digest
from graphprompt.methods import Config
from graphprompt.methods.base.discovering.clusterers import ORDER
from graphprompt.runtime.devices import progress_bar
from graphprompt.runtime.imports import source_digest
from promptcal_jax import Clusterer, Clustering
from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers.progress import watched_by

_SURVEY_VERSION = 4


class ClusterInput(NamedTuple):
    """The [n, d] embeddings to cluster, and optionally another model's embeddings as a `guide`.

    With a guide, the guide finds the classes and `points` only move the borders between them.
    """

    points: np.ndarray
    guide: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "ClusterInput":
        return ClusterInput(self.points[rows], None if self.guide is None else self.guide[rows])


class NamedClusters(NamedTuple):
    """A clustering. `assignments` index `model.names`, known classes first, and junk has -1."""

    assignments: np.ndarray
    confidence: np.ndarray
    model: ClusterModel
    curve: ClassCountCurve | None
    count_range: tuple[int, int] | None

    @property
    def labels(self) -> list[str]:
        names = (*self.model.names, JUNK)
        return [names[place] for place in self.assignments]


class HeldOutResult(NamedTuple):
    """For each image whose label was hidden: whether it got the right class, and how surely."""

    right: np.ndarray
    confidence: np.ndarray


def encode(labels: Labels) -> tuple[list[str], np.ndarray]:
    """Returns the sorted class names, and each label's index among them. None and junk get -1."""
    names = sorted({label for label in labels if label} - {JUNK})
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places.get(label or "", -1) for label in labels], np.int32)


def cluster(
    embeddings: ClusterInput,
    labels: Labels,
    count: int | None,
    config: Config,
    history: NameHistory | None = None,
    cache: OutputFolder | None = None,
) -> NamedClusters:
    """Clusters all images except junk, and names the clusters.

    Args:
        embeddings: The images' embeddings.
        labels: A name or None for each image.
        count: The number of known and novel classes together, or None to estimate it.
        config: Gives the clusterer and the seed.
        history: The last result's names, which novel clusters keep where they can.
        cache: The folder in which the clusterer's survey is cached.
    """
    known = encode(labels)[0]
    history = history or NameHistory([None] * len(labels))
    points, rows = embeddings.points, _without_junk(labels)
    anchors = history.anchors or labels
    ids = encode([label or anchor for label, anchor in zip(labels, anchors, strict=True)])[1]
    found = _fit(embeddings.take(rows), ids[rows], count, config, cache)
    assignments, confidence = np.full(len(labels), -1), np.ones(len(labels), np.float32)
    assignments[rows], confidence[rows] = found.assignments, found.confidence

    novel = name_novel_clusters(assignments, known, history)
    order = np.array([*range(len(known)), *novel.values()])
    places = np.full(found.num_clusters + 1, -1, np.int32)
    places[order] = range(len(order))
    fitted = {**found.fitted, ORDER: order.astype(np.int32)}
    model = ClusterModel(config.promptcal.clusterer, fitted, (*known, *novel), points.shape[1])
    return NamedClusters(places[assignments], confidence, model, found.curve, found.count_range)


def place_held_out(
    embeddings: ClusterInput,
    labels: Labels,
    held: np.ndarray,
    count: int | None,
    config: Config,
    cache: OutputFolder | None = None,
) -> HeldOutResult:
    """Clusters with the labels of the `held` images hidden, and scores those images."""
    rows = _without_junk(labels)
    ids, held = encode(labels)[1][rows], held[rows]
    found = _fit(embeddings.take(rows), np.where(held, -1, ids), count, config, cache)
    return HeldOutResult(found.assignments[held] == ids[held], found.confidence[held])


def split(clusterer: Clusterer, points: np.ndarray, parts: int = 2) -> np.ndarray:
    """Divides one class's embeddings into `parts` clusters, and returns each row's cluster."""
    unlabelled = np.full(len(points), -1)
    return clusterer.fit(jax.random.key(0), points, unlabelled, parts).assignments


def _without_junk(labels: Labels) -> np.ndarray | slice:
    """Indexes the rows to cluster. Without junk it is a slice, which copies nothing."""
    return np.array([label != JUNK for label in labels]) if JUNK in labels else slice(None)


def show_progress(items: Sequence[Any], what: str, is_slow: bool) -> Iterable[Any]:
    """Draws a bar for each of the clusterer's steps that takes long."""
    return progress_bar(iterable=items, desc=what, delay=0 if is_slow else 2, leave=False)


def _fit(
    embeddings: ClusterInput,
    ids: np.ndarray,
    count: int | None,
    config: Config,
    cache: OutputFolder | None,
) -> Clustering:
    key, settings = jax.random.key(config.seed), config.promptcal
    clusterer = discovery_clusterer(settings.clusterer, settings.kmeans_restarts)
    if ids.min() >= 0:
        count = int(ids.max()) + 1
    options: dict[str, Any] = {}
    if embeddings.guide is not None:
        options["guide"] = _fit(ClusterInput(embeddings.guide), ids, count, config, cache)
    with watched_by(show_progress):
        if cache and (survey := getattr(clusterer, "survey", None)):
            options["survey"] = _cached_survey(settings.clusterer, survey, embeddings.points, cache)
        return clusterer.fit(key, embeddings.points, ids, count, **options)


def _cached_survey(
    kind: str, survey: Callable[[np.ndarray], tuple], points: np.ndarray, folder: OutputFolder
) -> tuple:
    """Returns `survey(points)`, from the cache if possible. The last two surveys are cached."""
    content, code = array_digest(points), source_digest(kind)
    file = folder.cache / f"survey-{_SURVEY_VERSION}-{code}-{content}.npz"
    if stored := folder.read_cache(file):
        return tuple(stored[str(place)] for place in range(len(stored)))
    arrays = survey(points)
    for old in sorted(folder.cache.glob("survey-*.npz"), key=lambda f: f.stat().st_mtime)[:-1]:
        old.unlink()
    folder.write_cache(file, **{str(place): array for place, array in enumerate(arrays)})
    return arrays
