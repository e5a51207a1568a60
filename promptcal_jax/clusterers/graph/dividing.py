"""Divides the graph into known and novel classes, and scores divisions to choose their number."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array
from scipy.special import logit

from promptcal_jax.class_count import ClassCountCurve
from promptcal_jax.clusterers.graph import edges
from promptcal_jax.clusterers.graph.counting import CountEstimate, Trial, estimate_count
from promptcal_jax.clusterers.graph.spectral import Spectrum
from promptcal_jax.clusterers.neighbours import largest_columns, membership, silhouettes, unit

_MOST_NODES = 5000  # a graph with more points is first coarsened into small Louvain communities
_COARSE_RESOLUTION = 500  # the least Louvain resolution for that coarsening
_SILHOUETTE_SAMPLE = 4000  # the most points on which a division's silhouette is measured
_LEAST_VOTE = 0.03  # a spread label below this fraction of a node's largest is dropped
_CLEARLY_BETTER = 0.012  # the gain in mean silhouette at which the overclustered vote is preferred

# A class's label density in a group of nodes is the fraction of the group's edge weight that leads
# to that class's labelled nodes.
_LABELS_PER_PART = 6  # `_with_claimed_parts` cuts one extra part for this many labels in a class
_MOST_PARTS = 100  # the most extra parts that it cuts
_CLAIMING_DENSITY = 0.25  # a class claims a part at this fraction of the density around its labels
_MERGING_DENSITY = 0.5  # a class absorbs a cluster at this fraction of the density in its own

_LEAST_CLASS = 4  # the mean number of points in a class at the highest count that is tried
_ONE_CLASS_SILHOUETTE = 0.05  # stands in for the silhouette of one cluster, which is undefined
# The weights of the terms in a count's log-odds, fitted for accuracy on thirteen sets of real
# embeddings, under ten budgets of labels.
_SILHOUETTE_WEIGHT = 12  # rewards the logit of the mean silhouette
_NOVEL_COST = 0.4  # penalises the logarithm of the number of novel classes
_LABEL_LEAK_COST = 14  # penalises edges from labelled nodes into novel clusters
_SIZE_MISMATCH_COST = 1.2  # penalises a difference in size between novel and known clusters
_NOVEL_FRACTION_WEIGHT = 22  # rewards the squared fraction of the points that is in novel clusters
_HALF_TRUSTED = 3  # the number of well labelled classes at which that reward reaches half strength


class Division(NamedTuple):
    """Each point's votes for each cluster. The other fields are set if the count was estimated."""

    votes: csr_array
    curve: ClassCountCurve | None = None
    count_range: tuple[int, int] | None = None


def divide(
    random: np.random.Generator,
    graph: csr_array,
    points: np.ndarray,
    labels: np.ndarray,
    novel: int | None,
    least_novel: int,
) -> Division:
    """Divides a graph into the known classes and `novel` more clusters.

    If `novel` is None it is estimated, starting from `least_novel`.
    """
    divider, known = _Divider(random, graph, points, labels, novel), int(labels.max()) + 1
    if novel is not None:
        count = max(known + min(novel, divider.most_novel), 1)
        return Division(divider.votes(count, is_estimate=False))
    curve, count_range = divider.estimate(least_novel)
    return Division(divider.votes(curve.count, is_estimate=True), curve, count_range)


