"""What every clusterer must do."""

import importlib
import inspect
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from promptcal_jax import (
    Clusterer,
    GraphClusterer,
    KMeansClusterer,
    PlainKMeansClusterer,
    cluster_accuracy,
    clusterers,
)

CLUSTERERS = [GraphClusterer(), KMeansClusterer(restarts=3), PlainKMeansClusterer(restarts=3)]
KEY = jax.random.key(0)
TRUTH = np.arange(120) % 4
LABELS = np.where((TRUTH < 2) & (np.arange(120) < 40), TRUTH, -1)


def draw(seed, classes=TRUTH):
    points = np.eye(24)[classes] + np.random.default_rng(seed).normal(0, 0.08, (len(classes), 24))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


POINTS = draw(0)


@pytest.fixture(scope="module", params=CLUSTERERS, ids=lambda one: type(one).__name__)
def clusterer(request):
    return request.param


@pytest.fixture(scope="module")
def found(clusterer):
    return clusterer.fit(KEY, POINTS, LABELS, 4)


def test_every_clusterer_is_tested():
    names = [module.name for module in pkgutil.iter_modules(clusterers.__path__)]
    modules = [importlib.import_module(f"{clusterers.__name__}.{name}") for name in names]
    classes = {
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    }
    assert {kind for kind in classes if hasattr(kind, "fit")} - {Clusterer} == {
        type(clusterer) for clusterer in CLUSTERERS
    }


def test_known_classes_keep_their_numbers_and_novel_ones_follow(found):
    assert (found.num_clusters, found.curve) == (4, None)
    np.testing.assert_array_equal(found.assignments[TRUTH < 2], TRUTH[TRUTH < 2])
    assert cluster_accuracy(TRUTH, found.assignments, TRUTH < 2).all == 1
    assert found.confidence.shape == TRUTH.shape
    assert 0.5 < found.confidence.min() <= found.confidence.max() <= 1


@pytest.mark.parametrize("labels", [LABELS, np.full(120, -1)], ids=["labels", "none"])
def test_the_count_is_estimated(clusterer, labels):
    found = clusterer.fit(KEY, POINTS, labels)
    assert found.num_clusters == found.curve.count == 4
    assert cluster_accuracy(TRUTH, found.assignments, TRUTH < 2).all == 1


def test_plain_kmeans_groups_the_unlabelled_points_as_if_there_were_no_others():
    free, labels = LABELS < 0, np.where(LABELS >= 0, np.arange(120) % 7, -1)
    found = PlainKMeansClusterer().fit(KEY, POINTS, labels, 9).assignments
    alone = KMeansClusterer().fit(KEY, POINTS[free], LABELS[free], 9).assignments
    assert cluster_accuracy(alone, found[free], alone >= 0).all == 1
    np.testing.assert_array_equal(found[~free], labels[~free])


def test_a_wrong_label_is_kept_and_doubted(clusterer):
    labels = np.where(np.arange(120) == 0, 1, LABELS)
    found = clusterer.fit(KEY, POINTS, labels, 4)
    assert (found.assignments[0], found.confidence.argmin()) == (1, 0)
    assert (found.assignments[4::4] == 0).all()


def test_a_known_class_without_a_label_keeps_its_place(clusterer):
    found = clusterer.fit(KEY, POINTS, np.where(LABELS == 0, 3, LABELS), 4)
    assert found.assignments[[40, 41]].tolist() == [3, 1]
    assert set(found.assignments[[42, 43]]) == {0, 2}


def test_the_same_key_gives_the_same_result_and_the_inputs_are_only_read(clusterer, found):
    points, labels = POINTS.copy(), LABELS.copy()
    points.flags.writeable = labels.flags.writeable = False
    again = clusterer.fit(KEY, points, labels, 4)
    np.testing.assert_array_equal(again.confidence, found.confidence)
    jax.tree.map(np.testing.assert_array_equal, dict(again.fitted), dict(found.fitted))


def test_new_points_join_their_class_and_strangers_are_told(clusterer, found):
    shares = jax.jit(clusterer.probabilities)(found.fitted, draw(1))
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)
    np.testing.assert_array_equal(shares.argmax(1), found.assignments)
    novelty = jax.jit(clusterer.novelty)
    assert np.mean(novelty(found.fitted, draw(1)) > 1) < 0.25
    assert novelty(found.fitted, draw(1, TRUTH + 4)).min() > 1


def test_prediction_exports_for_any_batch_from_plain_arrays(clusterer, found):
    assert all(type(array) is np.ndarray and array.size for array in found.fitted.values())

    def both(fitted, rows):
        return clusterer.probabilities(fitted, rows), clusterer.novelty(fitted, rows)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 24"), jnp.float32)
    program = jax.export.export(jax.jit(both))(found.fitted, rows)
    one_by_one = jax.jit(jax.vmap(both, (None, 0)))(found.fitted, draw(1)[:3, None])
    for whole, single in zip(program.call(found.fitted, draw(1)[:3]), one_by_one, strict=True):
        np.testing.assert_allclose(whole, single[:, 0], atol=1e-4)


def test_equal_points_give_finite_results(clusterer):
    found = clusterer.fit(KEY, np.zeros_like(POINTS), LABELS, 4)
    np.testing.assert_array_equal(found.assignments[LABELS >= 0], LABELS[LABELS >= 0])
    shares = jax.jit(clusterer.probabilities)(found.fitted, POINTS)
    assert np.isfinite(found.confidence).all()
    assert np.isfinite(shares).all()


@pytest.mark.parametrize(
    ("points", "labels", "count", "name"),
    [
        (POINTS[0], LABELS, 4, "embeddings"),
        (POINTS[:0], LABELS[:0], 4, "embeddings"),
        (POINTS * np.nan, LABELS, 4, "embeddings"),
        (POINTS, LABELS[1:], 4, "labels"),
        (POINTS, LABELS / 1, 4, "labels"),
        (POINTS, LABELS, 1, "num_clusters"),
    ],
)
def test_a_wrong_argument_is_named(clusterer, points, labels, count, name):
    with pytest.raises(ValueError, match=name):
        clusterer.fit(KEY, points, labels, count)
