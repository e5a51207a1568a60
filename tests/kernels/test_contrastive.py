import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptcal_jax as cal
from tests.kernels import plain
from tests.kernels.plain import assert_close, assert_finite, normal, unit

VIEWS, KEYS, MEMORY = unit(0, 2, 6, 4), unit(1, 2, 6, 4), unit(2, 10, 4)
LABELS = np.array([0, 1, -1, 0, 2, -1])
POSITIVE, NEGATIVE = normal(3, 6, 10) > 0.8, normal(3, 6, 10) < 0


@jax.jit
def losses(views, keys=KEYS, labels=LABELS, positive=POSITIVE, negative=NEGATIVE, where=None):
    """The self, supervised and affinity losses, each with its gradient."""
    return [
        jax.value_and_grad(loss)(views)
        for loss in (
            lambda x: cal.self_contrastive_loss(x, where=where),
            lambda x: cal.supervised_contrastive_loss(x, labels, keys=keys, where=where),
            lambda x: cal.affinity_contrastive_loss(x[0], keys[1], MEMORY, positive, negative),
        )
    ]


def all_losses(views=VIEWS, keys=KEYS, labels=LABELS, positive=POSITIVE, negative=NEGATIVE):
    return jax.device_get(losses(views, keys, labels, positive, negative))


@given(st.lists(st.integers(-1, 2), min_size=6, max_size=6).filter(lambda y: max(y) >= 0))
def test_losses_match_numpy(labels):
    (own, _), (supervised, _), _ = all_losses(labels=np.array(labels))
    assert_close(own, plain.supervised_loss(VIEWS, VIEWS, np.arange(6), 1.0))
    assert supervised == pytest.approx(plain.supervised_loss(VIEWS, KEYS, labels, 0.07), abs=1e-5)


@given(st.permutations(range(6)))
def test_losses_ignore_sample_order(order):
    moved = all_losses(
        VIEWS[:, order], KEYS[:, order], LABELS[order], POSITIVE[order], NEGATIVE[order]
    )
    assert_close(moved, [(loss, gradient[:, order]) for loss, gradient in all_losses()])


def test_vmap_equals_a_loop():
    mapped = jax.jit(jax.vmap(losses))(np.stack([VIEWS, KEYS]))
    assert_close(mapped, jax.tree.map(lambda *xs: np.stack(xs), all_losses(), all_losses(KEYS)))


def test_bfloat16_accumulates_in_float32():
    low = [x.astype(jnp.bfloat16) for x in (VIEWS, KEYS)]
    exact = all_losses(*(x.astype(np.float32) for x in low))
    for (loss, gradient), expected in zip(all_losses(*low), exact, strict=True):
        assert loss.dtype == np.float32
        assert_close(loss, expected[0])
        assert_close(gradient, expected[1], 2e-2)


@pytest.mark.parametrize(
    "views",
    [VIEWS * (np.arange(6) != 0)[:, None], np.full_like(VIEWS, 0.5), VIEWS * 100],
    ids=["zero row", "identical", "long"],
)
def test_degenerate_embeddings_stay_finite(views):
    assert_finite(all_losses(views, views))


def test_a_batch_of_one_has_nothing_to_contrast():
    result = all_losses(VIEWS[:, :1], KEYS[:, :1], LABELS[:1], POSITIVE[:1], NEGATIVE[:1])
    assert_finite(result)
    assert result[0][0] == result[1][0] == 0


def test_anchors_without_positives_give_zero():
    nothing = np.zeros_like(POSITIVE)
    _, *idle = all_losses(labels=np.full(6, -1), positive=nothing, negative=nothing)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(idle))


def test_padding_takes_no_part():
    real = np.arange(6) < 4
    views, keys = (np.where(real[:, None], x, np.nan) for x in (VIEWS, KEYS))
    (own, to_own), (supervised, to_supervised), _ = jax.device_get(losses(views, keys, where=real))
    assert_close(own, plain.supervised_loss(VIEWS[:, :4], VIEWS[:, :4], np.arange(4), 1.0))
    assert_close(supervised, plain.supervised_loss(VIEWS[:, :4], KEYS[:, :4], LABELS[:4], 0.07))
    assert_finite([to_own, to_supervised])
    assert not np.any([to_own[:, 4:], to_supervised[:, 4:]])
