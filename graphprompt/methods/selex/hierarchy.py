"""SelEx's clusters: balanced semi-supervised k-means, and coarser groups of its centres."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

_ITERATIONS = 10  # in each phase


class Hierarchy(NamedTuple):
    """Each image's cluster at each level, and that cluster's distance to the nearest other."""

    groups: np.ndarray
    radii: np.ndarray


class Clusters(NamedTuple):
    inertia: float
    assignments: np.ndarray
    centers: np.ndarray


def level_sizes(known: int, classes: int) -> list[int]:
    """The number of clusters at each level. The known and novel counts are halved separately."""
    sizes, novel = [classes], classes - known
    while known > 1:
        known, novel = known // 2, max(novel // 2, 1)
        sizes.append(min(known + novel, classes))
    return sizes


def build_hierarchy(points: np.ndarray, finest: Clusters, sizes: list[int]) -> Hierarchy:
    """Groups the finest level's centres by plain k-means, once for each coarser level."""
    from sklearn.cluster import KMeans  # slow to import

    groups, centers = [finest.assignments], [finest.centers]
    for size in sizes[1:]:
        coarse = KMeans(size, n_init=1, random_state=0).fit(finest.centers)
        groups.append(coarse.labels_[finest.assignments])
        centers.append(_means(points, groups[-1], coarse.cluster_centers_))
    radii = [_to_nearest_other(own)[rows] for rows, own in zip(groups, centers, strict=True)]
    return Hierarchy(np.stack(groups, 1).astype(np.int32), np.stack(radii, 1).astype(np.float32))


def balanced_kmeans(
    random: np.random.Generator,
    points: np.ndarray,
    labels: np.ndarray,
    count: int,
    *,
    restarts: int = 1,
    balance: bool = True,
) -> Clusters:
    """Semi-supervised k-means that starts from clusters of equal size.

    Labelled points always stay in their class. In the first phase, the known classes' centres are
    fixed and overfull clusters give points away. The second phase has neither constraint. The
    iteration with the lowest inertia is returned.
    """
    free = labels < 0
    runs: list[Clusters] = []
    labelled = np.bincount(labels[~free], minlength=count)
    room = -(-len(points) // count) - labelled
    for _ in range(restarts):
        centers = _first_centers(random, points, labels, labelled > 0)
        for is_first_phase in (True, False):
            for iteration in range(_ITERATIONS):
                distances = _squared_distances(points, centers)
                assignments = np.where(free, distances.argmin(1), labels)
                inertia = float(distances[np.arange(len(points)), assignments].sum())
                for _ in range(iteration if balance and is_first_phase else 0):
                    assignments[free] = _rebalanced(distances[free], assignments[free], room)
                moved = _means(points, assignments, centers)
                if is_first_phase:
                    moved[labelled > 0] = centers[labelled > 0]
                runs = [min([*runs, Clusters(inertia, assignments, moved)], key=lambda x: x[0])]
                shift, centers = np.linalg.norm(moved - centers, axis=1).sum(), moved
                if shift**2 < 1e-4:
                    break
    return runs[0]


def _first_centers(
    random: np.random.Generator, points: np.ndarray, labels: np.ndarray, is_known: np.ndarray
) -> np.ndarray:
    """The known classes' means, and k-means++ among the unlabelled points for the others."""
    given, centers = labels >= 0, np.zeros((len(is_known), points.shape[1]), np.float32)
    centers = _means(points[given], labels[given], centers)
    pool = points if given.all() else points[~given]
    nearest = _squared_distances(pool, centers[is_known]).min(1, initial=4)
    for cluster in np.flatnonzero(~is_known):
        odds = nearest.astype(np.float64) + 1e-12
        centers[cluster] = pool[random.choice(len(pool), p=odds / odds.sum())]
        nearest = np.minimum(nearest, _squared_distances(pool, centers[[cluster]])[:, 0])
    return centers


def _rebalanced(distances: np.ndarray, assignments: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Overfull clusters keep their nearest points. The others go to the nearest one with room."""
    is_open = np.bincount(assignments, minlength=len(room)) < room
    if not is_open.any():
        return assignments
    order = np.lexsort((distances[np.arange(len(distances)), assignments], assignments))
    ranks = np.arange(len(order)) - np.searchsorted(assignments[order], assignments[order])
    released, moved = order[ranks >= room[assignments[order]]], assignments.copy()
    moved[released] = np.where(is_open, distances[released], np.inf).argmin(1)
    return moved


def _means(points: np.ndarray, clusters: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Each cluster's mean, or its row of `fallback` if it is empty."""
    ones, shape = np.ones(len(points), np.float32), (len(fallback), len(points))
    members = sparse.csr_array((ones, (clusters, np.arange(len(points)))), shape)
    sizes = members.sum(1)[:, None]
    return np.where(sizes > 0, members @ points / np.maximum(sizes, 1), fallback)


def _squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The squared distance from each point to each centre. The points must have unit length."""
    return np.maximum(1 - 2 * points @ centers.T + np.square(centers).sum(1), 0)


def _to_nearest_other(centers: np.ndarray) -> np.ndarray:
    others = ~np.eye(len(centers), dtype=bool)
    return cdist(centers, centers).min(1, where=others, initial=2)
