"""`CategoryDiscovery` as scikit-learn's users expect it."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from graphprompt import CategoryDiscovery

TRUTH = np.arange(60) % 3
POINTS = np.eye(3)[TRUTH] + np.random.default_rng(0).normal(0, 0.05, (60, 3))


@parametrize_with_checks([CategoryDiscovery()])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # without it, the array API check skips itself
    check(estimator)


@pytest.mark.parametrize("clusterer", ["graph", "kmeans"])
@pytest.mark.parametrize(
    ("first", "none", "expected"),
    [([10, 7], -1, [10, 7, 11]), (["b", "a"], None, ["b", "a", "novel_01"])],
)
def test_labels_keep_their_values_in_a_pipeline(clusterer, first, none, expected):
    model = make_pipeline(StandardScaler(), CategoryDiscovery(3, clusterer=clusterer))
    assert model.fit_predict(POINTS, first + [none] * 58).tolist() == expected * 20
    assert model.predict(POINTS[:3] + 0.02).tolist() == expected
    assert model.classes_[model.predict_proba(POINTS[:3]).argmax(1)].tolist() == expected


@pytest.mark.parametrize("options", [{"n_classes": 1}, {"n_classes": 61}, {"clusterer": "ward"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CategoryDiscovery(**options).fit(POINTS, [0, 1] + [-1] * 58)
