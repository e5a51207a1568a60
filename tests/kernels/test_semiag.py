import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import promptcal_jax as cal
from promptcal_jax.diffusion import diffused_consensus
from tests.kernels import plain
from tests.kernels.plain import assert_close, normal, unit

# Enough nodes for the path through the neighbour lists, and a last block that overhangs.
QUERIES, MEMORY, FULL = unit(0, 8, 6), unit(1, 130, 6), np.ones(130, bool)


@jax.jit
def affinity(queries, memory, filled):
    return cal.diffusion_affinity(queries, memory, k=4, quantile=0.5, filled=filled)


def assert_positives(found, q, threshold, columns=slice(None)):
    """Entries within rounding of the threshold may fall on either side."""
    assert_close(found.threshold, threshold)
    clear = np.abs(q[:8, 8:] - threshold) > 1e-6
    positive = np.asarray(found.positive)[:, columns]
    np.testing.assert_array_equal(positive[clear], (q[:8, 8:] > threshold)[clear])


@pytest.mark.parametrize(("k", "steps"), [(2, 1), (4, 1), (1, 1), (4, 2)])
def test_either_diffusion_path_matches_numpy_and_its_zeros(k, steps):
    run = jax.jit(lambda nodes, real: diffused_consensus(nodes, k, steps, real, None))
    nodes = np.vstack([QUERIES, MEMORY])
    for real in (np.ones(138, bool), normal(2, 138) > 0, np.arange(138) < 3, np.arange(138) < 2):
        expected = np.zeros((138, 138))
        expected[np.ix_(real, real)] = plain.diffused(nodes[real], k, steps)
        found = np.asarray(run(nodes, real))
        np.testing.assert_allclose(found, expected, rtol=1e-4)  # so a zero must be exact


def test_a_small_graph_goes_through_the_neighbour_lists_on_a_cpu_only():
    traced = affinity.trace(QUERIES, MEMORY, FULL)
    cpu, tpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "tpu"))
    assert (cpu.count("dot_general"), tpu.count("dot_general")) == (1, 4)


def test_herbariums_graph_takes_no_dense_product_on_a_tpu():
    def run(queries, memory):
        return cal.diffusion_affinity(queries, memory, k=7, quantile=0.8)

    shapes = (jax.ShapeDtypeStruct((rows, 768), np.float32) for rows in (256, 20_000))
    lowered = jax.jit(run).trace(*shapes).lower(lowering_platforms=("tpu",))
    assert lowered.as_text().count("dot_general") == 1  # the nodes' similarities


@given(st.integers(0, 2**16), st.integers(1, 130))
def test_empty_slots_take_no_part(seed, count):
    filled = np.random.default_rng(seed).permutation(130) < count
    found = affinity(QUERIES, np.where(filled[:, None], MEMORY, np.nan), filled)
    q = plain.diffused(np.vstack([QUERIES, MEMORY[filled]]), 4)
    if (threshold := plain.threshold(q, 0.5)) >= 1:
        threshold = plain.threshold(q - np.eye(len(q)), 0.5)
    assert_positives(found, q, threshold, filled)
    assert not np.asarray(found.positive)[:, ~filled].any()


@given(st.integers(0, 2**16), st.integers(-8, 8))
def test_positives_ignore_sample_order_and_scale(seed, exponent):
    random, scale = np.random.default_rng(seed), np.float32(2.0**exponent)
    rows, columns = random.permutation(8), random.permutation(130)
    found = affinity(QUERIES[rows] * scale, MEMORY[columns] * scale, FULL)
    order = np.concatenate([rows, 8 + columns])
    q = plain.diffused(np.vstack([QUERIES, MEMORY]), 4)[np.ix_(order, order)]
    assert_positives(found, q, plain.threshold(q, 0.5))


threshold_of = jax.jit(lambda q, quantile: cal.affinity_threshold(q, quantile=quantile))


