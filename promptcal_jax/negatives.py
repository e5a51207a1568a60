"""The positives and negatives of the affinity loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from gcr_jax.arrays import as_mask, check_shape
from gcr_jax.collectives import row_keys
from gcr_jax.mesh import on_mesh
from promptcal_jax.affinity import semi_prior

_LOT_BITS = 23  # a uniform float32 is a multiple of 2⁻²³


class ContrastSets(NamedTuple):
    """Two disjoint sets of memory entries for each anchor."""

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
    """Draws from each row's other entries, without replacement, until both sets total `total`.

    A row with more than `total` positives gets all other entries. Under `axis_name`, give every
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

    lots = jax.vmap(lambda key: jax.random.uniform(key, (size,)))(row_keys(key, count, axis_name))
    return others & (_highest(jnp.where(others, lots, -1.0), wanted) | (wanted < 0))


def _highest(lots: Float[Array, "B M"], wanted: Int[Array, "B 1"]) -> Bool[Array, "B M"]:
    """Marks each row's `wanted` highest lots from 0 up; a tie goes to the earlier column.

    It finds the last of them by counting, a bit at a time: sorts and scatters are slow on a TPU.
    """

    def select(values: Array, wanted: Array, bits: int) -> Array:
        """The largest integer that `wanted` of a row's values reach, or 0."""

        def next_bit(index: Array, found: Array) -> Array:
            trial = found | (1 << (bits - 1 - index))
            reached = (values >= trial).sum(1, jnp.float32, keepdims=True)
            return jnp.where(reached >= wanted, trial, found)

        return jax.lax.fori_loop(0, bits, next_bit, jnp.zeros_like(wanted))

    size, tickets = lots.shape[1], (lots * 2**_LOT_BITS).astype(jnp.int32)
    last = select(tickets, wanted, _LOT_BITS)
    above, tied = tickets > last, jnp.where(tickets == last, size - jnp.arange(size), -1)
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
    """Samples negatives for the pseudo-positives, then corrects both sets with `semi_prior`.

    A labelled pair in the wrong set moves to the other, and every labelled positive is added.

    >>> sets = contrast_sets(
    ...     jax.random.key(0), jnp.array([[True, False]]), jnp.array([0]), jnp.array([1, 0])
    ... )
    >>> sets.positive.tolist(), sets.negative.tolist()
    ([[False, True]], [[True, False]])
    """
    check_shape("pseudo_positive", guessed := jnp.asarray(pseudo_positive, bool), None, None)
    filled = as_mask("filled", filled, guessed.shape[1])
    drawn = sample_negatives(key, guessed, total=total, filled=filled, axis_name=axis_name)
    positive = semi_prior(guessed, query_labels, memory_labels, filled=filled)
    return ContrastSets(positive, (drawn | guessed) & filled & ~positive)
