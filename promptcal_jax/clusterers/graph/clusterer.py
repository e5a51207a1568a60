"""The graph clusterer: spectral clustering of a neighbour graph, under a learned metric."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array

from gcr_jax._internal.arrays import check_shape, dot_rows, unit_rows
from promptcal_jax.clusterers.graph import edges
from promptcal_jax.clusterers.graph.confidence import cluster_confidence, label_confidence
from promptcal_jax.clusterers.graph.dividing import Division, divide
from promptcal_jax.clusterers.graph.exemplars import (
    choose_exemplars,
    measure_reach,
    nearest_exemplars,
)
from promptcal_jax.clusterers.graph.labels import Labels
from promptcal_jax.clusterers.graph.survey import NEIGHBOURS, Survey, survey_embeddings
from promptcal_jax.clusterers.graph.whitening import project, within_class_whitening
from promptcal_jax.clusterers.neighbours import (
    group_means,
    largest_columns,
    membership,
    nearest_neighbours,
    unit,
)
from promptcal_jax.clusterers.protocol import Clustering, checked_inputs

_DIRECTIONS = "exemplar_directions"  # a fitted array that version 0.1 did not store
# A confidence is at least this multiple of chance, so the assigned cluster stays the most probable.
_ABOVE_CHANCE = 1.02
_COPY_RADIUS = 0.05  # a new point within this fraction of `reach` of an exemplar is a copy of it


class _Metric(NamedTuple):
    """The points as unit vectors before (`directions`) and after the learned `projection`."""

    directions: np.ndarray
    projection: np.ndarray
    points: np.ndarray


@dataclasses.dataclass(frozen=True)
class GraphClusterer:
    """Finds classes in a graph of nearest neighbours, under a metric learned from the labels.

    This is the default clusterer of `discover`. It can estimate the number of classes, counts
    near-duplicates as one point, and never holds an n × n matrix. Embeddings are compared by
    cosine, or by distance if they have fewer than 16 dimensions.

    Attributes:
        neighbours: How many nearest neighbours each point is joined to, at least 1. A small
            collection uses fewer: at most a fifth of its points, or 3.

    >>> points = np.eye(32)[np.arange(90) % 3] + np.random.default_rng(0).normal(0, 0.1, (90, 32))
    >>> labels = np.where(np.arange(90) == 1, 0, -1)
    >>> found = GraphClusterer().fit(jax.random.key(0), points, labels)
    >>> found.num_clusters, found.assignments[[1, 4, 7]].tolist()
    (3, [0, 0, 0])
    """

    neighbours: int = NEIGHBOURS

    def __post_init__(self) -> None:
        if self.neighbours < 1:
            raise ValueError(f"`neighbours` must be at least 1, not {self.neighbours}.")

    def survey(self, embeddings: Float[ArrayLike, "n d"]) -> Survey:
        """Does the part of `fit` that needs no labels, such as finding near-duplicates.

        Pass the result to `fit` as `survey`, to cluster the same embeddings again in less time.
        """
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
        """Clusters the embeddings on the host. The order of the rows does not affect the result.

        Args:
            key: Seeds the random draws.
            embeddings: Finite vectors, at any scale.
            labels: Each row's class, or -1 if it is unlabelled. A labelled row keeps its class.
            num_clusters: The number of classes, known and novel together. None estimates it.
            survey: The result of `survey` for these embeddings. By default it is computed here.
            guide: A clustering of the same items and labels, made from another model's embeddings.
                Its classes and their number are kept, and `embeddings` only move the borders
                between them.
        """
        num_clusters = guide.num_clusters if guide else num_clusters
        rows, row_labels = checked_inputs(embeddings, labels, num_clusters)
        survey = Survey._make(survey or self.survey(rows))
        given = Labels(row_labels, survey)
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))

        metric = _learn_metric(survey, survey.points(_at_least_two(rows)), given.of_points)
        novel = _novel_count(metric.points, given, num_clusters)
        graph, least_novel = self._build_graph(metric.points, survey.islands, given, novel)
        cut_graph = edges.cut_between(graph, given.of_points)
        if guide:
            division = _division_of(guide, given)
        else:
            division = divide(random, cut_graph, metric.points, given.of_points, novel, least_novel)
        clusters = _refine(cut_graph, metric.points, division.votes, given.of_points)

        count = int(num_clusters or given.outer_count(division.votes.shape[1]))
        numbers = given.outer_numbers(count)[clusters]
        confidence = cluster_confidence(graph, metric.points, clusters, given.of_points)
        if guide:
            # `embeddings` may come from a model that was trained on the labels, wrong ones
            # included. The guide's were not, so the guide is the better judge of a label.
            judged = row_labels == numbers[given.point_of_row]
            confidence[given.point_of_row[judged]] = guide.confidence[judged]
        elif given.known:
            of_labels = self._judge_labels(survey, metric.directions, clusters, given.known)
            confidence = np.where(given.of_points >= 0, of_labels, confidence)

        fitted = _fitted_arrays(random, survey, metric, numbers, confidence, count)
        assignments, confidence = _per_row(given, numbers, confidence, count)
        return Clustering(assignments, confidence, count, fitted, *_estimate_at(division, count))

    def transform(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m e"]:
        """Returns the embeddings as unit vectors under the learned metric. Works under `jit`."""
        rows = _directions(fitted, embeddings) - fitted["centre"]
        return unit_rows(dot_rows(rows, jnp.asarray(fitted["projection"]).T))

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Returns each new point's probability for each cluster. Works under `jit`.

        The probabilities combine a vote of the nearest clustered points with the similarity to each
        cluster's centre. A copy of a clustered point gets that point's cluster and confidence.
        """
        points = self.transform(fitted, embeddings)
        centers, exemplars = jnp.asarray(fitted["cluster_means"]), jnp.asarray(fitted["exemplars"])
        distances, near = nearest_exemplars(
            points, exemplars, self._neighbour_count(len(exemplars))
        )
        weights = edges.rank_weights(near.shape[1])
        clusters = jnp.asarray(fitted["exemplar_clusters"])[near]
        votes = jax.vmap(lambda row: jnp.bincount(row, weights, length=len(centers)))(clusters)
        logits = edges.cluster_logits(votes / weights.sum(), dot_rows(points, centers), jnp.log)
        is_filled = jnp.any(centers, axis=1) | (votes > 0)
        voted = jax.nn.softmax(logits, where=is_filled)
        confidence = jnp.asarray(fitted["exemplar_confidence"])[near]
        if _DIRECTIONS in fitted:  # models of version 0.1 keep predicting without this step
            # Even a unanimous vote is only as reliable as the voters' own assignments, so mix it
            # with a uniform distribution according to their confidence.
            trust = ((confidence * weights).sum(1) / weights.sum())[:, None].clip(1e-3)
            voted = trust * voted + (1 - trust) * is_filled / is_filled.sum(1, keepdims=True)

        own = jax.nn.one_hot(clusters[:, 0], len(centers))
        confidence = jnp.maximum(confidence[:, :1], _ABOVE_CHANCE / len(centers))
        copied = own * confidence + (1 - own) * (1 - confidence) / max(len(centers) - 1, 1)
        is_copy = distances[:, :1] < _COPY_RADIUS * fitted["reach"]
        return jnp.where(is_copy & (len(centers) > 1), copied, voted)

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"]:
        """Returns how far each new point is from the clustered points. Works under `jit`.

        This is the cosine distance to the nearest clustered point, divided by the 95th percentile
        of that distance among the clustered points themselves. Above 1, a point is unfamiliar.
        """
        if _DIRECTIONS in fitted:
            points, exemplars, k = _directions(fitted, embeddings), fitted[_DIRECTIONS], 1
        else:  # version 0.1 averaged three distances, under the learned metric
            points, exemplars, k = self.transform(fitted, embeddings), fitted["exemplars"], 3
        exemplars = jnp.asarray(exemplars)
        distances, _ = nearest_exemplars(points, exemplars, self._neighbour_count(len(exemplars)))
        return distances[:, :k].mean(1) / fitted["reach"]

    def _neighbour_count(self, points: int) -> int:
        return max(min(self.neighbours, max(points // 5, 3), points - 1), 1)

    def _build_graph(
        self, points: np.ndarray, islands: np.ndarray, given: Labels, novel: int | None
    ) -> tuple[csr_array, int]:
        """Returns the graph of nearest neighbours, and the number of islands without a label.

        Each such island is at least one novel class, so the edges between islands are cut. If
        `novel` allows fewer classes, the edges stay, to show which islands belong together.
        """
        near = nearest_neighbours(points, self._neighbour_count(len(points)))
        graph = edges.neighbour_graph(near.indices)
        unlabelled = len(np.setdiff1d(islands, np.r_[islands[given.of_points >= 0], -1]))
        if novel is None or novel >= unlabelled:
            graph = edges.cut_between(graph, islands)
        return graph, unlabelled

    def _judge_labels(
        self, survey: Survey, directions: np.ndarray, clusters: np.ndarray, known: int
    ) -> np.ndarray:
        """Returns the probability that each point's label is right.

        The metric is learned again without labels, because the first has fitted the wrong ones.
        """
        graph = edges.neighbour_graph(survey.neighbours[:, : self._neighbour_count(len(clusters))])
        return label_confidence(graph, _learn_metric(survey, directions).points, clusters, known)


def _at_least_two(rows: np.ndarray) -> np.ndarray:
    """Repeats a single row, so that it has a neighbour."""
    return rows if len(rows) > 1 else np.repeat(rows, 2, axis=0)


def _learn_metric(
    survey: Survey, directions: np.ndarray, labels: np.ndarray | None = None
) -> _Metric:
    centred = directions - survey.centre
    projection = within_class_whitening(centred, survey.neighbours, labels)
    return _Metric(directions, projection, project(centred, projection))


def _novel_count(points: np.ndarray, given: Labels, num_clusters: int | None) -> int | None:
    """Returns how many novel clusters to look for, or None if that must be estimated."""
    if not np.ptp(points, axis=0).any():  # identical points cannot be divided
        return 0
    return None if num_clusters is None else num_clusters - len(given.used)


def _division_of(guide: Clustering, given: Labels) -> Division:
    """Turns the guide's assignments into one-hot votes."""
    check_shape("guide.assignments", guide.assignments, len(given.of_rows))
    votes = membership(given.per_point(guide.assignments), guide.num_clusters)
    columns = given.outer_numbers(guide.num_clusters)
    return Division(votes[:, columns], guide.curve, guide.count_range)


def _refine(
    graph: csr_array, points: np.ndarray, votes: csr_array, labels: np.ndarray
) -> np.ndarray:
    """Returns each point's cluster, after its neighbours and the centres have revised the votes."""
    return _winners(edges.refine(graph, points, votes, labels, rounds=2), votes, labels)


def _winners(refined: csr_array, votes: csr_array, labels: np.ndarray) -> np.ndarray:
    """Returns each point's most probable cluster, while keeping every cluster in use.

    A cluster that refining has emptied gets back the unlabelled points that voted most for it,
    unless that would empty another cluster.
    """
    winners = largest_columns(refined)
    for cluster in np.setdiff1d(np.arange(votes.shape[1]), winners):
        column = votes[:, [cluster]].toarray()[:, 0] * (labels < 0)
        core = (column == column.max()) & (column > 0)
        if len(np.unique(winners[~core])) == len(np.unique(winners)):
            winners[core] = cluster
    return winners


def _fitted_arrays(
    random: np.random.Generator,
    survey: Survey,
    metric: _Metric,
    clusters: np.ndarray,
    confidence: np.ndarray,
    count: int,
) -> dict[str, np.ndarray]:
    """Returns the arrays that prediction needs. Their names are part of the stored formats."""
    kept = choose_exemplars(random, clusters)
    return {
        "origin": survey.origin,
        "lift": survey.lift,
        "centre": survey.centre,
        "projection": metric.projection,
        "exemplars": metric.points[kept].astype(np.float32),
        _DIRECTIONS: metric.directions[kept].astype(np.float32),
        "exemplar_clusters": clusters[kept].astype(np.int32),
        "exemplar_confidence": confidence[kept],
        "cluster_means": unit(group_means(metric.points, clusters, count)),
        "reach": measure_reach(random, metric.directions[kept]),
    }


def _per_row(
    given: Labels, clusters: np.ndarray, confidence: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each row its point's cluster and confidence. A labelled row keeps its own label."""
    clusters, confidence = clusters[given.point_of_row], confidence[given.point_of_row]
    assignments = np.where(given.of_rows >= 0, given.of_rows, clusters).astype(np.int32)
    # If near-duplicates have different labels, at most one of those labels can be right.
    confidence = np.where(assignments == clusters, confidence, 1 - confidence)
    least = (given.of_rows < 0) * np.float32(min(_ABOVE_CHANCE / count, 1))
    return assignments, confidence.clip(least, dtype=np.float32)


def _estimate_at(division: Division, count: int) -> tuple:
    """Returns the curve and the range of an estimated count, adjusted to the final `count`."""
    curve, likely = division.curve, division.count_range
    if curve and likely:
        return curve._replace(count=count), (min(likely[0], count), max(likely[1], count))
    return curve, likely


def _directions(fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array:
    """Turns new embeddings into unit vectors, in the way that `Survey` describes."""
    rows = jnp.asarray(embeddings, jnp.float32) - fitted["origin"]
    rows = jnp.hstack([rows, jnp.full((rows.shape[0], 1), fitted["lift"])])
    largest = jnp.abs(rows).max(1, keepdims=True)  # divided out first, or squares might overflow
    return unit_rows(rows / jnp.where(largest > 0, largest, 1))