@given(st.integers(0, 2**16), st.sampled_from([0.0, 0.3, 0.5, 0.8, 1.0]), st.sampled_from([1, 6]))
def test_threshold_is_numpys_quantile(seed, quantile, decimals):
    q = np.round(np.tanh(normal(seed, 9, 9)).clip(0, 0.93) * 0.97, decimals)  # with ties and zeros
    assume(np.abs(q - q[q > 0].mean()).min() > 1e-5)  # or rounding decides what is above the mean
    assert_close(threshold_of(q, quantile), plain.threshold(q, quantile))


def test_cleanly_separated_classes_still_get_positives():
    points, truth = plain.blobs(0, 23, 138, width=6, noise=0.01)
    nodes = points / np.linalg.norm(points, axis=1, keepdims=True)
    q = plain.diffused(nodes, 4)
    assert plain.threshold(q, 0.5) >= 1
    found = affinity(nodes[:8], nodes[8:], FULL)
    assert_close(found.threshold, plain.threshold(q - np.eye(138), 0.5))
    positive = np.asarray(found.positive)
    assert positive.any()
    assert np.equal.outer(truth[:8], truth[8:])[positive].all()


@pytest.mark.parametrize(
    ("queries", "memory", "filled"),
    [
        (QUERIES, 0 * MEMORY, ~FULL),
        (0 * QUERIES, MEMORY, FULL),
        (np.ones_like(QUERIES), np.ones_like(MEMORY), FULL),
        (QUERIES[:1], MEMORY[:2], np.array([False, False])),
    ],
    ids=["empty memory", "zero rows", "identical", "batch of one"],
)
def test_degenerate_inputs_give_a_finite_threshold(queries, memory, filled):
    positive, threshold = jax.device_get(affinity(queries, memory, filled))
    assert np.isfinite(threshold)
    assert not positive[:, ~filled].any()


def test_semiag_under_vmap_and_grad_with_bfloat16():
    labels = np.arange(138) % 5 - 1
    queries = np.stack([QUERIES, -QUERIES]).astype(jnp.bfloat16)

    def first_coordinates(queries):
        positive = cal.semiag(queries, labels[:8], MEMORY, labels[8:], k=4, quantile=0.5)
        return (positive * queries[:, :1].astype(float)).sum(), positive

    gradients, found = jax.device_get(
        jax.jit(jax.vmap(jax.grad(first_coordinates, has_aux=True)))(queries)
    )
    both = np.outer(labels[:8] >= 0, labels[8:] >= 0)
    for batch, positive, gradient in zip(queries, found, gradients, strict=True):
        guessed = affinity(batch.astype(np.float32), MEMORY, FULL).positive
        expected = np.where(both, np.equal.outer(labels[:8], labels[8:]), guessed)
        np.testing.assert_array_equal(positive, expected)
        np.testing.assert_array_equal(gradient, np.outer(expected.sum(1), np.arange(6) == 0))


@pytest.mark.parametrize("count", [0, 2, 100])
def test_ablations_match_numpy(count):
    filled = np.arange(130) < count
    nearest, ranked = ablations(filled)
    ranks = np.where(filled, -QUERIES @ MEMORY.T, np.inf).argsort().argsort()
    np.testing.assert_array_equal(nearest, (ranks < 3) & filled)
    left, right = (np.sort(x.argsort()[:, -3:]) for x in (QUERIES, MEMORY))
    np.testing.assert_array_equal(ranked, (left[:, None] == right).all(2) & filled)


@jax.jit
def ablations(filled):
    kernels = cal.neighbour_affinity, cal.ranking_affinity
    return [kernel(QUERIES, MEMORY, k=3, filled=filled) for kernel in kernels]


def test_the_batchs_own_columns_can_come_before_the_memorys():
    found = jax.jit(lambda *x: cal.diffusion_affinity(*x, k=4, quantile=0.5, include_batch=True))
    q = plain.diffused(np.vstack([QUERIES, MEMORY]), 4)
    expected = q[:8] > plain.threshold(q, 0.5)
    np.testing.assert_array_equal(found(QUERIES, MEMORY).positive, expected)
