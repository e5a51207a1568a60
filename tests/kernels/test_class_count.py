import jax
import numpy as np
import pytest

import promptcal_jax as cal
from promptcal_jax import class_count
from tests.kernels.plain import blobs, normal


def curve(points, labels=None, **options):
    labels = np.full(len(points), -1) if labels is None else labels
    return cal.class_count_curve(jax.random.key(0), points, labels, **options)


@pytest.mark.parametrize("classes", [2, 6, 20])
@pytest.mark.parametrize("known", [0, 1, 3])
def test_finds_the_count_with_or_without_labels(classes, known):
    points, truth = blobs(classes, classes, 400, noise=0.5)
    labels = np.where((truth < known) & (np.arange(400) < 200), truth, -1)
    count = cal.estimate_num_classes(jax.random.key(0), points, labels)
    assert type(count) is int
    assert count == pytest.approx(classes, rel=0.15)


def test_classes_in_a_row_are_told_apart():
    points = normal(0, 200, 2) * 0.3 + [[5 * (row % 4), 0] for row in range(200)]
    assert curve(points).count == 4


def test_the_published_method_takes_the_best_labelled_accuracy():
    points, truth = blobs(0, 6, 200)
    found = curve(points, np.where(np.arange(200) < 100, truth * 7, -1), method="accuracy")
    assert found.count == found.candidates[found.scores.argmax()] == 6
    assert found.scores.max() == 1


@pytest.mark.parametrize("method", ["silhouette", "accuracy"])
def test_stays_between_the_labelled_classes_and_the_limit(method):
    points, _ = blobs(0, 3, 120)
    found = curve(points, np.arange(120) % 8 - 1, method=method, max_classes=9)
    assert found.candidates.tolist() == [7, 8, 9]
    assert found.scores.shape == (3,)
    assert 7 <= found.count <= 9


def test_repeats_itself_and_ignores_scale():
    points, _ = blobs(0, 5, 100)
    np.testing.assert_array_equal(curve(points).scores, curve(points).scores)
    assert curve(points * 1e-6).count == curve(points * 1e6 + 1e7).count == 5


@pytest.mark.parametrize(("size", "distinct"), [(1, 1), (4, 2), (50, 1), (60, 3)])
def test_repeated_points_count_once(size, distinct):
    assert curve(normal(0, distinct, 4)[np.arange(size) % distinct]).count == distinct


def test_a_subset_is_drawn_from_many_points(monkeypatch):
    monkeypatch.setattr(class_count, "_MOST_POINTS", 150)
    points, truth = blobs(0, 5, 3000)
    order = truth.argsort()
    found = curve(points[order], np.where(truth < 2, truth, -1)[order])
    assert found.count == 5
    assert found.candidates[-1] <= 150
