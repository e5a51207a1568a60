"""Divides the graph of a collection into classes: how many, and which points each one gets."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array
from scipy.special import logit

from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers import edges
from promptcal_jax.clusterers.counting import CountEstimate, Trial, estimate_count
from promptcal_jax.clusterers.neighbours import largest_columns, membership, silhouettes, unit
from promptcal_jax.clusterers.spectral import Spectrum

_MOST_NODES = 5000
_COARSE_RESOLUTION = 500
_LABELS_A_PART = 6
_MOST_PARTS = 100
_LEAST_VOTE = 0.03
_CLAIMING_DENSITY = 0.25  # of that around the class's labels
_MERGING_DENSITY = 0.5  # of that in the class's own cluster
_LEAST_CLASS = 4  # points, on average, at the highest count tried
_JUDGES = 4000  # points whose silhouettes judge a division
# Weights in the log-odds of a count. They were fitted to real collections, as the manual describes.
_SILHOUETTE_WEIGHT, _NOVEL_COST = 12, 0.4
_STRAY_LABELS_COST, _UNLABELLED_SHARE_WEIGHT, _UNLIKE_SIZES_COST = 14, 22, 1.2
_HALF_TRUSTED = 3  # well labelled classes at which the unlabelled share counts half
_CLEARLY_BETTER = 0.012  # a difference of mean silhouettes
_ONE_CLASS_SILHOUETTE = 0.05


class Division(NamedTuple):
    """Each point's share of the votes for each cluster, and how an estimated count came about."""

    votes: csr_array
    curve: ClassCountCurve | None = None
    likely: tuple[int, int] | None = None


def divide(
    random: np.random.Generator,
    graph: csr_array,
    points: np.ndarray,
    labels: np.ndarray,
    novel: int | None,
    least_novel: int,
) -> Division:
    """Divides a graph into the known classes and `novel` more. None estimates that number."""
    divider, known = _Divider(random, graph, points, labels, novel), int(labels.max()) + 1
    if novel is not None:
        count = max(known + min(novel, divider.most_novel), 1)
        return Division(divider.votes(count, is_estimate=False))
    curve, likely = divider.estimate(least_novel)
    return Division(divider.votes(curve.count, is_estimate=True), curve, likely)


