"""The graph clusterer on awkward collections, and its steps."""

import jax
import numpy as np
import pytest
from sklearn.metrics import silhouette_samples

from benchmarks.clustering.protocol import draw_labels, score
from benchmarks.clustering.synthetic import COLLECTIONS, classes
from promptcal_jax import GraphClusterer
from promptcal_jax.clusterers import neighbours
from promptcal_jax.clusterers.graph import dividing
from promptcal_jax.clusterers.graph.edges import neighbour_graph, spread_labels
from promptcal_jax.clusterers.graph.whitening import within_class_whitening
from promptcal_jax.clusterers.neighbours import nearest_neighbours, unit
from promptcal_jax.clusterers.questions import choose_questions

KEY = jax.random.key(0)


def accuracy(points, truth, count, labels=None):
    """The All accuracy of the first rows, for which `truth` gives the classes."""
    labels = draw_labels(truth, 0, 5) if labels is None else labels
    padded = np.pad(labels, (0, len(points) - len(truth)), constant_values=-1)
    found = GraphClusterer().fit(KEY, points, padded, count)
    return score(truth, found.assignments[: len(truth)], labels < 0)


@pytest.mark.parametrize("is_counted", [True, False])
@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("sizes", [[600, 200, 60, 20, 10, 5], [700, 12, 12, 12]], ids=str)
def test_classes_of_very_unequal_size_stay_whole(sizes, is_labelled, is_counted):
    points, truth = classes(sizes)
    labels = None if is_labelled else np.full(len(truth), -1)
    assert accuracy(points, truth, len(sizes) if is_counted else None, labels) > 99


@pytest.mark.parametrize("known", [0.5, 1])
def test_one_label_a_class_invents_no_classes(known):
    points, truth = classes([60] * 8, noise=1.6)
    found = GraphClusterer().fit(KEY, points, draw_labels(truth, 0, 1, known))
    assert found.num_clusters == 8
    assert found.count_range[0] <= 8 <= found.count_range[1] < 16


@pytest.mark.parametrize("count", [4, None])
def test_a_guide_keeps_its_classes_and_loses_its_mistakes(count):
    """The other embeddings split the last class in two, as training can."""
    points, kinds = classes([60, 60, 60, 30, 30])
    truth = np.minimum(kinds, 3)
    labels = np.where(np.arange(240) < 5, 0, -1)
    guide = GraphClusterer().fit(KEY, classes([60] * 4)[0], labels, count)
    guide.assignments[10::20] = np.roll(guide.assignments[10::20], 3)
    assert score(truth, guide.assignments, labels < 0) < 96
    assert GraphClusterer().fit(KEY, points, labels).num_clusters == 5
    found = GraphClusterer().fit(KEY, points, labels, count, guide=guide)
    assert (found.num_clusters, found.count_range) == (4, guide.count_range)
    assert score(truth, found.assignments, labels < 0) == 100
    np.testing.assert_array_equal(found.confidence[:5], guide.confidence[:5])


@pytest.mark.parametrize("count", [4, None])
def test_a_varied_class_with_many_labels_stays_whole(count):
    """Twelve kinds of empty frame are one class. Another class is known, and two are novel."""
    points, kinds = classes([60] * 15, noise=0.9)
    truth = np.maximum(kinds - 11, 0)
    labels = np.where((truth < 2) & (np.arange(900) % 8 == 0), truth, -1)
    assert accuracy(points, truth, count, labels) > 99


@pytest.mark.parametrize("noise", [0.4, 1.1])
@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_many_small_classes_are_counted(count, noise):
    points, truth = classes([10] * count, width=128, noise=noise)
    found = GraphClusterer().fit(KEY, points, labels := draw_labels(truth, 0, 2))
    assert abs(found.num_clusters - count) < 0.1 * count
    assert score(truth, found.assignments, labels < 0) > 90


def test_wide_embeddings_keep_their_classes():
    points, truth = classes([40] * 5, width=2048, noise=2)
    found = GraphClusterer().fit(KEY, points[::2], draw_labels(truth[::2], 0, 5))
    placed = GraphClusterer().probabilities(found.fitted, points[1::2]).argmax(1)
    assert score(truth[1::2], np.asarray(placed), np.ones(100, bool)) == 100


