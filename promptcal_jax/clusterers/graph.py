"""The graph clusterer: a learned metric, a graph of neighbours, and a vote on its parts."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array

from gcr_jax.arrays import dot_rows, unit_rows
from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers import communities, edges
from promptcal_jax.clusterers.neighbours import (
    group_means,
    largest_columns,
    membership,
    most_similar,
    nearest_neighbours,
    unit,
)
from promptcal_jax.clusterers.protocol import USUAL_SHARE, Clustering, checked_inputs
from promptcal_jax.clusterers.spectral import spectral_shares
from promptcal_jax.clusterers.survey import Survey, coarse_nodes, neighbour_count, survey_embeddings
from promptcal_jax.clusterers.whitening import project, within_class_whitening

_EVEN_SPREAD = 0.2  # the squared coefficient of variation that errors alone give to class sizes
_SURPLUS_SLOPE = 3.0
_LEAST_VOTE = 0.02
_MOST_STRAYS, _STRAY_SHARE = 2, 0.2  # labels in a blob, and their share of their class's labels
_LEAST_EXPECTED = 10  # labels in a blob; chance then leaves it two or fewer 3 times in 1,000
_LEAST_REFINED = 3  # points in a cluster
_MOST_EXEMPLARS = 20_000
_PROBE_SHARE, _MOST_PROBES = 0.2, 1000  # of the points, held out to measure `reach`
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
        return survey_embeddings(_at_least_two(rows), self.neighbours)

    def fit(
        self,
        key: PRNGKeyArray,
        embeddings: Float[ArrayLike, "n d"],
        labels: Int[ArrayLike, " n"],
        num_clusters: int | None = None,
        *,
        survey: tuple[np.ndarray, ...] | None = None,
    ) -> Clustering:
        """Clusters on the host. Without a count, the known classes set how fine the others are."""
        rows, given = checked_inputs(embeddings, labels, num_clusters)
        survey = Survey._make(survey or self.survey(rows))
        distinct = survey.distinct[: len(rows)]
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        # Classes are numbered without gaps in here. Of a burst's labels, one stands for it.
        ids = np.full(len(survey.blobs), -1)
        np.maximum.at(ids, distinct, given)
        classes = np.unique(ids[ids >= 0])
        ids = np.where(ids >= 0, np.searchsorted(classes, ids), -1)
        taken = np.unique(given[given >= 0])

        points = survey.points(_at_least_two(rows))
        reach = _reach(points, survey.neighbours, ids)
        projection = within_class_whitening(points, survey.neighbours, ids)
        points = project(points, projection)
        near = nearest_neighbours(points, neighbour_count(self.neighbours, len(points)))
        graph = edges.cut_between(edges.neighbour_graph(near.indices), ids)
        novel = None if num_clusters is None else num_clusters - len(taken)
        if not np.ptp(points, axis=0).any():  # equal points are one class
            novel = 0
        votes, held, curve = _divide(random, graph, ids, survey, novel)
        winners, shares = _winners(edges.refine_shares(graph, points, votes, held), votes, ids)
        # A held point's confidence is what the others make of it, which shows wrong labels.
        whole, members = edges.neighbour_graph(near.indices), membership(winners, votes.shape[1])
        opinions = edges.refine_shares(whole, points, members, np.full_like(ids, -1), rounds=1)
        shares = np.where(held >= 0, (opinions * members).sum(1), shares)

        count = num_clusters or max(len(taken) + votes.shape[1] - len(classes), given.max() + 1)
        places = np.concatenate([classes, np.setdiff1d(np.arange(count), taken)])
        assignments = np.where(given >= 0, given, places[winners][distinct]).astype(np.int32)
        confidence = np.minimum(shares[distinct], 1).astype(np.float32)
        kept = _exemplars(random, winners)
        fitted = {
            "origin": survey.origin,
            "lift": survey.lift,
            "centre": survey.centre,
            "projection": projection,
            "exemplars": points[kept].astype(np.float32),
            "exemplar_clusters": places[winners[kept]].astype(np.int32),
            "exemplar_confidence": np.minimum(shares[kept], 1).astype(np.float32),
            "cluster_means": unit(group_means(points, places[winners], count)),
            "reach": reach,
        }
        return Clustering(assignments, confidence, int(count), fitted, curve)

    def transform(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m e"]:
        """The embeddings as unit vectors under the learned metric. Pure."""
        rows = jnp.asarray(embeddings, jnp.float32) - fitted["origin"]
        rows = jnp.hstack([rows, jnp.full((rows.shape[0], 1), fitted["lift"])])
        largest = jnp.abs(rows).max(1, keepdims=True)
        rows = unit_rows(rows / jnp.where(largest > 0, largest, 1)) - fitted["centre"]
        return unit_rows(dot_rows(rows, jnp.asarray(fitted["projection"]).T))

    def probabilities(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, "m clusters"]:
        """Weighs the neighbours' votes and the closeness to each centre, as `fit` does.

        A copy of a clustered point gets that point's cluster.
        """
        points = self.transform(fitted, embeddings)
        centers = jnp.asarray(fitted["cluster_means"])
        distances, near = self._nearest(fitted, points)
        weights = edges.rank_weights(near.shape[1])
        clusters = jnp.asarray(fitted["exemplar_clusters"])[near]
        votes = jax.vmap(lambda row: jnp.bincount(row, weights, length=len(centers)))(clusters)
        scores = edges.cluster_scores(votes / weights.sum(), dot_rows(points, centers), jnp.log)
        shares = jax.nn.softmax(scores, where=jnp.any(centers, axis=1) | (votes > 0))

        own = jax.nn.one_hot(clusters[:, 0], len(centers))
        sure = jnp.maximum(jnp.asarray(fitted["exemplar_confidence"])[near[:, :1]], 0.51)
        rest = (shares + 1e-9) * (1 - own)
        copied = own * sure + rest * (1 - sure) / jnp.maximum(rest.sum(1, keepdims=True), 1e-12)
        is_copy = distances[:, :1] < _COPY_RADIUS * fitted["reach"]
        return jnp.where(is_copy & (len(centers) > 1), copied, shares)

    def novelty(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "m d"]
    ) -> Float[Array, " m"]:
        """The distance to the nearest clustered points, over what 95% of like new points have."""
        distances, _ = self._nearest(fitted, self.transform(fitted, embeddings))
        return distances[:, :3].mean(1) / fitted["reach"]

    def _nearest(self, fitted: Mapping[str, ArrayLike], points: Array) -> tuple[Array, Array]:
        """The cosine distances to the nearest exemplars, and their rows."""
        exemplars = jnp.asarray(fitted["exemplars"])
        k = neighbour_count(self.neighbours, len(exemplars))
        near = jax.lax.top_k(dot_rows(points, exemplars), max(k, 1))[1]
        # Differences rank the points of a tight class, whose cosines all round to 1.
        distances = jnp.square(points[:, None] - exemplars[near]).sum(2) / 2
        return jax.lax.sort_key_val(distances, near)


def _at_least_two(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) > 1 else np.repeat(rows, 2, axis=0)


def _divide(
    random: np.random.Generator,
    graph: csr_array,
    labels: np.ndarray,
    survey: Survey,
    novel: int | None,
) -> tuple[csr_array, np.ndarray, ClassCountCurve | None]:
    """Each point's votes, its cluster if refining must not change it, and the count's curve."""
    known = labels.max() + 1
    blobs = _single_class_blobs(_without_strays(survey, labels), labels)
    nodes, node_labels = _nodes(graph, blobs, labels, known + (novel or 0))
    if novel and novel > (node_labels < 0).sum():  # the user knows of more classes than blobs
        blobs = np.full_like(blobs, -1)
        nodes, node_labels = _nodes(graph, blobs, labels, known + novel)
    coarse, sizes = edges.contract(graph, nodes), np.bincount(nodes).astype(np.float32)
    class_sizes = _class_sizes(coarse, node_labels, sizes)
    curve = None
    if novel is None:
        # Where labels cannot say how fine the classes are, no two blobs count as one.
        apart = edges.cut_between(
            graph if known > 1 else edges.cut_between(graph, blobs), survey.islands
        )
        apart = edges.contract(apart, nodes)
        novel, curve = _estimate_novel(apart, node_labels, survey, labels, class_sizes)
    count = max(known + min(novel, (node_labels < 0).sum()), 1)
    spread = class_sizes.var() / class_sizes.mean() ** 2 if known > 1 else 0
    surplus = np.clip(_SURPLUS_SLOPE * (spread - _EVEN_SPREAD), 0, 1) if curve is None else 0
    votes = spectral_shares(random, coarse, node_labels, sizes, count, surplus)
    votes = _follow_labels(votes, coarse, node_labels)[nodes]
    winners = largest_columns(votes)
    is_fixed = (blobs >= 0) | (np.bincount(winners)[winners] < _LEAST_REFINED)
    return votes, np.where(is_fixed & (labels < 0), winners, labels), curve


def _follow_labels(votes: csr_array, graph: csr_array, labels: np.ndarray) -> csr_array:
    """Shares out each node's votes for known classes anew, as the labels spread.

    k-means tells known from novel well, but it draws the borders between known classes halfway
    between their centres, wherever their labels lie.
    """
    known = labels.max() + 1
    if known < 2:
        return votes
    spread, old = edges.spread_labels(graph, labels), votes[:, :known].toarray()
    is_free = (labels < 0) & spread.any(1)
    new = np.where(is_free[:, None], spread * old.sum(1, keepdims=True), old)
    new[new < np.minimum(_LEAST_VOTE, new.max(1, keepdims=True))] = 0
    return scipy.sparse.hstack([csr_array(new), votes[:, known:]], format="csr", dtype=np.float32)


def _without_strays(survey: Survey, labels: np.ndarray) -> np.ndarray:
    """The blobs, less one or two labelled points where a known class would have many.

    Or a single odd image would draw a whole novel class into its own.
    """
    blobs, is_given = survey.blobs.copy(), labels >= 0
    if labels.max() < 1 or not len(rows := np.flatnonzero((blobs >= 0) & is_given)):
        return blobs
    pairs = blobs[rows] * (labels.max() + 1) + labels[rows]
    _, pairs, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    totals = np.bincount(labels[is_given])
    # The typical class says how densely labels lie: a merge labels a whole cluster of one class.
    labelled_around = is_given[survey.neighbours[is_given]].mean(1, keepdims=True)
    density = np.quantile(group_means(labelled_around, labels[is_given]), 0.5, method="lower")
    is_stray = (
        (counts[pairs] <= _MOST_STRAYS)
        & (counts[pairs] < _STRAY_SHARE * totals[labels[rows]])
        & (density * np.bincount(blobs + 1)[blobs[rows] + 1] >= _LEAST_EXPECTED)
    )
    blobs[rows[is_stray]] = -1
    return blobs


def _single_class_blobs(blobs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Without the blobs in which the labels tell classes apart."""
    pairs = np.unique(np.stack([blobs, labels])[:, (blobs >= 0) & (labels >= 0)], axis=1)
    numbers, classes = np.unique(pairs[0], return_counts=True)
    return np.where(np.isin(blobs, numbers[classes > 1]), -1, blobs)


