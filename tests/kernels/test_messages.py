"""A wrong argument is named."""

import re

import jax
import numpy as np
import pytest

import gcr_jax as gcr
import promptcal_jax as cal

X, Y, VIEWS = np.ones((4, 3), np.float32), np.arange(4), np.ones((2, 4, 3), np.float32)
MASK, SQUARE = np.ones((4, 4), bool), np.ones((4, 4), np.float32)
PAIRS = {"query_labels": Y, "memory_labels": Y}
POINTS = {"key": 0, "points": X, "labels": Y}

# Each kernel, good arguments, and bad values to try one at a time.
KERNELS = [
    (gcr.feature_graph, {"features": X}, {"features": 1.0, "similarity": "dot"}),
    (
        gcr.gcr_loss,
        {"features": [X], "logits": X, "labels": Y},
        {
            "features": [X, X[:3]],
            "logits": Y,
            "labels": Y / 2,
            "where": Y[:3],
            "pseudo_mask": X,
            "weighting": "cubic",
            "reduction": "max",
            "depths": [0.5, 1.0],
        },
    ),
    (gcr.gcr_loss, {"features": [X], "logits": X, "labels": Y}, {"features": X, "labels": Y[:3]}),
    (gcr.prediction_graph, {"logits": X}, {"labels": Y + 2**32}),
    (gcr.place_taps, {"taps": ["a", "b"]}, {"placement": "middle"}),
    (gcr.place_taps, {"taps": ["a", "b"]}, {"placement": "early"}),
    (
        cal.semiag,
        {"queries": X, "memory": X, "k": 1, "quantile": 0.5, **PAIRS},
        {
            "queries": Y,
            "memory": SQUARE,
            "query_labels": Y[:3],
            "memory_labels": X,
            "filled": Y[:3],
            "k": 0,
            "quantile": 50,
            "steps": -1,
        },
    ),
    (cal.consensus_graph, {"nodes": X, "k": 1}, {"nodes": Y, "where": Y[:3]}),
    (cal.diffuse, {}, {"consensus": X}),
    (cal.affinity_threshold, {"quantile": 0.5}, {"diffused": X}),
    (cal.self_contrastive_loss, {"views": VIEWS}, {"views": X, "keys": X, "temperature": 0}),
    (cal.supervised_contrastive_loss, {"views": VIEWS}, {"labels": np.arange(8)}),
    (
        cal.affinity_contrastive_loss,
        {"anchors": X, "keys": X, "memory": X, "positive": MASK, "negative": MASK},
        {
            "anchors": VIEWS,
            "keys": X[:3],
            "memory": SQUARE,
            "positive": X,
            "negative": None,
            "temperature": -1.0,
        },
    ),
    (
        cal.contrast_sets,
        {"key": 0, "pseudo_positive": MASK, **PAIRS},
        {"pseudo_positive": Y, "total": 0, "filled": X},
    ),
    (cal.empty_memory, {"width": 3}, {"size": 0}),
    (
        cal.update_memory,
        {"memory": cal.Memory(X, Y, Y > 0, 0), "embeddings": X, "labels": Y},
        {"embeddings": SQUARE, "labels": Y[:3]},
    ),
    (
        cal.semi_supervised_kmeans,
        {"num_clusters": 4, **POINTS},
        {"points": Y, "labels": Y[:3], "num_clusters": 0, "restarts": 0},
    ),
]
ON_THE_HOST = [
    (cal.semi_supervised_kmeans, POINTS, {"num_clusters": 3}),
    (
        cal.cluster_accuracy,
        {"truth": Y, "clusters": Y, "known": Y > 1},
        {"truth": X, "clusters": Y[:3], "known": Y, "matching": "v2"},
    ),
    (
        cal.estimate_num_classes,
        POINTS,
        {"points": X * np.nan, "labels": Y[:3], "method": "elbow", "max_classes": 3},
    ),
    (cal.estimate_num_classes, {"method": "accuracy", **POINTS}, {"labels": 0 * Y - 1}),
]


@pytest.mark.parametrize(
    ("kernel", "arguments", "name", "traced"),
    [
        pytest.param(kernel, good | {name: value}, name, traced, id=f"{kernel.__name__}-{name}")
        for cases, traced in [(KERNELS, True), (ON_THE_HOST, False)]
        for kernel, good, bad in cases
        for name, value in bad.items()
    ],
)
def test_the_message_names_the_argument(kernel, arguments, name, traced):
    def call():
        return kernel(**arguments | ({"key": jax.random.key(0)} if "key" in arguments else {}))

    with pytest.raises(ValueError, match=re.escape(f"`{name}")):
        jax.eval_shape(call) if traced else call()


def test_bad_values_under_jit_show_as_nan():
    holed = np.where(Y[:, None] == 1, np.nan, X + Y[:, None])
    kmeans = jax.jit(lambda x, y: cal.semi_supervised_kmeans(jax.random.key(0), x, y, 4).inertia)
    assert np.isfinite(kmeans(X, Y))
    assert np.isnan(kmeans(X, Y + 1))
    assert np.isnan(kmeans(holed, Y))
    assert np.isnan(jax.jit(lambda x: gcr.gcr_loss([x], X, 0 * Y).loss)(holed))
    assert np.isnan(jax.jit(cal.self_contrastive_loss)(np.stack([holed, X])))
