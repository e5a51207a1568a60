"""What the graph clusterer learns from embeddings before it sees a label."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from promptcal_jax.clusterers.groups import duplicate_groups, separate_islands
from promptcal_jax.clusterers.neighbours import (
    Neighbours,
    blocks,
    group_means,
    membership,
    nearest_neighbours,
    unit,
)
from promptcal_jax.clusterers.progress import progress
from promptcal_jax.clusterers.whitening import project, within_class_whitening

_LEAST_WIDTH_FOR_COSINE = 16
_FIRST_NEIGHBOURS = 20


class Survey(NamedTuple):
    """The part of `GraphClusterer.fit` that no label changes. Store it to regroup sooner.

    Attributes:
        origin: Subtracted from an embedding, before `lift` is appended and its length set to 1.
        lift: Lets a direction tell near from far, which few dimensions need. Otherwise 0.
        centre: Subtracted from those directions.
        distinct: Each row's distinct point. Near-duplicates share one. The numbers do not depend
            on the order of the rows, and so neither does anything that is computed from them.
        neighbours: The nearest others of each distinct point, after whitening without labels.
        islands: Each distinct point's clearly separate piece of the graph, or -1 if it is alone.
    """

    origin: Float[np.ndarray, " d"]
    lift: Float[np.ndarray, ""]
    centre: Float[np.ndarray, " d+1"]
    distinct: Int[np.ndarray, " n"]
    neighbours: Int[np.ndarray, "m k"]
    islands: Int[np.ndarray, " m"]

    def points(self, embeddings: np.ndarray) -> np.ndarray:
        """The distinct points, as unit vectors."""
        order = content_order(embeddings)
        return _merged(_directions(embeddings, order, self.origin, self.lift), self.distinct[order])


def survey_embeddings(embeddings: np.ndarray) -> Survey:
    """Finds near-duplicates, neighbours and islands, for two or more rows."""
    origin, lift = _frame(embeddings)
    order = content_order(embeddings)
    points = _directions(embeddings, order, origin, lift)
    near = _first_neighbours(points)
    distinct = _distinct(points, near, lift)
    if distinct.max() + 1 in (1, len(points)):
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
    """The groups of rows that are copies or near-copies, the largest first. Runs on the host."""
    if len(embeddings) < 2:
        return []
    order = content_order(embeddings)
    origin, lift = _frame(embeddings)
    points = _directions(embeddings, order, origin, lift)
    copies = np.unique(embeddings[order], axis=0, return_inverse=True)[1]
    near_copies = _distinct(points, _first_neighbours(points), lift)
    # Very long runs of near-copies are taken for tight classes, but exact copies always count.
    groups = membership(min(copies, near_copies, key=np.max)[np.argsort(order)]).T.tocsr()
    rows = (part.tolist() for part in np.split(groups.indices, groups.indptr[1:-1]))
    return sorted((part for part in rows if len(part) > 1), key=lambda part: (-len(part), part))


def content_order(embeddings: np.ndarray) -> Int[np.ndarray, " n"]:
    """Sorts the rows along a fixed direction, which gives the same sequence from any order."""
    axis = np.random.default_rng(0).standard_normal(embeddings.shape[1])
    parts = progress(blocks(*embeddings.shape), "sorting")
    # A matrix product would round a row differently, depending on its position.
    keys = [(embeddings[rows] * axis).sum(1) for rows in parts]
    return np.argsort(np.concatenate(keys), kind="stable")


def _first_neighbours(points: np.ndarray) -> Neighbours:
    return nearest_neighbours(points, min(_FIRST_NEIGHBOURS, len(points) - 1))


def _distinct(points: np.ndarray, near: Neighbours, lift: np.ndarray) -> np.ndarray:
    if lift:  # in few dimensions, points are often very close by chance
        return np.unique(points, axis=0, return_inverse=True)[1]
    return duplicate_groups(points, near)


def _frame(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `origin` and `lift` of a `Survey`."""
    if embeddings.shape[1] >= _LEAST_WIDTH_FOR_COSINE:
        return np.zeros(embeddings.shape[1], np.float32), np.zeros((), np.float32)
    origin = np.median(embeddings, axis=0)
    distances = np.linalg.norm((embeddings - origin).astype(float), axis=1)
    return origin, np.asarray(2 * np.quantile(distances, 0.95, method="lower") or 1, np.float32)


def _directions(
    embeddings: np.ndarray, order: np.ndarray, origin: np.ndarray, lift: np.ndarray
) -> np.ndarray:
    points = np.full((len(embeddings), len(origin) + 1), lift, np.float32)
    for rows in progress(blocks(*points.shape), "scaling"):
        points[rows, :-1] = embeddings[order[rows]] - origin
        largest = np.abs(points[rows]).max(1, keepdims=True)  # its square may overflow
        points[rows] = unit(points[rows] / np.where(largest > 0, largest, 1))
    return points


def _merged(points: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    return points if distinct.max() + 1 == len(points) else unit(group_means(points, distinct))
