"""Semi-supervised spectral clustering, as a vote among several k-means runs."""

import functools

import numpy as np
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from promptcal_jax.clusterers.graph.edges import contract
from promptcal_jax.clusterers.neighbours import membership, unit
from promptcal_jax.clusterers.progress import progress

# A labelled node gets extra edges to the other labelled nodes of its class. Together they weigh
# this fraction of its degree.
_LABEL_WEIGHT = 0.3
_DIFFUSION_STEPS = (5, 7, 10)  # the diffusion times that the voting runs use
_RUNS_EACH = 4  # the k-means runs for each diffusion time
_VECTORS = 200  # the most eigenvectors that are computed
_ROUNDS = 4  # the rounds of subspace iteration that compute them
_MANY_CLUSTERS = 150  # from this count up, `_RUNS_EACH` and `_ROUNDS` both drop to 1
_LEAST_EIGENVALUE = 0.5  # smaller ones are raised to this, or diffusion would erase a tiny graph
_SEEDING_TRIALS = 8  # the candidates that k-means++ draws for each centre
_SEEDING_BATCHES = 64  # the most batches in which those candidates are drawn
_MOST_ITERATIONS = 30  # the most updates in a k-means run


class Spectrum:
    """Divides a graph into any number of clusters, and computes its eigenvectors only once.

    Cluster c holds the nodes labelled c.

    Args:
        random: Seeds the eigenvectors and k-means.
        graph: Symmetric edge weights.
        labels: Each node's class, numbered from 0 without gaps, or -1 if it is unlabelled.
        sizes: The number of points that each node stands for.
    """

    def __init__(
        self, random: np.random.Generator, graph: csr_array, labels: np.ndarray, sizes: np.ndarray
    ) -> None:
        self.labels, self._known = labels, int(labels.max()) + 1
        self._random, self._graph, self._sizes = random, graph, sizes
        self._eigenpairs = functools.cache(functools.partial(_eigenpairs, random, graph, labels))

    def divide(
        self, count: int, overcluster: bool = False, steps: int = _DIFFUSION_STEPS[1]
    ) -> np.ndarray:
        """Returns each node's cluster, from one run of k-means on the graph's diffusion map.

        Args:
            count: The number of clusters, at most the known classes plus the unlabelled nodes.
            overcluster: Whether to find twice as many clusters and merge the best connected.
                k-means favours clusters of equal size, so this helps to keep large classes whole.
            steps: The diffusion time. A longer time gives the leading eigenvectors more weight.
        """
        # With about as many clusters as vectors, converged eigenvectors would show only the largest
        # groups. One round leaves briefly diffused random vectors, which show all the groups.
        values, vectors = self._eigenpairs(_ROUNDS if count < _MANY_CLUSTERS else 1)
        values, vectors = values[-2 * count - 2 :], vectors[:, -2 * count - 2 :]
        # On a large graph all these eigenvalues are near 1, so a few steps would damp none of them.
        # Diffuse at least until the smallest has decayed by a factor of about e.
        stretch = max(1 / max(1 - values[0], 1e-3) / _DIFFUSION_STEPS[1], 1)
        points = unit(
            vectors * np.maximum(values, _LEAST_EIGENVALUE) ** np.float32(stretch * steps)
        )
        wanted = min(2 * count if overcluster else count, self._known + (self.labels < 0).sum())
        found = _kmeans(self._random, points, self.labels, self._sizes, wanted)
        return _merge(self._graph, found, self._known, count) if found.max() >= count else found

    def votes(self, count: int, overcluster: bool = False) -> csr_array:
        """Returns the fraction of several runs of `divide` that put each node in each cluster."""
        repeats = _RUNS_EACH if count < _MANY_CLUSTERS else 1
        steps = progress(_DIFFUSION_STEPS * repeats, "clustering")
        return _vote(
            [self.divide(count, overcluster, n) for n in steps], self._sizes, self._known, count
        )


