import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gcr_jax as gcr
from tests.kernels import plain
from tests.kernels.plain import assert_close, assert_finite, normal

FEATURES, LOGITS = [normal(0, 8, 3, 2), normal(1, 8, 5)], normal(2, 8, 4)
LABELS = np.array([0, 1, 0, -1, 2, 1, -1, 0])


@functools.partial(jax.jit, static_argnames="similarity")
def loss_and_gradients(features, logits, labels, **options):
    def loss(features, logits):
        return gcr.gcr_loss(
            features,
            logits,
            labels,
            stop_target_gradient=False,
            stop_weight_gradient=False,
            **options,
        ).loss

    return jax.value_and_grad(loss, (0, 1))(features, logits)


@pytest.mark.parametrize(
    ("similarity", "reduction", "guessed"), [("cosine", "mean", False), ("rbf", "sum", True)]
)
def test_loss_matches_numpy(similarity, reduction, guessed):
    mask = np.equal.outer(np.arange(8) % 3, np.arange(8) % 3) if guessed else None
    features = [x + 100 * (similarity == "rbf") for x in FEATURES]
    options = {"similarity": similarity, "reduction": reduction, "pseudo_mask": mask}
    result = jax.jit(
        functools.partial(gcr.gcr_loss, weighting="squared", depths=[0.5, 0.75], **options)
    )(features, LOGITS, LABELS)
    graphs = map(getattr(plain, similarity), features)
    terms = [list(plain.squared_differences(graph, LOGITS, LABELS, mask)) for graph in graphs]
    expected = getattr(np, reduction)(terms, axis=1)
    assert_close(result.per_layer, expected)
    assert_close(result.loss, expected @ [0.25, 0.5625])


@given(st.integers(0, 2**16), st.permutations(range(8)), st.floats(-6, 6))
def test_loss_ignores_sample_order_and_feature_scale(seed, order, exponent):
    features = [normal(seed, 8, 3, 2), normal(seed + 1, 8, 5)]
    scales = np.float32(10**exponent * np.arange(1, 9))
    moved = [(x.T * scales).T[order] for x in features]
    loss, (_, to_logits) = loss_and_gradients(features, LOGITS, LABELS)
    moved_loss, (_, moved_to_logits) = loss_and_gradients(moved, LOGITS[order], LABELS[order])
    assert_close((moved_loss, moved_to_logits), (loss, np.asarray(to_logits)[order]), 1e-4)


def test_vmap_equals_a_loop():
    batches = [(FEATURES, LOGITS, LABELS), ([-x for x in FEATURES], 2 * LOGITS, LABELS[::-1])]
    stack = functools.partial(jax.tree.map, lambda *xs: np.stack(xs))
    mapped = jax.jit(jax.vmap(loss_and_gradients))(*stack(*batches))
    assert_close(mapped, stack(*(loss_and_gradients(*batch) for batch in batches)))


def test_bfloat16_accumulates_in_float32():
    low = jax.tree.map(lambda x: x.astype(jnp.bfloat16), (FEATURES, LOGITS))
    loss, gradients = loss_and_gradients(*low, LABELS)
    exact = loss_and_gradients(*jax.tree.map(lambda x: x.astype(np.float32), low), LABELS)
    assert loss.dtype == np.float32
    assert_close(loss, exact[0])
    assert_close(gradients, exact[1], 2e-2)


@pytest.mark.parametrize("similarity", ["cosine", "rbf"])
@pytest.mark.parametrize(
    "change",
    [lambda x: (x.T * (np.arange(8) != 2)).T, np.zeros_like, np.ones_like, lambda x: x * 1e-20],
    ids=["zero row", "all zero", "identical", "tiny"],
)
def test_degenerate_features_stay_finite(change, similarity):
    features = [change(x) for x in FEATURES]
    assert_finite(loss_and_gradients(features, LOGITS, LABELS, similarity=similarity))


@pytest.mark.parametrize("labels", [np.array([0]), np.full(8, -1)], ids=["one", "unlabelled"])
def test_no_pairs_give_zero(labels):
    n = len(labels)
    result = loss_and_gradients([x[:n] for x in FEATURES], LOGITS[:n], labels)
    assert not any(np.any(leaf) for leaf in jax.device_get(jax.tree.leaves(result)))