def test_novelty_ranks_as_the_cosine_to_the_nearest_point():
    points, truth = classes([60] * 4, noise=1.5)
    found = GraphClusterer().fit(KEY, points[:150], draw_labels(truth[:150], 0))
    novelty = GraphClusterer().novelty(found.fitted, points[150:]) * found.fitted["reach"]
    np.testing.assert_allclose(novelty, 1 - (points[150:] @ points[:150].T).max(1), atol=1e-5)


def test_novelty_from_the_arrays_of_version_0_1():
    """They hold no directions. Novelty is the mean distance to three exemplars, over `reach`."""
    fitted = {"origin": np.zeros(2), "lift": 0.0, "centre": np.zeros(3), "projection": np.eye(3, 2)}
    fitted |= {"exemplars": np.array([[1.0, 0], [0, 1], [0, -1], [-1, 0]]), "reach": 0.5}
    np.testing.assert_allclose(GraphClusterer().novelty(fitted, [[2, 0]]), [4 / 3], rtol=1e-6)


def test_silhouettes_are_those_of_scikit_learn():
    points, truth = classes([30, 12, 1, 7], noise=2)
    sums = neighbours.membership(truth).T @ points
    found = neighbours.silhouettes(points, truth, sums, np.bincount(truth))
    np.testing.assert_allclose(found, silhouette_samples(points, truth, metric="cosine"), atol=1e-5)


@pytest.mark.parametrize("count", [4, None])
def test_a_stray_label_does_not_claim_a_novel_class(count):
    points, truth = classes([100] * 4)
    labels = np.where((truth < 2) & (np.arange(400) % 2 == 0), truth, -1)
    labels[399] = 0
    assert accuracy(points, truth, count, labels) == 100


@pytest.mark.parametrize("width", [4, 64])
def test_scale_does_not_matter(width):
    points, truth = classes([40] * 6, width, noise=1.5)
    labels = draw_labels(truth, 0)
    usual = GraphClusterer().fit(KEY, points, labels)
    for scale in (2.0**-80, 2.0**100):  # their squares leave the range of float32
        found = GraphClusterer().fit(KEY, points * scale, labels)
        np.testing.assert_array_equal(found.assignments, usual.assignments)
        np.testing.assert_allclose(found.confidence, usual.confidence, atol=1e-3)


@pytest.mark.parametrize("count", [5, None])
@pytest.mark.parametrize("width", [8, 64])
@pytest.mark.parametrize("value", [0, 1e30])
def test_an_absurd_row_takes_no_class_from_the_others(value, width, count):
    points, truth = classes([40] * 5, width, noise=0.2)
    assert accuracy(np.vstack([points, np.full((1, width), value)]), truth, count) == 100


@pytest.mark.parametrize("count", [5, None])
@pytest.mark.parametrize(
    "lengths", [[3, 0, 0] * 50, [30, 0, 0] * 50, [400] + [0] * 149], ids=["short", "long", "one"]
)
def test_bursts_count_as_one_image(lengths, count):
    points, truth = classes([30] * 5, noise=1)
    shots = points.repeat(lengths, axis=0)
    shots += np.random.default_rng(1).normal(0, 0.004, shots.shape)
    labels = np.pad(draw_labels(truth, 0, 5), (0, len(shots)), constant_values=-1)
    found = GraphClusterer().fit(KEY, np.vstack([points, shots]), labels, count).assignments
    assert score(truth, found[:150], labels[:150] < 0) > 99
    np.testing.assert_array_equal(found[150:], found[:150].repeat(lengths))


@pytest.mark.parametrize("sizes", [[1, 1], [2, 1], [2, 1, 1]], ids=str)
def test_a_few_points_can_be_divided(sizes):
    points, truth = classes(sizes)
    found = GraphClusterer().fit(KEY, points, np.full(len(truth), -1), len(sizes))
    assert len(set(found.assignments)) == len(sizes)