def _eigenpairs(
    random: np.random.Generator, graph: csr_array, labels: np.ndarray, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the normalised graph's leading eigenvalues, in ascending order, and eigenvectors.

    The labelled nodes of each class are first joined by extra edges. The solver is subspace
    iteration, because Lanczos misses the repeated eigenvalue of a graph with many components.
    """
    degrees = np.maximum(graph.sum(1), 1e-6)
    ties = membership(labels) * (_LABEL_WEIGHT * degrees)[:, None]
    scale = scipy.sparse.diags_array((degrees + ties.sum(1)) ** -0.5)
    walk, ties = (scale @ graph @ scale).tocsr(), (scale @ ties * ties.sum(0) ** -0.5).tocsr()

    def step(vectors: np.ndarray) -> np.ndarray:
        return walk @ vectors + ties @ (ties.T @ vectors)

    vectors = random.standard_normal((len(labels), min(_VECTORS, len(labels))), np.float32)
    for _ in progress(range(rounds), "finding eigenvectors"):
        for _ in range(8):
            vectors = step(vectors) + vectors / 2  # the shift suppresses eigenvalues near -1
        vectors = np.linalg.qr(vectors)[0]
    values, rotation = np.linalg.eigh(vectors.T @ step(vectors))
    return values, vectors @ rotation


def _kmeans(
    random: np.random.Generator,
    points: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    count: int,
) -> np.ndarray:
    """Runs weighted semi-supervised k-means on unit vectors, with greedy k-means++ seeding.

    `semi_supervised_kmeans` would compile again for each count, and takes no weights.
    """
    free, found, known = np.flatnonzero(labels < 0), labels.copy(), labels.max() + 1
    unlabelled, weights, weighted = points[free], sizes[free], points * sizes[:, None]

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.maximum(1 - 2 * (unlabelled @ centres.T) + np.square(centres).sum(1), 1e-7)

    def means(groups: np.ndarray, count: int) -> np.ndarray:
        members = membership(groups, count).T
        return members @ weighted / np.maximum(members @ sizes, 1e-9)[:, None]

    centres = means(labels, count)
    nearest = distances(centres[:known]).min(1, initial=4)
    # With many centres, draw the candidates for several at once: one large product is faster.
    for first in range(known, count, batch := 1 + count // _SEEDING_BATCHES):
        odds, clusters = np.cumsum(nearest * weights, dtype=float), range(first, count)[:batch]
        drawn = np.searchsorted(odds, random.random((len(clusters), _SEEDING_TRIALS)) * odds[-1])
        offered = (2 - 2 * (unlabelled[drawn.ravel()] @ unlabelled.T)).reshape(*drawn.shape, -1)
        for cluster, candidates, far in zip(clusters, drawn, offered, strict=True):
            after = np.clip(far, 1e-7, nearest)
            best = (after @ weights).argmin()
            centres[cluster], nearest = unlabelled[candidates[best]], after[best]
    for _ in range(_MOST_ITERATIONS):
        if np.array_equal(moved := distances(centres).argmin(1), found[free]):
            break
        found[free] = moved
        centres = means(found, count)
    return np.unique(found, return_inverse=True)[1]


def _merge(graph: csr_array, found: np.ndarray, known: int, count: int) -> np.ndarray:
    """Repeatedly merges the two clusters with the greatest normalised cut, until `count` are left.

    Two known classes are never merged.
    """
    cuts = contract(graph, found).toarray() + 1e-9
    volumes, owner = cuts.sum(1), np.arange(len(cuts))
    cuts[:known, :known] = -np.inf
    np.fill_diagonal(cuts, -np.inf)
    scores = cuts / volumes + cuts / volumes[:, None]
    rows, partners = np.arange(len(cuts)), scores.argmax(1)
    for _ in range(len(cuts) - count):
        best = int(scores[rows, partners].argmax())
        kept, gone = sorted((best, partners[best]))
        cuts[kept] = cuts[:, kept] = cuts[kept] + cuts[gone]
        volumes[kept] += volumes[gone]
        scores[kept] = scores[:, kept] = cuts[kept] * (1 / volumes + 1 / volumes[kept])
        cuts[gone] = cuts[:, gone] = scores[gone] = scores[:, gone] = -np.inf
        owner[owner == gone] = kept
        stale = np.isin(partners, (kept, gone)) & (owner == rows) | (rows == kept)
        partners[stale] = scores[stale].argmax(1)
    return np.unique(owner, return_inverse=True)[1][found]


def _vote(runs: list[np.ndarray], sizes: np.ndarray, known: int, count: int) -> csr_array:
    """Averages the runs' one-hot assignments.

    Each run numbers its novel clusters differently, so they are first matched to a consensus. The
    consensus starts as the run that agrees most with the others.
    """
    members = [membership(run, count) for run in runs]
    weighted = [(member * sizes[:, None]).T.tocsr() for member in members]

    def match(run: int, consensus: csr_array) -> tuple[np.ndarray, float]:
        overlap = (weighted[run] @ consensus).toarray()
        novel = linear_sum_assignment(overlap[known:, known:], maximize=True)[1]
        places = np.concatenate([np.arange(known), known + novel])
        return places, overlap[np.arange(count), places].sum()

    every = range(len(runs))
    consensus = max(members, key=lambda member: sum(match(run, member)[1] for run in every))
    for _ in range(2):
        votes = [membership(match(run, consensus)[0][runs[run]], count) for run in every]
        consensus = sum(votes[1:], votes[0]) / np.float32(len(runs))
    return consensus
