"""The work of the graph clusterer that needs no labels, and can therefore be cached."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from promptcal_jax.clusterers.graph.groups import duplicate_groups, separate_islands
from promptcal_jax.clusterers.graph.whitening import project, within_class_whitening
from promptcal_jax.clusterers.neighbours import (
    Neighbours,
    blocks,
    group_means,
    membership,
    nearest_neighbours,
    unit,
)
from promptcal_jax.clusterers.progress import progress

_LEAST_WIDTH_FOR_COSINE = 16  # embeddings with fewer dimensions are compared by distance
NEIGHBOURS = 20  # how many neighbours each point gets in the survey, and by default in the graph


class Survey(NamedTuple):
    """The result of `GraphClusterer.survey`. Keep it to cluster the same embeddings again faster.

    An embedding becomes a unit vector in three steps: subtract `origin`, append `lift` as one more
    coordinate, and normalise.

    Attributes:
        origin: The median embedding if there are fewer than 16 dimensions, and otherwise zero.
        lift: With fewer than 16 dimensions, a constant that is large enough for the angles between
            the unit vectors to reflect the distances between the embeddings. Otherwise zero.
        centre: The mean of the unit vectors, subtracted before whitening. Zero if `lift` is used.
        distinct: The point that stands for each row. Near-duplicates have the same point. The
            numbering of the points does not depend on the order of the rows.
        neighbours: Each point's nearest other points, after whitening without labels.
        islands: Each point's island, a group that a clear gap separates from all other points. A
            point that is alone has -1.
    """

    origin: Float[np.ndarray, " d"]
    lift: Float[np.ndarray, ""]
    centre: Float[np.ndarray, " d+1"]
    distinct: Int[np.ndarray, " n"]
    neighbours: Int[np.ndarray, "m k"]
    islands: Int[np.ndarray, " m"]

    def points(self, embeddings: np.ndarray) -> np.ndarray:
        """Returns the points as unit vectors, each the mean of a group of near-duplicate rows."""
        order = content_order(embeddings)
        return _merged(_directions(embeddings, order, self.origin, self.lift), self.distinct[order])


def survey_embeddings(embeddings: np.ndarray) -> Survey:
    """Finds the near-duplicates, the neighbours and the islands. Needs at least two rows."""
    origin, lift = _origin_and_lift(embeddings)
    order = content_order(embeddings)
    points = _directions(embeddings, order, origin, lift)
    near = _first_neighbours(points)
    distinct = _distinct(points, near, lift)
    if distinct.max() + 1 in (1, len(points)):  # merging would leave one point, or change nothing
        distinct = np.arange(len(points))
    else:
        points = _merged(points, distinct)
        near = _first_neighbours(points)
    islands = separate_islands(near)
    islands[np.bincount(islands)[islands] == 1] = -1
    centre = points.mean(0, dtype=float).astype(np.float32) * (not lift)
    points -= centre
    points = project(points, within_class_whitening(points, near.indices))
    neighbours = _first_neighbours(points).indices
    return Survey(origin, lift, centre, distinct[np.argsort(order)], neighbours, islands)


def duplicate_rows(embeddings: np.ndarray) -> list[list[int]]:
    """Returns the groups of rows that are duplicates or near-duplicates, the largest first."""
    if len(embeddings) < 2:
        return []
    order = content_order(embeddings)
    origin, lift = _origin_and_lift(embeddings)
    points = _directions(embeddings, order, origin, lift)
    copies = np.unique(embeddings[order], axis=0, return_inverse=True)[1]
    near_copies = _distinct(points, _first_neighbours(points), lift)
    # Very large groups are taken for tight classes and left unmerged, even if they are exact
    # copies. So use whichever of the two groupings has fewer groups.
    groups = membership(min(copies, near_copies, key=np.max)[np.argsort(order)]).T.tocsr()
    rows = (part.tolist() for part in np.split(groups.indices, groups.indptr[1:-1]))
    return sorted((part for part in rows if len(part) > 1), key=lambda part: (-len(part), part))


def content_order(embeddings: np.ndarray) -> Int[np.ndarray, " n"]:
    """Returns an order of the rows that depends only on their values, not on their positions."""
    axis = np.random.default_rng(0).standard_normal(embeddings.shape[1])
    parts = progress(blocks(*embeddings.shape), "sorting")
    # A matrix product would round a row differently, depending on its position.
    keys = [(embeddings[rows] * axis).sum(1) for rows in parts]
    return np.argsort(np.concatenate(keys), kind="stable")


def _first_neighbours(points: np.ndarray) -> Neighbours:
    return nearest_neighbours(points, min(NEIGHBOURS, len(points) - 1))


def _distinct(points: np.ndarray, near: Neighbours, lift: np.ndarray) -> np.ndarray:
    """Returns a group number for each point. Duplicates get the same number."""
    if lift:  # in few dimensions points are often close by chance, so merge only exact copies
        return np.unique(points, axis=0, return_inverse=True)[1]
    return duplicate_groups(points, near)


def _origin_and_lift(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `origin` and the `lift` of a `Survey`."""
    if embeddings.shape[1] >= _LEAST_WIDTH_FOR_COSINE:
        return np.zeros(embeddings.shape[1], np.float32), np.zeros((), np.float32)
    origin = np.median(embeddings, axis=0)
    distances = np.linalg.norm((embeddings - origin).astype(float), axis=1)
    return origin, np.asarray(2 * np.quantile(distances, 0.95, method="lower") or 1, np.float32)


def _directions(
    embeddings: np.ndarray, order: np.ndarray, origin: np.ndarray, lift: np.ndarray
) -> np.ndarray:
    """Returns the rows as unit vectors, in the given order."""
    points = np.full((len(embeddings), len(origin) + 1), lift, np.float32)
    for rows in progress(blocks(*points.shape), "scaling"):
        points[rows, :-1] = embeddings[order[rows]] - origin
        largest = np.abs(points[rows]).max(1, keepdims=True)  # or squares might overflow
        points[rows] = unit(points[rows] / np.where(largest > 0, largest, 1))
    return points


def _merged(points: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    return points if distinct.max() + 1 == len(points) else unit(group_means(points, distinct))
