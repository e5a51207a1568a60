"""The checks of a clusterer, on four well separated classes of which two have labels."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from graphprompt.methods.base.discovering.clusterers import CheckedClusterer
from promptcal_jax import Clusterer, Clustering, cluster_accuracy

TRUTH = np.arange(120) % 4
LABELS = np.where((TRUTH < 2) & (np.arange(120) < 40), TRUTH, -1)


def draw(seed: int, classes: np.ndarray = TRUTH) -> np.ndarray:
    """Unit embeddings of these classes."""
    points = np.eye(24)[classes] + np.random.default_rng(seed).normal(0, 0.08, (len(classes), 24))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def check_clusterer(clusterer: Clusterer) -> None:
    """Checks a clusterer on four well separated classes, of which two have labels.

    The clusterer must find the classes with and without being given their number, put class c in
    cluster c, and give the same fit for the same key. It must also assign new points correctly,
    both under `jit` and in an export.
    """
    checked, key, points = CheckedClusterer(clusterer), jax.random.key(0), draw(0)
    found = checked.fit(key, points, LABELS, 4)
    _check_classes(found, "With the count given")
    for labels in (LABELS, np.full(120, -1)):
        _check_classes(checked.fit(key, points, labels), "Without the count", labels)

    again = checked.fit(key, points, LABELS, 4)
    assert_equal(
        vars(again) | {"curve": None},
        vars(found) | {"curve": None},
        "The same key must give the same fit.",
    )

    # Only labels 1 and 3 occur here, and their clusters must still get those numbers.
    gapped = checked.fit(key, points, np.where(LABELS == 0, 3, LABELS), 4).assignments
    assert_equal(gapped[40:42], [3, 1], "Unlabelled points must join their known class.")
    _check_new_points(checked, found)


def _check_classes(found: Clustering, when: str, labels: np.ndarray = LABELS) -> None:
    score = cluster_accuracy(TRUTH, found.assignments, TRUTH < 2).all
    assert_equal((found.num_clusters, score), (4, 1), f"{when}, four clear classes were not found.")
    known = np.isin(TRUTH, labels)
    assert_array_equal(
        found.assignments[known], TRUTH[known], f"{when}, classes lost their number."
    )


def _check_new_points(clusterer: CheckedClusterer, found: Clustering) -> None:
    def place(fitted: dict, rows: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return clusterer.probabilities(fitted, rows), clusterer.novelty(fitted, rows)

    fitted, rows = dict(found.fitted), draw(1)
    probabilities, novelty = jax.jit(place)(fitted, rows)
    assert_array_equal(
        probabilities.argmax(1), found.assignments, "New points must join their class."
    )
    if novelty is not None:
        strangers = jax.jit(place)(fitted, draw(1, TRUTH + 4))[1]
        verdict = bool(np.mean(novelty > 1) < 0.25), bool(strangers.min() > 1)
        assert_equal(verdict, (True, True), "`novelty` must exceed 1 for unseen classes only.")

    # An export traces one image at a time, under `vmap` with a batch of any size.
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 1, 24"), jnp.float32)
    program = jax.export.export(jax.jit(jax.vmap(place, (None, 0))))(fitted, batch)
    exported = jax.tree.leaves(program.call(fitted, rows[:3, None]))
    for single, whole in zip(exported, jax.tree.leaves((probabilities, novelty)), strict=True):
        assert_allclose(single[:, 0], whole[:3], atol=1e-4, err_msg="Rows must be independent.")
