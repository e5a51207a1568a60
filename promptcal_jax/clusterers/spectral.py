"""A graph divided into a given number of clusters, by a vote among spectral k-means runs."""

import functools

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from promptcal_jax.clusterers.edges import contract
from promptcal_jax.clusterers.neighbours import membership, unit
from promptcal_jax.clusterers.progress import progress

_LABEL_WEIGHT = 0.3  # of a node's degree, which joins it to the rest of its class
_DIFFUSION_STEPS = (5, 7, 10)
_VECTORS = 200
_MANY_CLUSTERS = 150
_ROUNDS = 4  # of subspace iteration
_LEAST_EIGENVALUE = 0.5  # or diffusion would erase a graph of a few nodes
_RUNS_EACH = 4
_SEEDING_TRIALS, _SEEDING_ROUNDS = 8, 64
_MOST_ITERATIONS = 30


def spectral_shares(
    random: np.random.Generator,
    graph: csr_array,
    labels: Int[np.ndarray, " n"],
    sizes: Float[np.ndarray, " n"],
    count: int,
    surplus: float = 0.0,
) -> csr_array:
    """Each node's share of the votes for each of `count` clusters. Cluster c holds label c.

    Args:
        random: Seeds k-means.
        graph: Symmetric weights.
        labels: Classes from 0 up, none of them empty; -1 is unlabelled.
        sizes: The points that each node stands for.
        count: At most the classes and the unlabelled nodes together.
        surplus: k-means favours equal sizes. It is asked for this share more clusters, and the
            best connected are then merged, which lets large classes be whole.
    """
    return Spectrum(random, graph, labels, sizes).votes(count, surplus)


class Spectrum:
    """A graph's eigenvectors, computed once for divisions into any number of clusters.

    The arguments are those of `spectral_shares`.
    """

    def __init__(
        self, random: np.random.Generator, graph: csr_array, labels: np.ndarray, sizes: np.ndarray
    ) -> None:
        self.labels, self._known = labels, int(labels.max()) + 1
        self._random, self._graph, self._sizes = random, graph, sizes
        self._eigenpairs = functools.cache(functools.partial(_eigenpairs, random, graph, labels))

    def divide(
        self, count: int, surplus: float = 0.0, steps: int = _DIFFUSION_STEPS[1]
    ) -> np.ndarray:
        """Each node's cluster in one run of k-means, after `steps` of diffusion."""
        # Of a graph with more clusters than vectors, the leading vectors would show only the
        # largest groups. Briefly diffused random vectors show all of them.
        values, vectors = self._eigenpairs(_ROUNDS if count < _MANY_CLUSTERS else 1)
        values, vectors = values[-2 * count - 2 :], vectors[:, -2 * count - 2 :]
        # On a large graph, a few steps of diffusion damp nothing.
        stretch = max(1 / max(1 - values[0], 1e-3) / _DIFFUSION_STEPS[1], 1)
        points = unit(
            vectors * np.maximum(values, _LEAST_EIGENVALUE) ** np.float32(stretch * steps)
        )
        wanted = min(round(count * (1 + surplus)), self._known + (self.labels < 0).sum())
        found = _kmeans(self._random, points, self.labels, self._sizes, wanted)
        return _merge(self._graph, found, self._known, count) if found.max() >= count else found

    def votes(self, count: int, surplus: float = 0.0) -> csr_array:
        """Each node's share of the votes of several runs."""
        repeats = _RUNS_EACH if count < _MANY_CLUSTERS else 1
        steps = progress(_DIFFUSION_STEPS * repeats, "clustering")
        return _vote(
            [self.divide(count, surplus, n) for n in steps], self._sizes, self._known, count
        )


def _eigenpairs(
    random: np.random.Generator, graph: csr_array, labels: np.ndarray, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenpairs, ascending, of the normalised graph with each class joined up.

    Subspace iteration, unlike Lanczos, finds the repeated eigenvalue of a graph in many pieces.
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
            vectors = step(vectors) + vectors / 2  # the shift keeps eigenvalues near -1 out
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
    """Weighted semi-supervised k-means on unit vectors, with greedy seeding.

    `semi_supervised_kmeans` would compile anew for each count, and takes no weights.
    """
    free, found, known = np.flatnonzero(labels < 0), labels.copy(), labels.max() + 1
    loose, weights, weighted = points[free], sizes[free], points * sizes[:, None]

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.maximum(1 - 2 * (loose @ centres.T) + np.square(centres).sum(1), 1e-7)

    def means(groups: np.ndarray, count: int) -> np.ndarray:
        members = membership(groups, count).T
        return members @ weighted / np.maximum(members @ sizes, 1e-9)[:, None]

    centres = means(labels, count)
    nearest = distances(centres[:known]).min(1, initial=4)
    # Of many centres, several have their candidates drawn at once, which makes one large product.
    for first in range(known, count, batch := 1 + count // _SEEDING_ROUNDS):
        odds, clusters = np.cumsum(nearest * weights, dtype=float), range(first, count)[:batch]
        drawn = np.searchsorted(odds, random.random((len(clusters), _SEEDING_TRIALS)) * odds[-1])
        offered = (2 - 2 * (loose[drawn.ravel()] @ loose.T)).reshape(*drawn.shape, -1)
        for cluster, candidates, far in zip(clusters, drawn, offered, strict=True):
            after = np.clip(far, 1e-7, nearest)
            best = (after @ weights).argmin()
            centres[cluster], nearest = loose[candidates[best]], after[best]
    for _ in range(_MOST_ITERATIONS):
        if np.array_equal(moved := distances(centres).argmin(1), found[free]):
            break
        found[free] = moved
        centres = means(found, count)
    return np.unique(found, return_inverse=True)[1]


def _merge(graph: csr_array, found: np.ndarray, known: int, count: int) -> np.ndarray:
    """Merges the pair with the greatest normalised cut until `count` are left. Never two known."""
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
    """Matches each run's novel clusters to a consensus, which starts as the most typical run."""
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