class _Divider:
    """Divides a graph into the known classes and novel ones. Cluster c holds the label c.

    It works on nodes. A node is a point or, in a large graph, a small community of points.
    """

    def __init__(
        self,
        random: np.random.Generator,
        graph: csr_array,
        points: np.ndarray,
        labels: np.ndarray,
        novel: int | None,
    ) -> None:
        self._known = int(labels.max()) + 1
        self._nodes, self._labels = _nodes(graph, labels, self._known + (novel or 0))
        members = membership(self._nodes).T.tocsr()
        self._graph, self._sizes = edges.contract(graph, self._nodes), members.sum(1)
        self._sums = members @ points
        self._spectrum = Spectrum(random, self._graph, self._labels, self._sizes)
        claimed = self._with_claimed_parts()
        if (novel or 0) <= (claimed < 0).sum() < (self._labels < 0).sum():
            self._spectrum = Spectrum(random, self._graph, claimed, self._sizes)
        # Claimed points would outnumber those whose classes are still in question.
        judges = np.flatnonzero((self._spectrum.labels == self._labels)[self._nodes])
        judges = random.permutation(judges)[:_JUDGES]
        self._judges, self._judges_nodes = points[judges], self._nodes[judges]
        self._divisions: set[bytes] = set()
        self._spread = None
        if self._known > 1:
            spread = edges.spread_labels(self._graph, self._spectrum.labels)
            self._spread = csr_array(
                spread * (spread >= _LEAST_VOTE * spread.max(1, keepdims=True))
            )

    @property
    def most_novel(self) -> int:
        """The number of nodes that no known class holds."""
        return int(np.sum(self._spectrum.labels < 0))

    def estimate(self, least_novel: int) -> CountEstimate:
        """Estimates the number of classes, known and novel together."""
        least = max(self._known + min(least_novel, self.most_novel), 1)
        most = min(self._known + self.most_novel, len(self._nodes) // _LEAST_CLASS)
        return estimate_count(self._attempt, least, max(most, least))

    def votes(self, count: int, *, is_estimate: bool) -> csr_array:
        """Each point's share of the votes for each cluster. An estimated count may be lowered.

        k-means favours equal sizes, so a second ballot makes twice the clusters and merges them.
        It is kept if it clearly fits the points better.
        """
        plain, merged = (self._spectrum.votes(count, surplus) for surplus in (0, 1))
        plain_fit, merged_fit = (self._silhouette(self._settled(one)) for one in (plain, merged))
        is_better = merged_fit > plain_fit + _CLEARLY_BETTER
        votes = self._follow_labels(merged if is_better else plain)
        return (self._without_labelled_clusters(votes) if is_estimate else votes)[self._nodes]

    def _without_labelled_clusters(self, votes: csr_array) -> csr_array:
        """Merges each novel cluster into a class whose labels lie in it about as densely.

        That is how a few typed labels merge a whole cluster.
        """
        if not self._known:
            return votes
        clusters = np.where(self._labels < 0, largest_columns(votes), -1)
        density = self._label_density(membership(clusters, votes.shape[1]))
        owners, own = density.argmax(1), np.arange(len(density))
        # Such labels are far denser than the class's first ones, so the typical class sets a cap.
        at_home = density.diagonal()
        at_home = at_home.clip(max=np.quantile(at_home, 0.5, method="lower"))[owners]
        is_merged = (
            (own >= self._known) & (at_home > 0) & (density.max(1) > _MERGING_DENSITY * at_home)
        )
        return votes @ membership(
            np.unique(np.where(is_merged, owners, own), return_inverse=True)[1]
        )

    def _label_density(self, groups: csr_array) -> np.ndarray:
        """The share of each group's edges that end at each class's labels."""
        return (edges.random_walk(groups.T @ self._graph) @ membership(self._labels)).toarray()

    def _attempt(self, count: int) -> Trial:
        """Divides once, and scores that by how tight and separate the clusters are."""
        if count == 1:
            return Trial(_SILHOUETTE_WEIGHT * logit(_ONE_CLASS_SILHOUETTE), 0)
        found = self._settled(membership(self._spectrum.divide(count), count))
        odds = _SILHOUETTE_WEIGHT * logit(np.clip(self._silhouette(found), 0.01, 0.999))
        odds -= _NOVEL_COST * np.log1p(count - self._known)
        if 0 < self._known <= found.max():
            odds += self._evidence_of_labels(found)
        # Refining may empty the further clusters. A lower count's division says nothing for this.
        _, firsts, clusters = np.unique(found, return_index=True, return_inverse=True)
        if (division := firsts[clusters].tobytes()) in self._divisions and len(firsts) < count:
            odds = -np.inf
        self._divisions.add(division)
        between = edges.contract(self._graph, found)
        strongest = (between - scipy.sparse.diags_array(between.diagonal())).max(1)
        return Trial(float(odds), float(strongest.sum() / max(between.sum(), 1e-9)))

    def _settled(self, votes: csr_array) -> np.ndarray:
        """Each node's cluster, after the labels have spread and one round of refining."""
        shares, centres = self._follow_labels(votes), unit(self._sums)
        return largest_columns(edges.refine_shares(self._graph, centres, shares, self._labels, 1))

    def _silhouette(self, found: np.ndarray) -> float:
        members = membership(found).T
        sums, sizes = members @ self._sums, members @ self._sizes
        return float(silhouettes(self._judges, found[self._judges_nodes], sums, sizes).mean())

    def _evidence_of_labels(self, found: np.ndarray) -> float:
        """The log-odds that the novel clusters are classes, and not pieces of classes."""
        classes, is_novel = membership(self._labels).T, found >= self._known
        given = classes @ self._sizes
        # A novel cluster beside a class's labels is likely a piece of that class.
        strays = np.mean(edges.random_walk(classes @ self._graph) @ is_novel)
        # Many labels would hardly all miss a large part of their classes. A single one may.
        trusted = np.sum((given - 1) / (given + 1))
        unlabelled = np.average(is_novel, weights=self._sizes) ** 2
        unlabelled *= trusted / (trusted + _HALF_TRUSTED)
        # Novel classes tend to be as large as known ones.
        sizes = np.bincount(found, self._sizes)
        known, novel = (np.log(part[part > 0]) for part in np.split(sizes, [self._known]))
        unlike = abs(known.mean() - novel.mean()) / np.sqrt(1 / len(known) + 1 / len(novel))
        against = _STRAY_LABELS_COST * strays + _UNLIKE_SIZES_COST * unlike
        return _UNLABELLED_SHARE_WEIGHT * unlabelled - against

    def _with_claimed_parts(self) -> np.ndarray:
        """The labels, extended to each part of the graph in which a class's labels lie densely.

        A varied class, such as empty frames, falls into many parts. They would look novel, because
        k-means gives each class one centre.
        """
        labels, known = self._labels, self._known
        could_fill = (membership(labels).T @ self._sizes) // _LABELS_A_PART
        extra = int(min(could_fill.max(initial=0), _MOST_PARTS, (labels < 0).sum()))
        if extra < 2:
            return labels
        parts = np.where(labels < 0, self._spectrum.divide(known + extra), -1)
        usual = self._label_density(membership(labels)).diagonal()
        found = self._label_density(membership(parts, known + extra)) * (could_fill >= 2)
        owners = found.argmax(1)
        is_claimed = found.max(1) > _CLAIMING_DENSITY * usual[owners]
        is_claimed &= np.isin(owners, owners[known:][is_claimed[known:]])  # or one centre will do
        return np.where((parts >= 0) & is_claimed[parts], owners[parts], labels)

    def _follow_labels(self, votes: csr_array) -> csr_array:
        """Shares out each node's votes for known classes anew, as the labels spread.

        k-means tells known from novel well, but it draws the borders between known classes halfway
        between their centres, wherever their labels lie.
        """
        if self._spread is None:
            return votes
        old = votes[:, : self._known]
        is_free = (self._spectrum.labels < 0) & (self._spread.sum(1) > 0)
        new = self._spread * (old.sum(1) * is_free)[:, None] + old * ~is_free[:, None]
        return scipy.sparse.hstack([new, votes[:, self._known :]], format="csr", dtype=np.float32)


def _nodes(graph: csr_array, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's node, and each node's label. Points with different labels never share one."""
    nodes = np.arange(len(labels))
    if len(labels) > max(_MOST_NODES, 8 * count):
        nodes = edges.communities(graph, max(_COARSE_RESOLUTION, 2 * count))
    pairs = nodes * (labels.max() + 2) + labels + 1
    _, first, nodes = np.unique(pairs, return_index=True, return_inverse=True)
    return nodes, labels[first]
