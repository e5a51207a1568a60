"""The positives and negatives of the affinity loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from gcr_jax._internal.arrays import as_mask, check_shape
from gcr_jax._internal.collectives import row_keys
from gcr_jax._internal.mesh import on_mesh
from promptcal_jax.affinity import semi_prior

_SCORE_BITS = 23  # a uniform float32 is a multiple of 2⁻²³


class ContrastSets(NamedTuple):
    """Each anchor's positives and negatives in the memory, as two disjoint masks."""

    positive: Bool[Array, "B M"]
    negative: Bool[Array, "B M"]


@on_mesh(positive=0, returns=0)
def sample_negatives(
    key: PRNGKeyArray,
    positive: Bool[ArrayLike, "B M"],
    *,
    total: int = 1024,
    filled: Bool[ArrayLike, " M"] | None = None,
    axis_name: str | None = None,
) -> Bool[Array, "B M"]:
    """Draws negatives for each row, so that its positives and negatives together number `total`.

    They are drawn without replacement from the memory entries that are `filled` and not `positive`.
    A row with more than `total` positives gets all of those entries. Under `axis_name`, give every
    device the same key: a row's draw then does not depend on the number of devices.

    >>> positive = jnp.array([[True, False, False, False, False]])
    >>> int(sample_negatives(jax.random.key(0), positive, total=3).sum())
    2
    """
    if total < 1:
        raise ValueError(f"`total` must be at least 1, not {total}.")
    check_shape("positive", positive := jnp.asarray(positive, bool), None, None)
    count, size = positive.shape
    filled = as_mask("filled", filled, size)
    others = filled & ~positive
    wanted = total - (positive & filled).sum(1, keepdims=True)

    keys = row_keys(key, count, axis_name)
    scores = jax.vmap(lambda key: jax.random.uniform(key, (size,)))(keys)
    return others & (_highest(jnp.where(others, scores, -1.0), wanted) | (wanted < 0))


def _highest(scores: Float[Array, "B M"], wanted: Int[Array, "B 1"]) -> Bool[Array, "B M"]:
    """Marks each row's `wanted` highest non-negative scores; a tie goes to the earlier column.

    It finds the cut-off by counting, one bit at a time, as sorts and scatters are slow on a TPU.
    """

    def select(values: Array, wanted: Array, bits: int) -> Array:
        """Returns the largest integer that at least `wanted` of a row's values reach, or 0."""

        def next_bit(index: Array, found: Array) -> Array:
            trial = found | (1 << (bits - 1 - index))
            reached = (values >= trial).sum(1, jnp.float32, keepdims=True)
            return jnp.where(reached >= wanted, trial, found)

        return jax.lax.fori_loop(0, bits, next_bit, jnp.zeros_like(wanted))

    size, integers = scores.shape[1], (scores * 2**_SCORE_BITS).astype(jnp.int32)
    last = select(integers, wanted, _SCORE_BITS)
    above, tied = integers > last, jnp.where(integers == last, size - jnp.arange(size), -1)
    still_wanted = wanted - above.sum(1, keepdims=True)
    return above | (tied >= select(tied, still_wanted, (size + 1).bit_length()))


@on_mesh(pseudo_positive=0, query_labels=0, returns=0)
def contrast_sets(
    key: PRNGKeyArray,
    pseudo_positive: Bool[ArrayLike, "B M"],
    query_labels: Int[ArrayLike, " B"],
    memory_labels: Int[ArrayLike, " M"],
    *,
    total: int = 1024,
    filled: Bool[ArrayLike, " M"] | None = None,
    axis_name: str | None = None,
) -> ContrastSets:
    """Returns each anchor's positives and negatives for `affinity_contrastive_loss`.

    It draws negatives as `sample_negatives` does, and then corrects both sets with `semi_prior`. A
    labelled pair in the wrong set moves to the other set, and every labelled pair of one class
    becomes positive.

    >>> sets = contrast_sets(
    ...     jax.random.key(0), jnp.array([[True, False]]), jnp.array([0]), jnp.array([1, 0])
    ... )
    >>> sets.positive.tolist(), sets.negative.tolist()
    ([[False, True]], [[True, False]])
    """
    check_shape("pseudo_positive", pseudo := jnp.asarray(pseudo_positive, bool), None, None)
    filled = as_mask("filled", filled, pseudo.shape[1])
    drawn = sample_negatives(key, pseudo, total=total, filled=filled, axis_name=axis_name)
    positive = semi_prior(pseudo, query_labels, memory_labels, filled=filled)
    return ContrastSets(positive, (drawn | pseudo) & filled & ~positive)
