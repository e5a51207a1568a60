"""Clustering accuracy: against baselines, on awkward collections, and on new images."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.clustering.protocol import Images, Metrics, draw_labels, score
from graphprompt import CategoryDiscovery
from promptcal_jax import GraphClusterer, KMeansClusterer

_BUDGETS = (None, 5)  # the most labels in a known class; None labels half of its images


def graph(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """The graph clusterer's All accuracy, with the class count given and estimated."""
    clusterer = GraphClusterer()
    fit = functools.partial(clusterer.fit, survey=clusterer.survey(images.points))
    for key, labels in _draws(images, seeds):
        given, free = (fit(key, images.points, labels, n) for n in (images.classes, None))
        yield _metrics(images, labels, given.assignments, free.assignments)


def kmeans(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """The All accuracy of semi-supervised k-means, with the options that `discover` uses."""
    fit = KMeansClusterer(seeding_trials=8).fit
    for key, labels in _draws(images, seeds):
        given, free = (fit(key, images.points, labels, n) for n in (images.classes, None))
        yield _metrics(images, labels, given.assignments, free.assignments)


def umap(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """The All accuracy of UMAP, followed by k-means if the count is given, or else HDBSCAN."""
    points = umap_points(images.points, seeds[0])
    free = HDBSCAN(min_cluster_size=10, copy=True).fit_predict(points)
    free = KNeighborsClassifier(1).fit(points[free >= 0], free[free >= 0]).predict(points)
    for key, labels in _draws(images, seeds):
        given = KMeansClusterer(seeding_trials=8).fit(key, points, labels, images.classes)
        yield _metrics(images, labels, given.assignments, free)


def umap_points(points: np.ndarray, seed: int | None = None) -> np.ndarray:
    from umap import UMAP  # not a dependency of the project

    return UMAP(n_components=10, metric="cosine", min_dist=0, random_state=seed).fit_transform(
        points
    )


def awkward(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """The original images' All accuracy after changes that should not matter, given the count."""
    points, size = images.points, len(images.points)
    for seed in seeds:
        random, labels = np.random.default_rng(seed), draw_labels(images.truth, seed)
        shots = points[random.choice(size, size // 20, replace=False)].repeat(20, axis=0)
        noise = random.normal(0, points.shape[1] ** -0.5, shots.shape)
        changed = {
            "as is": points,
            "times 1e6": points * 1e6,
            "ordinary row": np.vstack([points, points[:2].mean(0)]),  # a control for noise
            "absurd row": np.vstack([points, np.full_like(points[:1], 1e9)]),
            "bursts, cosine 0.995": np.vstack([points, shots + 0.1 * noise]),
            "bursts, cosine 0.96": np.vstack([points, shots + 0.3 * noise]),
        }
        metrics = {}
        for name, rows in changed.items():
            padded = np.pad(labels, (0, len(rows) - size), constant_values=-1)
            found = GraphClusterer().fit(jax.random.key(seed), rows, padded, images.classes)
            metrics[name] = score(images.truth, found.assignments[:size], labels < 0)
        yield metrics


def new(images: Images, seeds: list[int]) -> Iterator[Metrics]:
    """Tests prediction on a held-out tenth of the images, and novelty on held-out classes."""
    points, truth = images
    for seed in seeds:
        random, labels = np.random.default_rng(seed), draw_labels(truth, seed)
        held = random.random(len(truth)) < 0.1
        labels[held] = -1
        model = CategoryDiscovery(images.classes, random_state=seed)
        together = model.fit_predict(points, labels)
        found = np.full(len(truth), -1)
        found[~held] = model.fit_predict(points[~held], labels[~held])
        found[held] = model.predict(points[held])
        metrics = {
            "agreement": score(together, found, held),
            "agreement of the others": score(together, found, ~held & (labels < 0)),
            "All, predicted": score(truth, found, held),
            "All, clustered": score(truth, together, held),
        }

        absent = np.isin(truth, random.permutation(images.classes)[: round(images.classes / 4)])
        seen = ~absent & (random.random(len(truth)) < 0.8)
        model = CategoryDiscovery(len(np.unique(truth[seen])), random_state=seed)
        novelty = model.fit(points[seen], draw_labels(truth[seen], seed)).novelty(points[~seen])
        assert novelty is not None
        cosine, strange = (points[~seen] @ points[seen].T).max(1), absent[~seen]
        yield metrics | {
            "AUROC": 100 * roc_auc_score(strange, novelty),
            "AUROC of the cosine": 100 * roc_auc_score(strange, -cosine),
            "absent flagged": 100 * np.mean(novelty[strange] > 1),
            "others flagged": 100 * np.mean(novelty[~strange] > 1),
        }


def _draws(images: Images, seeds: list[int]) -> Iterator[tuple[jax.Array, np.ndarray]]:
    for seed in seeds:
        for most in _BUDGETS:
            yield jax.random.key(seed), draw_labels(images.truth, seed, most)


def _metrics(images: Images, labels: np.ndarray, given: np.ndarray, free: np.ndarray) -> Metrics:
    return {
        "given": score(images.truth, given, labels < 0),
        "estimated": score(images.truth, free, labels < 0),
        "count": len(np.unique(free)),
    }