def _nodes(
    graph: csr_array, blobs: np.ndarray, labels: np.ndarray, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's node, and each node's label. A blob takes its points' label."""
    nodes = coarse_nodes(graph, blobs, least)
    highest = np.full(nodes.max() + 1, -1)
    np.maximum.at(highest, nodes, labels)
    labels = np.where(blobs >= 0, highest[nodes], labels)
    pairs = nodes * (labels.max() + 2) + labels + 1
    _, first, nodes = np.unique(pairs, return_index=True, return_inverse=True)
    return nodes, labels[first]


def _class_sizes(graph: csr_array, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Roughly how many points each known class has, from communities that hold one class each."""
    known = labels.max() + 1
    if not known:
        return np.zeros(0)
    found = communities.labelled_communities(graph, labels, max(known / 10, 1))
    labelled = np.bincount(labels + 1, sizes)[1:]
    home = np.zeros(known, int)
    home[labels[labels >= 0]] = found[labels >= 0]
    return np.bincount(found, sizes)[home] * labelled / np.bincount(home, labelled)[home]


def _estimate_novel(
    graph: csr_array,
    node_labels: np.ndarray,
    survey: Survey,
    labels: np.ndarray,
    class_sizes: np.ndarray,
) -> tuple[int, ClassCountCurve]:
    """Counts the communities without a label, at the resolution that suits the known classes."""
    given = np.flatnonzero(labels >= 0)
    ladder = survey.ladder[:, :, survey.nodes[given]]
    resolution, accuracy = communities.choose_resolution(ladder, labels[given], class_sizes)
    runs = [communities.labelled_communities(graph, node_labels, resolution, s) for s in range(3)]
    novel = int(np.median([len(np.setdiff1d(run, run[node_labels >= 0])) for run in runs]))
    counts, rungs = np.unique(survey.ladder[:, 0].max(1) + 1, return_index=True)
    return novel, ClassCountCurve(counts, accuracy[rungs], len(class_sizes) + novel)


def _winners(
    shares: csr_array, votes: csr_array, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cluster and share. A cluster that refining emptied regains its core."""
    winners, best = largest_columns(shares), shares.max(1).toarray()
    for cluster in np.setdiff1d(np.arange(votes.shape[1]), winners):
        column = votes[:, [cluster]].toarray()[:, 0] * (labels < 0)
        core = (column == column.max()) & (column > 0)
        if len(np.unique(winners[~core])) == len(np.unique(winners)):
            winners[core], best[core] = cluster, 0
    return winners, best


def _exemplars(random: np.random.Generator, clusters: np.ndarray) -> np.ndarray:
    """The rows that prediction keeps: all, or a sample that thins the largest clusters first."""
    order = random.permutation(len(clusters))
    order = order[np.argsort(clusters[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:_MOST_EXEMPLARS]])


def _reach(points: np.ndarray, neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The distance to the three nearest exemplars that 95% of like new points stay within.

    The metric draws the points that it was learned from towards their neighbours. So the distance
    is that of probes, under a metric learned without them.
    """
    order = np.random.default_rng(0).permutation(len(points))
    probes, rest = np.split(order, [np.clip(int(_PROBE_SHARE * len(points)), 1, _MOST_PROBES)])
    is_probe = np.isin(np.arange(len(points)), probes)
    # A probe among the neighbours moves to the end of the list.
    others = np.take_along_axis(neighbours, is_probe[neighbours].argsort(1, stable=True), 1)
    projection = within_class_whitening(points, others, labels, where=~is_probe)
    exemplars = project(points[rest[:_MOST_EXEMPLARS]], projection)
    near = most_similar(project(points[probes], projection), exemplars, min(len(rest), 3))
    return np.asarray(max(np.quantile(1 - near.similarities.mean(1), USUAL_SHARE), 1e-6), "f4")
