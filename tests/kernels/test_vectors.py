"""Values and gradients against the papers' released code, run in float64."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gcr_jax as gcr
import promptcal_jax as cal

GCR, SEMIAG, CONTRASTIVE, ACCURACY = (
    dict(np.load(Path(__file__).parents[1] / "vectors" / f"{name}.npz"))
    for name in ("gcr", "semiag", "contrastive", "accuracy")
)


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("mode", ["stopped", "flowing"])
@pytest.mark.parametrize(
    "weighting", ["equal", "linear", "sqrt", "squared", "cosine", "arccos", "adaptive"]
)
def test_gcr_loss(weighting, mode):
    def loss(features, logits):
        stop = mode == "stopped"
        result = gcr.gcr_loss(
            features,
            logits,
            GCR["labels"],
            weighting=weighting,
            stop_target_gradient=stop,
            stop_weight_gradient=stop,
        )
        return result.loss, result

    (to_features, to_logits), result = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(
        [GCR[f"features_{tap}"] for tap in range(3)], GCR["logits"]
    )
    assert_matches(result.per_layer, GCR["per_layer"])
    actual = {"loss": result.loss, "weights": result.weights, "grad_logits": to_logits}
    actual |= {f"grad_features_{tap}": gradient for tap, gradient in enumerate(to_features)}
    for name, value in actual.items():
        assert_matches(value, GCR[f"{weighting}/{mode}/{name}"])


@pytest.mark.parametrize(("k", "quantile", "steps"), [(5, 0.8, 1), (10, 0.5, 1), (5, 0.5, 2)])
def test_semiag(k, quantile, steps):
    @jax.jit
    def run(queries, query_labels, memory, memory_labels):
        options = {"k": k, "quantile": quantile, "steps": steps}
        consensus = cal.consensus_graph(jnp.concatenate([queries, memory]), k=k)
        diffused = cal.diffuse(consensus, steps=steps)
        return (
            consensus,
            diffused,
            cal.affinity_threshold(diffused, quantile=quantile),
            cal.diffusion_affinity(queries, memory, **options),
            cal.semiag(queries, query_labels, memory, memory_labels, **options),
        )

    def expected(name):
        return SEMIAG[f"k{k}_q{quantile}_steps{steps}/{name}"]

    consensus, diffused, threshold, guessed, positive = run(
        *(SEMIAG[name] for name in ("queries", "query_labels", "memory", "memory_labels"))
    )
    np.testing.assert_array_equal(consensus, expected("consensus"))
    assert_matches(np.asarray(diffused)[:32], expected("diffused_query_rows"))
    assert_matches(threshold, expected("threshold"))
    assert_matches(guessed.threshold, expected("threshold"))
    np.testing.assert_array_equal(guessed.positive, expected("pseudo_positive"))
    np.testing.assert_array_equal(positive, expected("positive"))


@pytest.mark.parametrize("name", ["supervised", "self", "supervised_keys", "self_keys", "affinity"])
def test_contrastive_losses(name):
    def loss(views):
        views = views / jnp.linalg.norm(views, axis=-1, keepdims=True)
        keys = CONTRASTIVE["keys"]
        if name == "affinity":
            sets = (CONTRASTIVE[part] for part in ("memory", "positive", "negative"))
            return cal.affinity_contrastive_loss(views.reshape(32, -1), keys.reshape(32, -1), *sets)
        keys = keys if name.endswith("keys") else None
        if name.startswith("self"):
            return cal.self_contrastive_loss(views, keys=keys)
        return cal.supervised_contrastive_loss(views, CONTRASTIVE["labels"], keys=keys)

    value, gradient = jax.jit(jax.value_and_grad(loss))(CONTRASTIVE["views"])
    assert_matches(value, CONTRASTIVE[f"{name}/loss"])
    assert_matches(gradient, CONTRASTIVE[f"{name}/grad"])


@pytest.mark.parametrize("matching", ["joint", "separate"])
def test_cluster_accuracy(matching):
    inputs = (ACCURACY[name] for name in ("truth", "clusters", "known"))
    assert_matches(cal.cluster_accuracy(*inputs, matching=matching), ACCURACY[matching])