def test_very_tight_classes_are_no_bursts():
    assert accuracy(*classes([20] * 15, noise=0.03), None) == 100


def test_about_one_in_twenty_similar_points_is_unfamiliar():
    clusterer, flagged = GraphClusterer(), []
    for seed in range(4):  # one draw's threshold is noisy
        points, truth = classes([200] * 4, width=256, noise=1.5, seed=seed)
        found = clusterer.fit(KEY, points[::2], draw_labels(truth[::2], 0), 4)
        flagged.append(jax.jit(clusterer.novelty)(found.fitted, points[1::2]) > 1)
    assert 0.01 < np.mean(flagged) < 0.12


def test_the_border_between_known_classes_follows_the_labels():
    """One even band of points, of which the first class has three quarters."""
    random = np.random.default_rng(0)
    points = random.random((600, 2)) * [8, 1]
    truth = (points[:, 0] > 6).astype(int)
    labels = np.where(np.arange(600) < 30, truth, -1)
    assert np.mean(GraphClusterer().fit(KEY, points, labels, 2).assignments == truth) > 0.95


def test_cells_find_nearly_all_neighbours(monkeypatch):
    points, _ = classes([50] * 40, noise=1)
    exact = nearest_neighbours(points, 10)
    monkeypatch.setattr(neighbours, "_MOST_EXACT", 100)
    monkeypatch.setattr(neighbours, "_POINTS_PER_CELL", 40)
    found = nearest_neighbours(points, 10)
    assert np.mean((found.indices[:, :, None] == exact.indices[:, None]).any(1)) > 0.98
    cosines = np.einsum("nd,nkd->nk", points, points[found.indices])
    np.testing.assert_allclose(found.similarities, cosines, atol=1e-5)


def test_a_large_graph_is_divided_through_its_communities(monkeypatch):
    monkeypatch.setattr(dividing, "_MOST_NODES", 100)
    monkeypatch.setattr(dividing, "_COARSE_RESOLUTION", 30)
    points, truth = classes([150] * 6, noise=1.6)
    graph = neighbour_graph(nearest_neighbours(points, 20).indices)
    assert dividing._nodes(graph, np.full(900, -1), 6)[0].max() < 400
    assert accuracy(points, truth, 6) > 97


def test_whitening_damps_what_varies_within_the_labelled_classes():
    random, truth = np.random.default_rng(0), np.arange(200) % 2
    points = random.normal(0, 0.05, (200, 8))
    points[:, :2] += np.stack([truth - 0.5, random.choice([-0.5, 0.5], 200)], 1)
    near = nearest_neighbours(unit(points), 3).indices
    blind, told = (
        np.linalg.norm(within_class_whitening(points, near, labels), axis=1)
        for labels in (None, truth)
    )
    assert 0.7 < blind[0] / blind[1] < 1.4
    assert told[0] / told[1] > 2


def test_labels_spread_no_further_than_the_graph_reaches():
    graph = neighbour_graph(np.array([[1], [0], [3], [2], [5], [4]]))
    shares = spread_labels(graph, np.array([0, -1, -1, 1, -1, -1]))
    np.testing.assert_allclose(shares, [[1, 0]] * 2 + [[0, 1]] * 2 + [[0, 0]] * 2, atol=1e-6)


def test_questions_go_where_the_doubt_is():
    points, truth = classes([60, 30, 30, 30], noise=0.3)
    labelled, sure = np.arange(150) == 60, np.ones(150)
    assert truth[choose_questions(points, labelled, sure, 1)].tolist() == [0]
    assert truth[choose_questions(points, labelled, sure * (truth != 3), 3)].tolist() == [3, 0, 2]
    every = choose_questions(points, labelled, sure, 999)
    assert sorted(every) == np.flatnonzero(~labelled).tolist()


@pytest.mark.parametrize("seed", [2, 5, 8, 26, 34])
def test_a_count_whose_clusters_refining_empties_gains_nothing(seed):
    """A high count can settle into the true division, and would then score as well as it."""
    points, _, labels = COLLECTIONS["tiny"](seed)
    assert GraphClusterer().fit(jax.random.key(seed), points, labels).num_clusters == 3
