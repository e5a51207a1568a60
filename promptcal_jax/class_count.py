"""How many classes a set of embeddings holds. Runs on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from gcr_jax.arrays import as_labels, check_shape
from promptcal_jax.accuracy import cluster_accuracy

_MOST_POINTS = 10_000  # Ward's tree needs every pairwise distance
_NEIGHBOURS = 10
_SHARPNESS = 60  # tuned as docs/class-count.md describes


class ClassCountCurve(NamedTuple):
    """The counts tried, in ascending order; their scores, higher being better; the estimate."""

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
    """The number of classes, known and novel together; never fewer than are labelled.

    Args:
        key: Seeds the random draws. Of more than 10,000 points, that many are drawn.
        points: Embeddings.
        labels: Their classes; -1 is unlabelled.
        method: `silhouette` scores a count by how much better the points cluster than noise
            does, times the matched accuracy on the labelled ones, if any, and takes the centre of
            the peak. `accuracy` (Vaze et al., CVPR 2022) takes the count at which k-means has the
            best matched accuracy, and needs two labelled classes.
        max_classes: The highest count to try. By default it allows 8 points a class, up to 1,000
            classes, or twice the labelled classes if that is more.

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
    """`estimate_num_classes` with the scores behind it. A flat curve means an unsure estimate."""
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
    from sklearn.cluster import KMeans  # slow to import; unlike ours, it needs no compile a count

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
    counts = _grid(lowest, highest, 2 + int(np.log(highest / lowest) / 0.05))
    points = points - points.mean(0)
    # Silhouette drifts with the count even without classes. Noise of the same covariance shows how.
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
    # The top of a low, broad peak is noise, so the weaker the classes, the wider the average.
    weights = (scores / scores.max()) ** max(_SHARPNESS * gain.max(), 2)
    centre = np.average(np.log(counts), weights=weights * np.gradient(np.log(counts)))
    return ClassCountCurve(counts, scores, round(float(np.exp(centre))))


def _partitions(points: np.ndarray, counts: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """A clustering and its silhouette for each count.

    All start from one Ward tree, so that neighbouring counts differ by the count and not by luck.
    """
    points = _smoothed(points)
    distances = np.sqrt(squareform(_squared_distances(points, points), checks=False))
    tree = hierarchy.linkage(distances, "ward")
    rows = np.arange(len(points))
    for count in counts:
        nearest = hierarchy.fcluster(tree, count, "maxclust")
        for _ in range(3):  # k-means updates
            _, clusters, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
            shares = scipy.sparse.csr_array((1 / sizes[clusters], (clusters, rows)), dtype="f4")
            squared = _squared_distances(points, shares @ points)
            nearest = squared.argmin(1)
        yield clusters, _silhouette(squared, clusters, sizes)


def _silhouette(squared: np.ndarray, clusters: np.ndarray, sizes: np.ndarray) -> float:
    """With root-mean-square distances, which follow from the `squared` ones to the means."""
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
    """Directions from the origin, averaged twice over the graph of nearest neighbours."""
    from sklearn.neighbors import kneighbors_graph  # slow to import
    from sklearn.preprocessing import normalize

    # One constant coordinate lets directions tell near from far, which few dimensions need.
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
