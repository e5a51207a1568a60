"""Nearest-neighbour search and other NumPy operations that never hold an n × n matrix."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from promptcal_jax.clusterers.progress import progress

_MOST_EXACT = 12_000  # with more points than this, the approximate search is the cheaper one
_POINTS_PER_CELL = 400  # the mean size of a k-means cell in the approximate search
_PROBED_CELLS = 12  # how many of its nearest cells are searched for each point
_SAMPLE_PER_CELL = 32  # the cells' centres are fitted to a sample of this many points per cell
_BLOCK = 2**22  # the most elements in a temporary array


class Neighbours(NamedTuple):
    """Each point's nearest other points, the nearest first."""

    indices: Int[np.ndarray, "n k"]
    similarities: Float[np.ndarray, "n k"]


def nearest_neighbours(points: Float[np.ndarray, "n d"], k: int) -> Neighbours:
    """Finds the `k` nearest other points of each unit vector. Runs on the host.

    The search is exact up to 12,000 points. More are divided into k-means cells of about 400, and
    each point is compared with the members of its 12 nearest cells.

    >>> nearest_neighbours(np.array([[1.0, 0.0], [0.8, 0.6], [0.0, 1.0]]), 1).indices.tolist()
    [[1], [0], [1]]
    """
    points = np.asarray(points, np.float32)
    if not 0 < k < len(points):
        raise ValueError(f"`k` must be from 1 to {len(points) - 1}, not {k}.")
    indices, similarities = (
        most_similar(points, points, k + 1)
        if len(points) <= _MOST_EXACT
        else _search_cells(points, k + 1)
    )
    # Among equal points, a point need not come first in its own list, or appear in it at all.
    itself = indices == np.arange(len(points))[:, None]
    itself[~itself.any(1), -1] = True
    return Neighbours(indices[~itself].reshape(-1, k), similarities[~itself].reshape(-1, k))


def most_similar(queries: np.ndarray, points: np.ndarray, k: int) -> Neighbours:
    """Finds, for each query, the `k` points with the greatest dot product."""
    indices, similarities = np.zeros((len(queries), k), np.int32), np.zeros((len(queries), k), "f4")
    for rows in progress(blocks(len(queries), len(points)), "finding neighbours"):
        indices[rows], similarities[rows] = _top(queries[rows] @ points.T, k)
    return Neighbours(indices, similarities)


def blocks(rows: int, width: int) -> list[slice]:
    """Splits the rows of a [rows, width] array into slices that each take little memory."""
    step = max(_BLOCK // max(width, 1), 1)
    return [slice(first, first + step) for first in range(0, rows, step)]


def unit(rows: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A zero row stays zero."""
    return rows / np.maximum(np.sqrt(np.einsum("nd,nd->n", rows, rows)), 1e-18)[:, None]


def membership(groups: np.ndarray, count: int | None = None) -> scipy.sparse.csr_array:
    """Returns a sparse one-hot [points, groups] matrix. A point of group -1 gets a zero row."""
    rows = np.flatnonzero(groups >= 0).astype(np.int32)
    places = rows, groups[rows].astype(np.int32)
    shape = len(groups), groups.max() + 1 if count is None else count
    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), places), shape=shape)


def group_means(points: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """Returns the mean of each group's points. The mean of an empty group is zero."""
    members = membership(groups, count)
    return (members.T @ points) / np.maximum(members.sum(0), 1)[:, None]


def largest_columns(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """Returns each row's `argmax`. SciPy's own sparse `argmax` is a slow Python loop."""
    return np.concatenate([matrix[rows].toarray().argmax(1) for rows in blocks(*matrix.shape)])


def silhouettes(
    points: np.ndarray, clusters: np.ndarray, sums: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Returns each unit vector's silhouette by cosine distance (Rousseeuw, 1987).

    This takes linear time, because the mean cosine distance to a cluster follows from the sum of
    its points (`sums`) and their number (`sizes`).
    """
    found = []
    for rows in blocks(len(points), len(sums)):
        dots, size = points[rows] @ sums.T, sizes[clusters[rows]]
        place = np.arange(len(dots)), clusters[rows]
        own = (size - dots[place]) / np.maximum(size - 1, 1)
        distances = np.where(sizes > 0, 1 - dots / np.maximum(sizes, 1, dtype=np.float32), 2)
        distances[place] = 2
        other = distances.min(1)
        found.append((size > 1) * (other - own) / np.maximum(own, other).clip(1e-6))
    return np.concatenate(found).clip(-1, 1)


def _top(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    columns = np.argpartition(scores, -k, axis=1)[:, -k:] if k > 1 else scores.argmax(1)[:, None]
    values = np.take_along_axis(scores, columns, 1)
    order = np.argsort(-values, axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1), np.take_along_axis(values, order, 1)


def _search_cells(points: np.ndarray, k: int) -> Neighbours:
    """Finds approximate neighbours by searching only each point's nearest k-means cells.

    The loop is over cells rather than points, so that the work is done in large matrix products.
    """
    centres = _cell_centres(points)
    probed = most_similar(points, centres, _PROBED_CELLS).indices
    members = membership(probed[:, 0], len(centres)).T.tocsr()
    indices = np.zeros((len(points), k), np.int32)
    similarities = np.full((len(points), k), -np.inf, np.float32)
    # A point's own cell is searched first. Most other cells then hold no closer neighbour, and
    # their scores need no sorting.
    for probes in (probed[:, :1], probed[:, 1:]):
        visitors = membership(probes.ravel(), len(centres)).T.tocsr()
        for cell in progress(
            np.flatnonzero(np.diff(members.indptr)).tolist(), "finding neighbours"
        ):
            inside = members.indices[members.indptr[cell] : members.indptr[cell + 1]]
            asking = visitors.indices[visitors.indptr[cell] : visitors.indptr[cell + 1]]
            candidates = points[inside].T
            for block in blocks(len(asking), len(inside)):
                rows = asking[block] // probes.shape[1]
                scores = points[rows] @ candidates
                better = scores.max(1) > similarities[rows, -1]
                rows, scores = rows[better], scores[better]
                columns, similarities[rows] = _top(np.hstack([similarities[rows], scores]), k)
                kept = np.take_along_axis(indices[rows], np.minimum(columns, k - 1), 1)
                indices[rows] = np.where(columns < k, kept, inside[np.maximum(columns - k, 0)])
    short = np.isinf(similarities[:, -1])  # these points' cells held fewer than k points
    indices[short], similarities[short] = most_similar(points[short], points, k)
    return Neighbours(indices, similarities)


def _cell_centres(points: np.ndarray) -> np.ndarray:
    count = len(points) // _POINTS_PER_CELL
    sample = points[np.random.default_rng(0).permutation(len(points))[: count * _SAMPLE_PER_CELL]]
    centres = sample[:count]
    for _ in range(5):
        centres = unit(group_means(sample, most_similar(sample, centres, 1).indices[:, 0], count))
    return centres
