"""Semi-supervised k-means (Vaze et al., "Generalized Category Discovery", CVPR 2022)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from gcr_jax._internal.arrays import as_labels, check_shape, dot_rows
from gcr_jax._internal.mesh import on_mesh
from gcr_jax._internal.platforms import by_platform


class KMeans(NamedTuple):
    """The result of `semi_supervised_kmeans`, from the restart with the lowest inertia.

    Attributes:
        assignments: Each point's cluster. Cluster c holds the points labelled c.
        centers: The clusters' centres.
        inertia: The sum of the squared distances from the points to their centres.
        iterations: The number of updates that the restart made.
        converged: Whether the restart met `tolerance` within `max_iterations`.
    """

    assignments: Int[Array, " n"]
    centers: Float[Array, "k d"]
    inertia: Float[Array, ""]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


class _Problem(NamedTuple):
    points: Array
    squared_lengths: Array
    labels: Array

    def distances(self, centers: Array) -> Array:
        cross = dot_rows(self.points, centers)
        return jax.nn.relu(self.squared_lengths[:, None] - 2 * cross + jnp.square(centers).sum(1))

    def assign(self, centers: Array) -> Array:
        return jnp.where(self.labels >= 0, self.labels, self.distances(centers).argmin(1))

    def means(self, assignments: Array, fallback: Array) -> tuple[Array, Array]:
        """Returns each cluster's mean (its `fallback` if empty), and whether it has members."""
        count = len(fallback)
        sizes = jax.ops.segment_sum(jnp.ones_like(assignments), assignments, count)[:, None]
        sums = by_platform(
            cpu=lambda: jax.ops.segment_sum(self.points, assignments, count),
            # A product, unlike a scatter, sums in a fixed order on a GPU.
            plain=lambda: jnp.matmul(
                jax.nn.one_hot(assignments, count, axis=0), self.points, precision="highest"
            ),
        )
        return jnp.where(sizes > 0, sums / jnp.maximum(sizes, 1), fallback), sizes[:, 0] > 0


@on_mesh()
def semi_supervised_kmeans(
    key: PRNGKeyArray,
    points: Float[ArrayLike, "n d"],
    labels: Int[ArrayLike, " n"],
    num_clusters: int,
    *,
    restarts: int = 10,
    max_iterations: int = 200,
    tolerance: float = 1e-4,
    seeding_trials: int = 1,
) -> KMeans:
    """Runs k-means in which labelled points stay in their class.

    A known class starts at the mean of its labelled points, and the other centres are seeded by
    k-means++. Without labels this is ordinary k-means++.

    Args:
        key: Seeds the choice of the initial centres.
        points: The points to cluster, by Euclidean distance.
        labels: Each point's class, below `num_clusters`, or -1 if it is unlabelled. Under `jit` a
            higher label cannot be refused, and makes the `inertia` NaN.
        num_clusters: The number of clusters, known and novel together. A cluster that loses all
            its points keeps its last centre.
        restarts: The number of runs from different initial centres. They run one after another,
            and the run with the lowest inertia is returned.
        max_iterations: The most updates that one run may make.
        tolerance: A run ends when the distances that the centres moved in an update, summed and
            then squared, are below this.
        seeding_trials: The number of candidates drawn for each initial centre. The candidate that
            lowers the inertia most is kept. The published protocol draws one.

    >>> points = jnp.array([[0.0], [1.0], [10.0], [11.0]])
    >>> found = semi_supervised_kmeans(jax.random.key(0), points, jnp.array([1, -1, -1, -1]), 2)
    >>> found.assignments.tolist(), float(found.inertia)
    ([1, 1, 0, 0], 1.0)
    """
    check_shape("points", points := jnp.asarray(points, jnp.float32), None, None)
    checked = as_labels("labels", labels, len(points))
    counts = {
        "len(points)": len(points),
        "num_clusters": num_clusters,
        "restarts": restarts,
        "max_iterations": max_iterations,
        "seeding_trials": seeding_trials,
    }
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"`{name}` must be at least 1, not {count}.")
    if not isinstance(highest := checked.max(), jax.core.Tracer) and highest >= num_clusters:
        raise ValueError(f"`labels` holds class {highest}, but `num_clusters` is {num_clusters}.")
    keys = jax.random.split(key, restarts)
    return _best_run(keys, points, checked, max_iterations, tolerance, num_clusters, seeding_trials)


@functools.partial(jax.jit, static_argnames=("num_clusters", "trials"))
def _best_run(
    keys: Array,
    points: Array,
    labels: Array,
    max_iterations: int,
    tolerance: float,
    num_clusters: int,
    trials: int,
) -> KMeans:
    # Centre the points, since |x|² - 2x·c + |c|² loses precision far from the origin.
    offset = points.mean(0)
    points = points - offset
    problem = _Problem(points, jnp.square(points).sum(1), labels)
    class_means, known = problem.means(labels, jnp.zeros((num_clusters, points.shape[1])))

    def keep_better(best: KMeans, key: Array) -> tuple[KMeans, None]:
        centers = _seed(key, problem, class_means, known, trials)
        run = _lloyd(problem, centers, max_iterations, tolerance)
        keep = best.inertia <= run.inertia  # False for the initial NaN, so the first run wins
        return jax.tree.map(lambda old, new: jnp.where(keep, old, new), best, run), None

    nothing = KMeans(labels, class_means, jnp.float32(jnp.nan), jnp.int32(0), jnp.array(False))
    best, _ = jax.lax.scan(keep_better, nothing, keys)
    return best._replace(centers=best.centers + offset)


def _seed(key: Array, problem: _Problem, centers: Array, known: Array, trials: int) -> Array:
    """Seeds the centres of the novel clusters from the unlabelled points, by k-means++."""
    free = problem.labels < 0

    def add(place: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centers, nearest = state
        weights = jnp.where(free & jnp.isfinite(nearest), nearest, 0.0)
        # All weights are zero if there is no centre yet, or if every point lies on a centre. Then
        # draw uniformly from the unlabelled points, or from all points if none is unlabelled.
        weights = jnp.where(weights.any(), weights, free | ~free.any())
        drawn = jax.random.choice(jax.random.fold_in(key, place), len(free), (trials,), p=weights)
        after = jnp.minimum(nearest[:, None], problem.distances(problem.points[drawn]))
        best = after.sum(0, where=free[:, None]).argmin()
        return centers.at[novel_last[place]].set(problem.points[drawn[best]]), after[:, best]

    novel_last = jnp.argsort(~known, stable=True)
    nearest = problem.distances(centers).min(1, where=known, initial=jnp.inf)
    return jax.lax.fori_loop(known.sum(), len(centers), add, (centers, nearest))[0]


def _lloyd(problem: _Problem, centers: Array, max_iterations: int, tolerance: float) -> KMeans:
    """Runs Lloyd's algorithm. No iteration raises the inertia, so the last one is returned."""

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        _, iterations, converged = state
        return (iterations < max_iterations) & ~converged

    def update(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centers, iterations, _ = state
        moved, _ = problem.means(problem.assign(centers), centers)
        return (
            moved,
            iterations + 1,
            jnp.linalg.norm(moved - centers, axis=1).sum() ** 2 < tolerance,
        )

    centers, iterations, converged = jax.lax.while_loop(
        unfinished, update, (centers, jnp.int32(0), jnp.array(False))
    )
    assignments = problem.assign(centers)
    inertia = jnp.take_along_axis(problem.distances(centers), assignments[:, None], 1).sum()
    return KMeans(assignments, centers, inertia, iterations, converged)
