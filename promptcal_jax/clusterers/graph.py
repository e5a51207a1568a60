"""The graph clusterer: a learned metric, a graph of neighbours, and a vote on its parts."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array

from gcr_jax.arrays import check_shape, dot_rows, unit_rows
from promptcal_jax.clusterers import edges
from promptcal_jax.clusterers.confidence import cluster_confidence, label_confidence
from promptcal_jax.clusterers.dividing import divide
from promptcal_jax.clusterers.neighbours import (
    group_means,
    largest_columns,
    membership,
    most_similar,
    nearest_neighbours,
    unit,
)
from promptcal_jax.clusterers.protocol import USUAL_SHARE, Clustering, checked_inputs
from promptcal_jax.clusterers.survey import Survey, survey_embeddings
from promptcal_jax.clusterers.whitening import project, within_class_whitening

_DIRECTIONS = "exemplar_directions"
_MOST_EXEMPLARS = 20_000
_MOST_PROBES = 2000  # exemplars from which `reach` is measured
_ABOVE_CHANCE = 1.02  # the least confidence, times the clusters, that still wins a vote
_COPY_RADIUS = 0.05  # of `reach`; a new point this close to an exemplar is a copy of it


@dataclasses.dataclass(frozen=True)
class GraphClusterer:
    """Finds classes in a graph of nearest neighbours, under a metric learned from the labels.

    Attributes:
        neighbours: The edges that each point adds to the graph.

    >>> points = np.eye(32)[np.arange(90) % 3] + np.random.default_rng(0).normal(0, 0.1, (90, 32))
    >>> labels = np.where(np.arange(90) == 1, 0, -1)
    >>> found = GraphClusterer().fit(jax.random.key(0), points, labels)
    >>> found.num_clusters, found.assignments[[1, 4, 7]].tolist()
    (3, [0, 0, 0])
    """

    neighbours: int = 20

    def __post_init__(self) -> None:
        if self.neighbours < 1:
            raise ValueError(f"`neighbours` must be at least 1, not {self.neighbours}.")

    def survey(self, embeddings: Float[ArrayLike, "n d"]) -> Survey:
        """Does the part of `fit` that no label changes, so that several fits can share it."""
        rows, _ = checked_inputs(embeddings, np.full(np.shape(embeddings)[:1], -1), None)
        return survey_embeddings(_at_least_two(rows))

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
        *,
        survey: tuple[np.ndarray, ...] | None = None,
        guide: Clustering | None = None,
    ) -> Clustering:
        """Clusters on the host. The result does not depend on the order of the rows.

        `guide` is a clustering of the same items and labels in other embeddings. Its classes are
        then kept, and these embeddings only move the borders between them.
        """
        num_clusters = guide.num_clusters if guide else num_clusters
        rows, given = checked_inputs(embeddings, labels, num_clusters)
        survey = Survey._make(survey or self.survey(rows))
        distinct = survey.distinct[: len(rows)]
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        # Classes are numbered without gaps in here. Of a burst's labels, one stands for it.
        ids = np.full(len(survey.islands), -1)
        np.maximum.at(ids, distinct, given)
        classes = np.unique(ids[ids >= 0])
        ids = np.where(ids >= 0, np.searchsorted(classes, ids), -1)
        taken = np.unique(given[given >= 0])

        directions = survey.points(_at_least_two(rows))
        points = directions - survey.centre
        projection = within_class_whitening(points, survey.neighbours, ids)
        points = project(points, projection)
        near = nearest_neighbours(points, self._neighbour_count(len(points)))
        graph = edges.neighbour_graph(near.indices)
        novel = None if num_clusters is None else num_clusters - len(taken)
        if not np.ptp(points, axis=0).any():  # equal points are one class
            novel = 0
        lone = len(np.setdiff1d(survey.islands, np.append(survey.islands[ids >= 0], -1)))
        if novel is None or novel >= lone:  # or else the islands' edges say which belong together
            graph = edges.cut_between(graph, survey.islands)
        apart = edges.cut_between(graph, ids)
        if guide:
            check_shape("guide.assignments", guide.assignments, len(rows))
            start = np.full(len(ids), -1)
            np.maximum.at(start, distinct, guide.assignments)
            columns = np.concatenate([classes, np.setdiff1d(np.arange(guide.num_clusters), taken)])
            votes = membership(start, guide.num_clusters)[:, columns]
            curve, likely = guide.curve, guide.count_range
        else:
            votes, curve, likely = divide(random, apart, points, ids, novel, lone)
        winners = _winners(edges.refine_shares(apart, points, votes, ids, rounds=2), votes, ids)
        sure = cluster_confidence(graph, points, winners, ids)

        count = num_clusters or max(len(taken) + votes.shape[1] - len(classes), given.max() + 1)
        places = np.concatenate([classes, np.setdiff1d(np.arange(count), taken)])
        assignments = np.where(given >= 0, given, places[winners][distinct]).astype(np.int32)
        # Where near-copies have different labels, at most one of those can be right.
        is_overruled = assignments != places[winners][distinct]
        if guide:  # whose embeddings, unlike trained ones, have not learned the wrong labels
            judged = (given >= 0) & ~is_overruled
            sure[distinct[judged]] = guide.confidence[judged]
        elif len(classes):
            blind = _without_labels(survey, directions, near.indices.shape[1])
            sure = np.where(ids >= 0, label_confidence(*blind, winners, len(classes)), sure)
        doubted = np.where(is_overruled, 1 - sure[distinct], sure[distinct])
        doubted = doubted.clip((given < 0) * np.float32(min(_ABOVE_CHANCE / count, 1)), dtype="f4")
        kept = _exemplars(random, winners)
        fitted = {
            "origin": survey.origin,
            "lift": survey.lift,
            "centre": survey.centre,
            "projection": projection,
            "exemplars": points[kept].astype(np.float32),
            _DIRECTIONS: directions[kept].astype(np.float32),
            "exemplar_clusters": places[winners[kept]].astype(np.int32),
            "exemplar_confidence": sure[kept],
            "cluster_means": unit(group_means(points, places[winners], count)),
            "reach": _reach(random, directions[kept]),
        }
        count = int(count)
        if curve and likely:
            curve = curve._replace(count=count)
            likely = min(likely[0], count), max(likely[1], count)
        return Clustering(assignments, doubted, count, fitted, curve, likely)

    def transform(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m e"]:
        """The embeddings as unit vectors under the learned metric. Pure."""
        rows = _directions(fitted, embeddings) - fitted["centre"]
        return unit_rows(dot_rows(rows, jnp.asarray(fitted["projection"]).T))

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Weighs the neighbours' votes and the closeness to each centre, as `fit` does.

        A copy of a clustered point gets that point's cluster.
        """
        points = self.transform(fitted, embeddings)
        centers, exemplars = jnp.asarray(fitted["cluster_means"]), jnp.asarray(fitted["exemplars"])
        distances, near = _nearest(points, exemplars, self._neighbour_count(len(exemplars)))
        weights = edges.rank_weights(near.shape[1])
        clusters = jnp.asarray(fitted["exemplar_clusters"])[near]
        votes = jax.vmap(lambda row: jnp.bincount(row, weights, length=len(centers)))(clusters)
        scores = edges.cluster_scores(votes / weights.sum(), dot_rows(points, centers), jnp.log)
        is_filled = jnp.any(centers, axis=1) | (votes > 0)
        shares = jax.nn.softmax(scores, where=is_filled)
        sure = jnp.asarray(fitted["exemplar_confidence"])[near]
        if _DIRECTIONS in fitted:
            # A vote, however clear, is only as sure as the voters are of their own classes.
            trust = ((sure * weights).sum(1) / weights.sum())[:, None].clip(1e-3)
            shares = trust * shares + (1 - trust) * is_filled / is_filled.sum(1, keepdims=True)

        own = jax.nn.one_hot(clusters[:, 0], len(centers))
        sure = jnp.maximum(sure[:, :1], _ABOVE_CHANCE / len(centers))
        copied = own * sure + (1 - own) * (1 - sure) / max(len(centers) - 1, 1)
        is_copy = distances[:, :1] < _COPY_RADIUS * fitted["reach"]
        return jnp.where(is_copy & (len(centers) > 1), copied, shares)

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"]:
        """The cosine distance to the nearest clustered point, divided by its 95th percentile."""
        if _DIRECTIONS in fitted:
            points, exemplars, k = _directions(fitted, embeddings), fitted[_DIRECTIONS], 1
        else:  # version 0.1 stored no directions, and measured `reach` under the learned metric
            points, exemplars, k = self.transform(fitted, embeddings), fitted["exemplars"], 3
        exemplars = jnp.asarray(exemplars)
        distances, _ = _nearest(points, exemplars, self._neighbour_count(len(exemplars)))
        return distances[:, :k].mean(1) / fitted["reach"]

    def _neighbour_count(self, points: int) -> int:
        return max(min(self.neighbours, max(points // 5, 3), points - 1), 1)


def _directions(fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array:
    rows = jnp.asarray(embeddings, jnp.float32) - fitted["origin"]
    rows = jnp.hstack([rows, jnp.full((rows.shape[0], 1), fitted["lift"])])
    largest = jnp.abs(rows).max(1, keepdims=True)
    return unit_rows(rows / jnp.where(largest > 0, largest, 1))


def _nearest(points: Array, exemplars: Array, k: int) -> tuple[Array, Array]:
    """The cosine distances to the `k` nearest exemplars, and their rows."""
    near = jax.lax.top_k(dot_rows(points, exemplars), k)[1]
    # Differences rank the points of a tight class, whose cosines all round to 1.
    distances = jnp.square(points[:, None] - exemplars[near]).sum(2) / 2
    return jax.lax.sort_key_val(distances, near)


def _at_least_two(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) > 1 else np.repeat(rows, 2, axis=0)


def _without_labels(survey: Survey, directions: np.ndarray, k: int) -> tuple[csr_array, np.ndarray]:
    """The graph and the points under the metric that is learned from neighbours alone."""
    points = directions - survey.centre
    points = project(points, within_class_whitening(points, survey.neighbours))
    return edges.neighbour_graph(survey.neighbours[:, :k]), points


def _winners(shares: csr_array, votes: csr_array, labels: np.ndarray) -> np.ndarray:
    """Each point's cluster. A cluster that refining emptied regains its core."""
    winners = largest_columns(shares)
    for cluster in np.setdiff1d(np.arange(votes.shape[1]), winners):
        column = votes[:, [cluster]].toarray()[:, 0] * (labels < 0)
        core = (column == column.max()) & (column > 0)
        if len(np.unique(winners[~core])) == len(np.unique(winners)):
            winners[core] = cluster
    return winners


def _exemplars(random: np.random.Generator, clusters: np.ndarray) -> np.ndarray:
    """The rows that prediction keeps: all, or a sample that thins the largest clusters first."""
    order = random.permutation(len(clusters))
    order = order[np.argsort(clusters[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:_MOST_EXEMPLARS]])


def _reach(random: np.random.Generator, exemplars: np.ndarray) -> np.ndarray:
    """The cosine distance to the nearest other exemplar that 95% of them stay within."""
    probes = exemplars[random.permutation(len(exemplars))[:_MOST_PROBES]]
    distances = 1 - most_similar(probes, exemplars, 2).similarities[:, 1]
    return np.asarray(max(np.quantile(distances, USUAL_SHARE), 1e-6), np.float32)
