"""Estimates how many classes a set of embeddings holds, for use with k-means."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from gcr_jax._internal.arrays import as_labels, check_shape
from promptcal_jax.accuracy import cluster_accuracy

_MOST_POINTS = 10_000  # larger sets are sampled, since Ward's tree needs every pairwise distance
_NEIGHBOURS = 10  # how many neighbours each point is averaged with before clustering
# Counts are weighted by their score raised to this multiple of the best silhouette gain. The value
# was fitted to Gaussian blobs and to subsets of CIFAR-100.
_SHARPNESS = 60


class ClassCountCurve(NamedTuple):
    """An estimate of the number of classes, with the scores behind it.

    Attributes:
        candidates: The class counts that were tried, in ascending order.
        scores: Each candidate's score. Higher is better.
        count: The estimate, which may lie between two candidates.
    """

    candidates: Int[np.ndarray, " c"]
    scores: Float[np.ndarray, " c"]
    count: int  # type: ignore[assignment]  # hides tuple.count


def estimate_num_classes(
    key: PRNGKeyArray,
    points: Float[ArrayLike, "n d"],
    labels: Int[ArrayLike, " n"],
    *,
    method: str = "silhouette",
    max_classes: int | None = None,
) -> int:
    """Estimates the number of classes, known and novel together. Runs on the host.

    The estimate is never below the number of labelled classes. Treat it as a starting point: on
    real features it was up to 50% too high with labels, and three times too high without any.

    Args:
        key: Seeds the random draws. Larger sets are sampled down to 10,000 points.
        points: The embeddings.
        labels: Each point's class, or -1 if it is unlabelled.
        method: `silhouette` or `accuracy`. `silhouette` needs no labels. It scores each count by
            how far the points' silhouette exceeds the silhouette of Gaussian noise, multiplies by
            the clustering accuracy on the labelled points if two or more classes have labels, and
            returns the centre of the peak. `accuracy` (Vaze et al., CVPR 2022) returns the count
            at which k-means is most accurate on the labelled points. It needs two labelled
            classes, and tends to count too few.
        max_classes: The highest count to try. The default is an eighth of the points but at most
            1,000, or twice the number of labelled classes if that is more. Small sets are
            searched up to 10 classes, or half of the points.

    >>> points = np.eye(8)[np.arange(90) % 3] + np.random.default_rng(0).normal(0, 0.1, (90, 8))
    >>> estimate_num_classes(jax.random.key(0), points, np.full(90, -1))
    3
    """
    return class_count_curve(key, points, labels, method=method, max_classes=max_classes).count


def class_count_curve(
    key: PRNGKeyArray,
    points: Float[ArrayLike, "n d"],
    labels: Int[ArrayLike, " n"],
    *,
    method: str = "silhouette",
    max_classes: int | None = None,
) -> ClassCountCurve:
    """Returns the estimate of `estimate_num_classes` together with the score of each count tried.

    The arguments are the same. A flat curve means that the estimate is uncertain.
    """
    if method not in ("silhouette", "accuracy"):
        raise ValueError(f"`method` must be 'silhouette' or 'accuracy', not {method!r}.")
    check_shape("points", points := np.asarray(points, np.float32), None, None)
    if not points.size or not np.isfinite(points).all():
        raise ValueError("`points` must not be empty, and must hold no NaN or infinity.")
    labels = np.asarray(as_labels("labels", labels, len(points)))
    known = len(np.unique(labels[labels >= 0]))
    if method == "accuracy" and known < 2:
        raise ValueError(
            f"`method` 'accuracy' needs two labelled classes, but `labels` has {known}. "
            "Use 'silhouette', which needs none."
        )
    size = min(len(points), _MOST_POINTS)
    if max_classes is None:
        max_classes = max(min(size // 8, 1000), min(size // 2, 10), 2 * known, 1)
    elif max_classes < max(known, 1):
        raise ValueError(
            f"`max_classes` must be at least {max(known, 1)}, not {max_classes}: "
            f"`labels` holds {known} classes."
        )

    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    drawn = random.permutation(len(points))[:size]
    points, labels = points[drawn], labels[drawn]
    highest = max(min(max_classes, len(np.unique(points, axis=0))), known)
    lowest = min(max(known, 2), highest)
    if lowest == highest:
        return ClassCountCurve(np.array([lowest]), np.zeros(1), lowest)
    search = _by_silhouette if method == "silhouette" else _by_accuracy
    return search(random, points, labels, lowest, highest)


def _by_accuracy(
    random: np.random.Generator, points: np.ndarray, labels: np.ndarray, lowest: int, highest: int
) -> ClassCountCurve:
    """Searches a coarse grid, then a fine one around its best count."""
    # Our own k-means would compile again for each count.
    from sklearn.cluster import KMeans  # slow to import

    scores: dict[int, float] = {}
    for _ in range(2):
        grid = _grid(lowest, highest, 12)
        for count in grid.tolist():
            if count not in scores:
                kmeans = KMeans(count, n_init=1, random_state=random.integers(2**31))
                scores[count] = _labelled_accuracy(labels, kmeans.fit_predict(points))
        best = int(np.argmax([scores[count] for count in grid]))
        lowest, highest = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    counts, values = map(np.array, zip(*sorted(scores.items()), strict=True))
    return ClassCountCurve(counts, values, int(counts[values.argmax()]))


def _by_silhouette(
    random: np.random.Generator, points: np.ndarray, labels: np.ndarray, lowest: int, highest: int
) -> ClassCountCurve:
    """Scores counts about 5% apart, and returns a weighted mean around the best."""
    counts = _grid(lowest, highest, 2 + int(np.log(highest / lowest) / 0.05))
    points = points - points.mean(0)
    # The silhouette changes with the count even if there are no classes. Measure that baseline on
    # Gaussian noise of the same covariance, and subtract it.
    spread = np.linalg.svd(points, compute_uv=False)
    noise = random.standard_normal((len(points), len(spread)), np.float32) * spread
    chance = np.array([silhouette for _, silhouette in _partitions(noise, counts)])
    clusterings, silhouettes = zip(*_partitions(points, counts), strict=True)
    gain = np.maximum(silhouettes - chance, 0)

    scores = gain
    if len(np.unique(labels[labels >= 0])) > 1:  # one class alone would favour merging everything
        scores = gain * [_labelled_accuracy(labels, clusters) for clusters in clusterings]
    if not scores.any():
        return ClassCountCurve(counts, scores, lowest)
    # The maximum of a low, broad peak is mostly noise, so average over more counts when the
    # classes are less distinct.
    weights = (scores / scores.max()) ** max(_SHARPNESS * gain.max(), 2)
    centre = np.average(np.log(counts), weights=weights * np.gradient(np.log(counts)))
    return ClassCountCurve(counts, scores, round(float(np.exp(centre))))


def _partitions(points: np.ndarray, counts: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yields a clustering and its mean silhouette for each count.

    All clusterings start from cuts of one Ward tree, so that random initialisation adds no noise
    to the comparison between counts.
    """
    points = _smoothed(points)
    distances = np.sqrt(squareform(_squared_distances(points, points), checks=False))
    tree = hierarchy.linkage(distances, "ward")
    rows = np.arange(len(points))
    for count in counts:
        nearest = hierarchy.fcluster(tree, count, "maxclust")
        for _ in range(3):  # k-means updates
            _, clusters, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
            averaging = scipy.sparse.csr_array((1 / sizes[clusters], (clusters, rows)), dtype="f4")
            squared = _squared_distances(points, averaging @ points)
            nearest = squared.argmin(1)
        yield clusters, _silhouette(squared, clusters, sizes)