class _Divider:
    """Divides a graph into the known classes and novel ones. Cluster c holds the nodes labelled c.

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
        # Leave claimed points out of the silhouette. They could outnumber the points whose classes
        # are still open, and hide the differences between divisions.
        sample = np.flatnonzero((self._spectrum.labels == self._labels)[self._nodes])
        sample = random.permutation(sample)[:_SILHOUETTE_SAMPLE]
        self._sample, self._sample_nodes = points[sample], self._nodes[sample]
        self._divisions: set[bytes] = set()
        self._spread = None
        if self._known > 1:
            spread = edges.spread_labels(self._graph, self._spectrum.labels)
            self._spread = csr_array(
                spread * (spread >= _LEAST_VOTE * spread.max(1, keepdims=True))
            )

    @property
    def most_novel(self) -> int:
        """The most novel clusters possible: one for each node that no known class holds."""
        return int(np.sum(self._spectrum.labels < 0))

    def estimate(self, least_novel: int) -> CountEstimate:
        """Estimates the number of classes, known and novel together."""
        least = max(self._known + min(least_novel, self.most_novel), 1)
        most = min(self._known + self.most_novel, len(self._nodes) // _LEAST_CLASS)
        return estimate_count(self._attempt, least, max(most, least))

    def votes(self, count: int, *, is_estimate: bool) -> csr_array:
        """Returns the fraction of the votes that each point gives to each cluster.

        The vote is held twice, without and with overclustering, which suits classes of unequal
        size. The second vote is used if its silhouette is clearly better. If the count is only an
        estimate, known classes may then absorb some of the novel clusters.
        """
        plain, merged = (self._spectrum.votes(count, over) for over in (False, True))
        plain_fit, merged_fit = (self._silhouette(self._assign(one)) for one in (plain, merged))
        is_better = merged_fit > plain_fit + _CLEARLY_BETTER
        votes = self._with_spread_labels(merged if is_better else plain)
        return (self._merge_into_classes(votes) if is_estimate else votes)[self._nodes]

    def _merge_into_classes(self, votes: csr_array) -> csr_array:
        """Merges a novel cluster into a known class if that class's labels are dense in it.

        This lets a user merge a whole cluster into a class by labelling a few of its images.
        """
        if not self._known:
            return votes
        clusters = np.where(self._labels < 0, largest_columns(votes), -1)
        density = self._label_density(membership(clusters, votes.shape[1]))
        owners, own = density.argmax(1), np.arange(len(density))
        # A class with unusually many labels would set a threshold that a few new labels cannot
        # reach, so each class's own density is capped at the median.
        own_density = density.diagonal()
        own_density = own_density.clip(max=np.quantile(own_density, 0.5, method="lower"))[owners]
        is_merged = (
            (own >= self._known)
            & (own_density > 0)
            & (density.max(1) > _MERGING_DENSITY * own_density)
        )
        return votes @ membership(
            np.unique(np.where(is_merged, owners, own), return_inverse=True)[1]
        )

    def _label_density(self, groups: csr_array) -> np.ndarray:
        """Returns the fraction of each group's edge weight that leads to each class's labels."""
        return (edges.random_walk(groups.T @ self._graph) @ membership(self._labels)).toarray()

    def _attempt(self, count: int) -> Trial:
        """Divides the graph once into `count` clusters, and scores the division."""
        if count == 1:
            return Trial(_SILHOUETTE_WEIGHT * logit(_ONE_CLASS_SILHOUETTE), 0)
        found = self._assign(membership(self._spectrum.divide(count), count))
        odds = _SILHOUETTE_WEIGHT * logit(np.clip(self._silhouette(found), 0.01, 0.999))
        odds -= _NOVEL_COST * np.log1p(count - self._known)
        if 0 < self._known <= found.max():
            odds += self._evidence_of_labels(found)
        if self._is_repeat(found, count):
            odds = -np.inf
        between = edges.contract(self._graph, found)
        strongest = (between - scipy.sparse.diags_array(between.diagonal())).max(1)
        return Trial(float(odds), float(strongest.sum() / max(between.sum(), 1e-9)))

    def _is_repeat(self, found: np.ndarray, count: int) -> bool:
        """Whether refining has emptied clusters, and so reproduced an earlier count's division.

        Such a division would score as well as the earlier one, but is no evidence for `count`.
        """
        _, firsts, clusters = np.unique(found, return_index=True, return_inverse=True)
        is_seen = (division := firsts[clusters].tobytes()) in self._divisions
        self._divisions.add(division)
        return is_seen and len(firsts) < count

    def _assign(self, votes: csr_array) -> np.ndarray:
        """Returns each node's cluster, after label spreading and one round of refining."""
        votes, centres = self._with_spread_labels(votes), unit(self._sums)
        return largest_columns(edges.refine(self._graph, centres, votes, self._labels, 1))

    def _silhouette(self, found: np.ndarray) -> float:
        members = membership(found).T
        sums, sizes = members @ self._sums, members @ self._sizes
        return float(silhouettes(self._sample, found[self._sample_nodes], sums, sizes).mean())

    def _evidence_of_labels(self, found: np.ndarray) -> float:
        """Returns the log-odds that the novel clusters are classes, not pieces of known classes."""
        classes, is_novel = membership(self._labels).T, found >= self._known
        given = classes @ self._sizes
        # A novel cluster that is joined to a class's labels is probably a piece of that class.
        leak = np.mean(edges.random_walk(classes @ self._graph) @ is_novel)
        # If classes have many labels, a large region without any is unlikely to belong to them. A
        # single label says nothing here, so a class counts from 0 with one label to 1 with many.
        trusted = np.sum((given - 1) / (given + 1))
        novel_fraction = np.average(is_novel, weights=self._sizes) ** 2
        novel_fraction *= trusted / (trusted + _HALF_TRUSTED)
        # Novel classes tend to be as large as known ones.
        sizes = np.bincount(found, self._sizes)
        known, novel = (np.log(part[part > 0]) for part in np.split(sizes, [self._known]))
        mismatch = abs(known.mean() - novel.mean()) / np.sqrt(1 / len(known) + 1 / len(novel))
        against = _LABEL_LEAK_COST * leak + _SIZE_MISMATCH_COST * mismatch
        return _NOVEL_FRACTION_WEIGHT * novel_fraction - against

    def _with_claimed_parts(self) -> np.ndarray:
        """Returns the labels, extended to the parts of the graph where a class's labels are dense.

        A varied class, such as a camera trap's empty frames, consists of many separate parts. Since
        k-means gives each class one centre, all parts but one would look novel. So the graph is cut
        into extra parts, and a class with many labels claims the parts that lie among its labels.
        """
        labels, known = self._labels, self._known
        most_parts = (membership(labels).T @ self._sizes) // _LABELS_PER_PART
        extra = int(min(most_parts.max(initial=0), _MOST_PARTS, (labels < 0).sum()))
        if extra < 2:
            return labels
        parts = np.where(labels < 0, self._spectrum.divide(known + extra), -1)
        usual = self._label_density(membership(labels)).diagonal()
        found = self._label_density(membership(parts, known + extra)) * (most_parts >= 2)
        owners = found.argmax(1)
        is_claimed = found.max(1) > _CLAIMING_DENSITY * usual[owners]
        # A class that claims no extra part is served well by one centre, and claims nothing.
        is_claimed &= np.isin(owners, owners[known:][is_claimed[known:]])
        return np.where((parts >= 0) & is_claimed[parts], owners[parts], labels)

    def _with_spread_labels(self, votes: csr_array) -> csr_array:
        """Redistributes each node's votes among the known classes, according to label spreading.

        k-means separates known from novel classes well. But it puts the border between two known
        classes halfway between their centres, wherever their labels lie.
        """
        if self._spread is None:
            return votes
        old = votes[:, : self._known]
        is_free = (self._spectrum.labels < 0) & (self._spread.sum(1) > 0)
        new = self._spread * (old.sum(1) * is_free)[:, None] + old * ~is_free[:, None]
        return scipy.sparse.hstack([new, votes[:, self._known :]], format="csr", dtype=np.float32)


def _nodes(graph: csr_array, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each point's node and each node's label. A node never mixes labels."""
    nodes = np.arange(len(labels))
    if len(labels) > max(_MOST_NODES, 8 * count):
        nodes = edges.communities(graph, max(_COARSE_RESOLUTION, 2 * count))
    pairs = nodes * (labels.max() + 2) + labels + 1
    _, first, nodes = np.unique(pairs, return_index=True, return_inverse=True)
    return nodes, labels[first]
