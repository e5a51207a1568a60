import jax
import jax.numpy as jnp
import numpy as np
import pytest

import promptcal_jax as cal
from tests.kernels.plain import assert_close, assert_finite, blobs, normal

POINTS, TRUTH = blobs(0, 5, 60, noise=0.1)
LABELS = np.where(np.isin(TRUTH, [1, 3]) & (np.arange(60) < 30), TRUTH, -1)
NONE = np.full(60, -1)


def kmeans(points, labels, seed=0, **options):
    key = jax.random.key(seed)
    return jax.device_get(cal.semi_supervised_kmeans(key, points, labels, 5, **options))


def accuracy(clusters):
    return cal.cluster_accuracy(TRUTH, clusters, LABELS >= 0).all


@pytest.mark.parametrize("labels", [LABELS, NONE, TRUTH], ids=["some", "none", "all"])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_finds_separated_classes(labels, offset):
    found = kmeans(POINTS + offset, labels)
    assert accuracy(found.assignments) == 1
    assert (found.assignments == labels)[labels >= 0].all()
    assert found.converged


def test_updates_match_numpy():
    points, labels = normal(0, 60, 16), np.where(np.arange(60) < 10, TRUTH, -1)
    clusters = labels
    for iterations in range(4):
        centers = np.stack([points[clusters == c].mean(0) for c in range(5)])
        squared = np.square(points[:, None] - centers).sum(2)
        clusters = np.where(labels >= 0, labels, squared.argmin(1))
        if iterations:
            found = kmeans(points, labels, max_iterations=iterations)
            expected = clusters, centers, squared[np.arange(60), clusters].sum()
            assert_close(found[:3], expected)
            assert found.iterations <= iterations
    assert not kmeans(points, labels, max_iterations=1).converged


def test_accelerators_sum_by_a_product(monkeypatch):
    expected = kmeans(POINTS, LABELS)
    chosen = []
    monkeypatch.setattr(
        jax.lax, "platform_dependent", lambda cpu, default: chosen.append(default) or default()
    )
    found = kmeans(np.pad(POINTS, ((0, 0), (0, 1))), LABELS)  # a new shape is traced afresh
    assert chosen
    assert_close(found.inertia, expected.inertia, 1e-3)


def test_restarts_keep_the_lowest_inertia():
    points = normal(0, 60, 16)
    single, best = (
        np.array([kmeans(points, NONE, seed, restarts=restarts).inertia for seed in range(5)])
        for restarts in (1, 10)
    )
    assert (best <= single * (1 + 1e-6)).all()
    assert best.mean() < single.mean()


@pytest.mark.parametrize("distinct", [1, 3])
@pytest.mark.parametrize("labels", [NONE, np.where(np.arange(60) == 0, 4, -1)])
def test_fewer_distinct_points_than_clusters(distinct, labels):
    found = kmeans(POINTS[np.arange(60) % distinct], labels)
    assert_finite(found)
    assert found.inertia == pytest.approx(0, abs=1e-3)


def test_fewer_points_than_clusters():
    found = kmeans(POINTS[:1], NONE[:1])
    assert_close(found.centers, POINTS[[0] * 5])


def test_under_jit_and_vmap_with_bfloat16_and_greedy_seeding():
    def run(points, labels):
        return cal.semi_supervised_kmeans(jax.random.key(0), points, labels, 5, seeding_trials=3)

    points = np.stack([POINTS, -POINTS]).astype(jnp.bfloat16)
    found = jax.device_get(jax.jit(jax.vmap(run))(points, np.stack([LABELS, NONE])))
    assert found.centers.dtype == np.float32
    assert [accuracy(clusters) for clusters in found.assignments] == [1, 1]


def test_accuracy_with_spare_clusters_and_empty_groups():
    assert cal.cluster_accuracy([7, 7, 7, -1], [0, 0, 9, 9], [True] * 4) == (2 / 3, 2 / 3, 0)
    assert cal.cluster_accuracy([0, 1], [3, 3], [True, False]).all == 0.5
    assert cal.cluster_accuracy([0, 1], [3, 3], [True, False], matching="separate") == (1, 1, 1)
    assert cal.cluster_accuracy([-1], [0], [False]) == (0, 0, 0)
