"""What the graph clusterer learns from embeddings before it sees a label."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from promptcal_jax.clusterers.communities import communities, resolution_ladder
from promptcal_jax.clusterers.edges import contract, neighbour_graph
from promptcal_jax.clusterers.groups import duplicate_groups, lone_blobs, separate_islands
from promptcal_jax.clusterers.neighbours import blocks, group_means, nearest_neighbours, unit
from promptcal_jax.clusterers.whitening import project, within_class_whitening

_LEAST_WIDTH_FOR_COSINE = 16
_FIRST_NEIGHBOURS = 20
_MOST_OUTLIERS = 0.1
_MOST_NODES = 5000
_COARSE_RESOLUTION = 500


class Survey(NamedTuple):
    """The part of `GraphClusterer.fit` that no label changes. Store it to regroup sooner.

    Attributes:
        origin: Subtracted from an embedding, before `lift` is appended and its length set to 1.
        lift: Lets a direction tell near from far, which few dimensions need. Otherwise 0.
        centre: Subtracted from those directions.
        distinct: Each row's distinct point. Near-duplicates share one.
        neighbours: Those of each distinct point, after whitening without labels.
        islands: Each distinct point's clearly separate piece of the graph, or -1 if it is alone.
        blobs: Each distinct point's lone blob, or -1.
        nodes: Each distinct point's node in the graph of `ladder`.
        ladder: That graph's communities at each resolution.
    """

    origin: Float[np.ndarray, " d"]
    lift: Float[np.ndarray, ""]
    centre: Float[np.ndarray, " d+1"]
    distinct: Int[np.ndarray, " n"]
    neighbours: Int[np.ndarray, "m k"]
    islands: Int[np.ndarray, " m"]
    blobs: Int[np.ndarray, " m"]
    nodes: Int[np.ndarray, " m"]
    ladder: Int[np.ndarray, "resolutions repeats nodes"]

    def points(self, embeddings: np.ndarray) -> np.ndarray:
        """The distinct points, centred."""
        points = _merged(_directions(embeddings, self.origin, self.lift), self.distinct)
        points -= self.centre
        return points


def survey_embeddings(embeddings: np.ndarray, k: int) -> Survey:
    """Finds near-duplicates, blobs, `k` neighbours and communities, for two or more rows."""
    origin, lift = np.zeros(embeddings.shape[1], np.float32), np.zeros((), np.float32)
    if embeddings.shape[1] < _LEAST_WIDTH_FOR_COSINE:
        origin = np.median(embeddings, axis=0)
        distances = np.linalg.norm((embeddings - origin).astype(float), axis=1)
        lift = np.asarray(2 * np.quantile(distances, 0.95, method="lower") or 1, np.float32)
    points = _directions(embeddings, origin, lift)
    near = nearest_neighbours(points, min(_FIRST_NEIGHBOURS, len(points) - 1))
    if lift:  # in few dimensions, points are often very close by chance
        distinct = np.unique(points, axis=0, return_inverse=True)[1]
    else:
        distinct = duplicate_groups(points, near)
    if distinct.max() + 1 in (1, len(points)):
        distinct = np.arange(len(points))
    if distinct.max() + 1 < len(points):
        points = _merged(points, distinct)
        near = nearest_neighbours(points, min(_FIRST_NEIGHBOURS, len(points) - 1))
    islands = separate_islands(near)
    blobs, sizes = lone_blobs(points, near.indices, islands), np.bincount(islands)
    is_alone = sizes[islands] == 1
    if len(np.unique(blobs[~is_alone])) == 1 and is_alone.mean() < _MOST_OUTLIERS:
        blobs[is_alone] = blobs[~is_alone][0]  # or a count of 2 would only part them from the rest
    islands[is_alone] = -1
    centre = points.mean(0, dtype=float).astype(np.float32) * (not lift)
    points -= centre
    points = project(points, within_class_whitening(points, near.indices))
    neighbours = nearest_neighbours(points, neighbour_count(k, len(points))).indices
    graph = neighbour_graph(neighbours)
    nodes = coarse_nodes(graph, blobs)
    ladder = resolution_ladder(contract(graph, nodes))
    return Survey(origin, lift, centre, distinct, neighbours, islands, blobs, nodes, ladder)


def neighbour_count(k: int, points: int) -> int:
    return min(k, max(points // 5, 3), points - 1)


def coarse_nodes(graph: csr_array, blobs: np.ndarray, least: int = 0) -> np.ndarray:
    """Numbers the points: a blob is one node, and so is each small community of a large graph."""
    nodes = np.arange(len(blobs))
    if (blobs < 0).sum() > max(_MOST_NODES, 8 * least):
        nodes = communities(graph, max(_COARSE_RESOLUTION, 2 * least))
    return np.unique(np.where(blobs < 0, nodes, len(blobs) + blobs), return_inverse=True)[1]


def _directions(embeddings: np.ndarray, origin: np.ndarray, lift: np.ndarray) -> np.ndarray:
    points = np.full((len(embeddings), len(origin) + 1), lift, np.float32)
    for rows in blocks(*points.shape):
        points[rows, :-1] = embeddings[rows] - origin
        largest = np.abs(points[rows]).max(1, keepdims=True)  # its square may overflow
        points[rows] = unit(points[rows] / np.where(largest > 0, largest, 1))
    return points


def _merged(points: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    return points if distinct.max() + 1 == len(points) else unit(group_means(points, distinct))
