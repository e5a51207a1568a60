import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

import promptcal_jax as cal
from promptcal_jax.negatives import _highest
from tests.kernels.plain import normal

POSITIVE = np.arange(20) < np.array([0, 3, 8, 9, 20])[:, None]


@jax.jit
def draws(positive, filled):
    keys = jax.random.split(jax.random.key(0), 2000)
    return jax.vmap(lambda key: cal.sample_negatives(key, positive, total=8, filled=filled))(keys)


@pytest.mark.parametrize(
    ("count", "expected"), [(20, [8, 5, 0, 11, 0]), (5, [5, 2, 0, 0, 0]), (0, [0] * 5)]
)
def test_both_sets_reach_the_total(count, expected):
    filled = np.arange(20) < count
    negative = np.asarray(draws(POSITIVE, filled))
    assert (negative.sum(2) == expected).all()
    assert not (negative & (POSITIVE | ~filled)).any()


def test_draws_are_uniform_and_rows_independent():
    negative = np.asarray(draws(POSITIVE[[1] * 5], np.arange(20) < 18))[:, :, 3:18]
    # Drawing 5 of 15 without replacement shrinks the counts' variance by (15 − 5)/(15 − 1).
    assert chisquare(negative.sum((0, 1))).statistic * 14 / 10 < 36.1  # p = 0.001
    assert (negative[:, 0] & negative[:, 1]).mean() == pytest.approx(1 / 9, abs=0.01)


@pytest.mark.parametrize("size", [1, 15, 16])
def test_the_selection_is_a_stable_sorts_even_among_ties(size):
    random = np.random.default_rng(0)
    lots = random.choice(np.array([-1, 0, 2**-23, 0.5, 1 - 2**-23], np.float32), (200, size))
    wanted = random.integers(0, size + 2, (200, 1), np.int32)
    ranks = np.argsort(-lots, kind="stable").argsort()
    found = jax.jit(_highest)(lots, wanted)
    np.testing.assert_array_equal(found, (ranks < wanted) & (lots >= 0))


def test_a_tpu_neither_sorts_nor_scatters():
    traced = draws.trace(POSITIVE, np.ones(20, bool))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert not any(slow in text for slow in ("stablehlo.sort", "top_k", "stablehlo.scatter"))


def test_semi_prior_corrects_both_sets():
    guessed, filled = normal(0, 6, 20) > 0.8, np.arange(20) < 17
    rows, columns = np.arange(6) % 3 - 1, np.arange(20) % 4 - 1

    @jax.jit
    def run(key):
        sets = cal.contrast_sets(key, guessed, rows, columns, total=8, filled=filled)
        return sets, cal.sample_negatives(key, guessed, total=8, filled=filled)

    (positive, negative), drawn = jax.device_get(run(jax.random.key(0)))
    both, same = np.outer(rows >= 0, columns >= 0), np.equal.outer(rows, columns)
    np.testing.assert_array_equal(positive, np.where(both, same, guessed) & filled)
    np.testing.assert_array_equal(
        negative, np.where(both, (drawn | guessed) & ~same, drawn) & filled
    )


@pytest.mark.parametrize("batch", [2, 7])
def test_memory_keeps_the_newest_entries(batch):
    memory, update = cal.empty_memory(5, 1), jax.jit(cal.update_memory)
    for seen in range(batch, 5 * batch, batch):
        labels = np.arange(seen - batch, seen)
        memory = jax.device_get(update(memory, labels[:, None].astype(jnp.bfloat16), labels))
        assert sorted(memory.labels[memory.filled]) == list(range(seen))[-5:]
        assert (memory.embeddings[:, 0] == memory.labels)[memory.filled].all()
        assert memory.embeddings.dtype == np.float32
