"""What every clusterer must do."""

import importlib
import inspect
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from graphprompt.methods.base.discovering.clusterers import find_clusterer
from graphprompt.runtime.errors import UserError
from graphprompt.testing.clusterers import LABELS, TRUTH, check_clusterer, draw
from promptcal_jax import (
    Clusterer,
    KMeansClusterer,
    PlainKMeansClusterer,
    cluster_accuracy,
    clusterers,
)
from promptcal_jax.clusterers.registry import BUILT_IN

KEY = jax.random.key(0)
POINTS = draw(0)


@pytest.fixture(scope="module", params=BUILT_IN)
def clusterer(request):
    return find_clusterer(request.param, restarts=3)


@pytest.fixture(scope="module")
def found(clusterer):
    return clusterer.fit(KEY, POINTS, LABELS, 4)


def test_every_clusterer_is_in_the_registry():
    files = pkgutil.walk_packages(clusterers.__path__, f"{clusterers.__name__}.")
    modules = [importlib.import_module(file.name) for file in files]
    classes = {
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    }
    assert {kind for kind in classes if hasattr(kind, "fit")} - {Clusterer} == {*BUILT_IN.values()}


def test_a_misspelt_name_is_refused():
    with pytest.raises(UserError, match=r"promptcal.clusterer 'grpah'\. Did you mean graph"):
        find_clusterer("grpah")


def test_two_instances_share_their_compiled_functions(clusterer):
    assert len({type(clusterer)(), type(clusterer)()}) == 1


def test_it_passes_the_checks_that_users_get(clusterer, found):
    check_clusterer(clusterer)
    assert found.curve is None
    assert found.confidence.min() > 0.5
    assert clusterer.novelty(found.fitted, POINTS) is not None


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


def test_the_inputs_are_only_read(clusterer, found):
    points, labels = POINTS.copy(), LABELS.copy()
    points.flags.writeable = labels.flags.writeable = False
    again = clusterer.fit(KEY, points, labels, 4)
    np.testing.assert_array_equal(again.confidence, found.confidence)


def test_prediction_exports_for_any_batch_from_plain_arrays(clusterer, found):
    assert all(type(array) is np.ndarray and array.size for array in found.fitted.values())
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 24"), jnp.float32)
    program = jax.export.export(jax.jit(clusterer.probabilities))(found.fitted, rows)
    np.testing.assert_allclose(program.call(found.fitted, draw(1)).sum(1), 1, 1e-5)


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
