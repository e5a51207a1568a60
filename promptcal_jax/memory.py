"""The first-in-first-out memory of teacher embeddings."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import as_labels, check_shape
from gcr_jax._internal.collectives import gather_constants


class Memory(NamedTuple):
    """A first-in-first-out queue of embeddings and their labels, stored as a ring buffer.

    `filled` marks the slots in use, and `cursor` is the next slot to be written.
    """

    embeddings: Float[Array, "M d"]
    labels: Int[Array, " M"]
    filled: Bool[Array, " M"]
    cursor: Int[Array, ""]


def empty_memory(size: int, width: int) -> Memory:
    """Returns an empty `Memory` with room for `size` embeddings of dimension `width`."""
    if size < 1:
        raise ValueError(f"`size` must be at least 1, not {size}.")
    return Memory(
        jnp.zeros((size, width), jnp.float32),
        jnp.full(size, -1, jnp.int32),
        jnp.zeros(size, bool),
        jnp.zeros((), jnp.int32),
    )


def update_memory(
    memory: Memory,
    embeddings: Float[ArrayLike, "n d"],
    labels: Int[ArrayLike, " n"],
    *,
    axis_name: str | None = None,
) -> Memory:
    """Returns the memory with a batch written over its oldest entries.

    Under `axis_name` the batches of all devices are written, so the memory stays the same on every
    device. No gradient flows into the memory.

    >>> memory = update_memory(empty_memory(3, 1), jnp.ones((2, 1)), jnp.array([7, 8]))
    >>> update_memory(memory, jnp.ones((2, 1)), jnp.array([9, -1])).labels.tolist()
    [-1, 8, 9]
    """
    size, width = memory.embeddings.shape
    embeddings = jnp.asarray(embeddings, jnp.float32)
    check_shape("embeddings", embeddings, None, width)
    labels = gather_constants(as_labels("labels", labels, len(embeddings)), axis_name=axis_name)
    embeddings = gather_constants(embeddings, axis_name=axis_name)
    # Keep only the end of a batch larger than the memory; repeated slots have no defined winner.
    slots = (memory.cursor + jnp.arange(len(labels)))[-size:] % size
    return Memory(
        jnp.asarray(memory.embeddings).at[slots].set(embeddings[-size:]),
        jnp.asarray(memory.labels).at[slots].set(labels[-size:]),
        jnp.asarray(memory.filled).at[slots].set(True),
        (memory.cursor + len(labels)) % size,
    )