def _silhouette(squared: np.ndarray, clusters: np.ndarray, sizes: np.ndarray) -> float:
    """The mean silhouette under root-mean-square distances, from `squared` distances to means."""
    if len(sizes) == 1:
        return 0.0
    own = np.arange(len(clusters)), clusters
    to_members = squared + np.bincount(clusters, squared[own]) / sizes
    inside = np.sqrt(to_members[own] * (sizes / np.maximum(sizes - 1, 1))[clusters])
    to_members[own] = np.inf
    outside = np.sqrt(to_members.min(1))
    widths = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-12)
    return float(np.mean(widths * (sizes[clusters] > 1)))


def _smoothed(points: np.ndarray) -> np.ndarray:
    """Scales the points to unit length, and averages each with its nearest neighbours twice."""
    from sklearn.neighbors import kneighbors_graph  # slow to import
    from sklearn.preprocessing import normalize

    # Normalising discards the distance from the origin, which matters in few dimensions. An added
    # constant coordinate preserves that distance as an angle.
    points = points / np.abs(points).max()
    lift = np.full((len(points), 1), np.sqrt(np.square(points).mean()))
    points = normalize(np.hstack([points, lift]))
    graph = kneighbors_graph(points, 1 + min(_NEIGHBOURS, len(points) // 16), include_self=True)
    average = normalize(graph + graph.T, "l1").astype(np.float32)
    return normalize(average @ (average @ points))


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    squared = left @ (-2 * right.T)
    squared += np.square(left).sum(1, keepdims=True)
    squared += np.square(right).sum(1)
    return np.maximum(squared, 0, out=squared)


def _labelled_accuracy(labels: np.ndarray, clusters: np.ndarray) -> float:
    return cluster_accuracy(labels, clusters, labels >= 0).all


def _grid(lowest: int, highest: int, size: int) -> np.ndarray:
    return np.unique(np.geomspace(lowest, highest, size).round().astype(int))
