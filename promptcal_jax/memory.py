"""The first-in-first-out memory of teacher embeddings."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax.arrays import as_labels, check_shape
from gcr_jax.collectives import gather_constants


class Memory(NamedTuple):
    """A ring of embeddings. `filled` marks the slots in use; `cursor` is the next to be written."""

    embeddings: Float[Array, "M d"]
    labels: Int[Array, " M"]
    filled: Bool[Array, " M"]
    cursor: Int[Array, ""]


def empty_memory(size: int, width: int) -> Memory:
    """A memory with room for `size` embeddings."""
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
    """Writes a batch over the oldest entries. Under `axis_name`, every device's batch enters.

    >>> memory = update_memory(empty_memory(3, 1), jnp.ones((2, 1)), jnp.array([7, 8]))
    >>> update_memory(memory, jnp.ones((2, 1)), jnp.array([9, -1])).labels.tolist()
    [-1, 8, 9]
    """
    size, width = memory.embeddings.shape
    embeddings = jnp.asarray(embeddings, jnp.float32)
    check_shape("embeddings", embeddings, None, width)
    labels = gather_constants(as_labels("labels", labels, len(embeddings)), axis_name=axis_name)
    embeddings = gather_constants(embeddings, axis_name=axis_name)
    # Of a batch larger than the memory only the end survives; writing it all would race.
    slots = (memory.cursor + jnp.arange(len(labels)))[-size:] % size
    return Memory(
        jnp.asarray(memory.embeddings).at[slots].set(embeddings[-size:]),
        jnp.asarray(memory.labels).at[slots].set(labels[-size:]),
        jnp.asarray(memory.filled).at[slots].set(True),
        (memory.cursor + len(labels)) % size,
    )