def test_padding_takes_no_part():
    def pad(tree, value):
        return jax.tree.map(lambda x: np.concatenate([x, np.full_like(x[:2], value)]), tree)

    padded = loss_and_gradients(
        *pad((FEATURES, LOGITS), np.nan), pad(LABELS, 0), where=np.arange(10) < 8
    )
    loss, gradients = jax.device_get(loss_and_gradients(FEATURES, LOGITS, LABELS))
    assert_close(padded, (loss, pad(gradients, 0)))


def test_a_nan_in_a_real_row_shows_in_the_loss():
    features = [x.copy() for x in FEATURES]
    features[1][0, 0] = np.nan
    assert np.isnan(loss_and_gradients(features, LOGITS, LABELS)[0])


def test_a_mapping_keeps_its_order():
    named = jax.jit(lambda z, a: gcr.gcr_loss({"z": z, "a": a}, LOGITS, LABELS).per_layer)
    terms = [list(plain.squared_differences(plain.cosine(x), LOGITS, LABELS)) for x in FEATURES]
    assert_close(named(*FEATURES), np.mean(terms, axis=1))


def test_adaptive_hard_favours_the_misaligned_layer():
    weights = jax.jit(gcr.layer_weights, static_argnums=1)(np.log([1, 3]), "adaptive_hard")
    assert_close(weights, np.array([0.25, 0.75]))


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ("early", "ab"),
        ("mid", "cd"),
        ("late", "efg"),
        ("early+mid", "abcd"),
        ("mid+late", "cdefg"),
        ("early+late", "abefg"),
        ("full", "abcdefg"),
        (["f", "b"], "bf"),
    ],
)
def test_placements(placement, expected):
    depths = gcr.place_taps(list("abcdefg"), placement)
    assert list(depths.items()) == [(tap, ("abcdefg".index(tap) + 1) / 7) for tap in expected]


def test_alignment_reads_only_the_chosen_pairs_of_any_target():
    target, pairs = np.abs(normal(3, 8, 8)), normal(4, 8, 8) > 0
    found = jax.jit(gcr.alignment_loss)(FEATURES, target, pairs=pairs)
    errors = [np.square(np.asarray(gcr.feature_graph(x)) - target) for x in FEATURES]
    assert_close(found.per_layer, np.stack(errors)[:, np.triu(pairs, 1)].mean(1))
    with pytest.raises(ValueError, match=r"`target` must have shape \[8, 8\]"):
        gcr.alignment_loss(FEATURES, target[:4])


def test_alignment_holds_its_target_fixed_unless_told_otherwise():
    def gradient(**options):
        return jax.grad(lambda t: gcr.alignment_loss(FEATURES, t, **options).loss)(normal(3, 8, 8))

    assert not gradient().any()
    assert gradient(stop_target_gradient=False).any()


def padded_to(length, filler):
    """Two taps of sequences with 1 to 8 real tokens, and a pooled one."""
    real = np.arange(length) <= np.arange(8)[:, None]
    taps = [np.pad(normal(seed, 8, 8, 3), ((0, 0), (0, length - 8), (0, 0))) for seed in (3, 4)]
    return [*(np.where(real[..., None], tap, filler) for tap in taps), normal(5, 8, 8)], real


@pytest.mark.parametrize("similarity", ["cosine", "rbf"])
def test_masked_padding_changes_neither_the_loss_nor_its_gradient(similarity):
    def measure(taps, **options):
        def loss(taps):
            return gcr.gcr_loss(taps, LOGITS, LABELS, similarity=similarity, **options).loss

        return jax.jit(jax.value_and_grad(loss))(taps)

    (short, _), (long, real) = padded_to(8, 0.0), padded_to(64, np.nan)
    expected, gradients = measure(short)
    for mask in (real, {0: real, 1: real}):
        found, padded = measure(long, token_mask=mask)
        assert_close(found, expected)
        assert_close(padded[0][:, :8], gradients[0] * real[:, :8, None])
        assert not padded[0][:, 8:].any()
    assert abs(measure(padded_to(64, 1.0)[0])[0] - expected) > 0.01


def test_a_token_mask_that_fits_no_tap_is_named():
    taps, real = padded_to(9, 0.0)
    for mask in (real[:, :8], {"block": real}, {2: real}):
        with pytest.raises(ValueError, match="token_mask"):
            gcr.gcr_loss(taps, LOGITS, LABELS, token_mask=mask)


def test_taps_are_placed_from_the_mapping_that_lists_them():
    assert gcr.place_taps(dict.fromkeys("abcd"), "late") == {"c": 0.75, "d": 1.0}
