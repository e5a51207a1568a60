"""SemiAG's steps on the graph of all nodes: consensus, diffusion and threshold.

Under `axis_name` each function takes and returns this device's block of rows, so no device
repeats another's work.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gcr_jax.arrays import as_mask, check_shape, dot_rows
from gcr_jax.collectives import device_count, gather_rows, global_rows, global_sum


def consensus_graph(
    nodes: Float[ArrayLike, "N d"],
    *,
    k: int,
    where: Bool[ArrayLike, " N"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "N N"]:
    """AᵀA + A + Aᵀ with a zero diagonal, where A marks each node's `k` nearest other nodes.

    Nearness is the dot product. Nodes where `where` is False have no edges, and a node with fewer
    than `k` others takes them all.

    >>> nodes = jnp.array([[1.0, 0.0], [0.8, 0.6], [0.0, 1.0]])
    >>> consensus_graph(nodes, k=1).tolist()
    [[0.0, 2.0, 0.0], [2.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    nodes = jnp.asarray(nodes)
    check_shape("nodes", nodes, None, None)
    real = as_mask("where", where, len(nodes))
    itself = _identity_rows(len(nodes), axis_name)
    allowed = jnp.outer(real, gather_rows(real, axis_name)) & ~itself
    nearest = top_mask(dot_rows(nodes, gather_rows(nodes, axis_name)), allowed, k)

    # With C = A + I, CᵀC is the whole sum plus I. Products of 0 and 1 are exact at any precision.
    closed = gather_rows(nearest | itself, axis_name).astype(jnp.float32)
    first = global_rows(len(nodes), axis_name)[0]
    counts = jax.lax.dynamic_slice_in_dim(closed, first, len(nodes), axis=1).T @ closed
    return jnp.where(itself, 0.0, counts)


def diffuse(
    consensus: Float[ArrayLike, "N N"],
    *,
    steps: int = 1,
    where: Bool[ArrayLike, " N"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "N N"]:
    """Starts at the row-normalised graph P, and repeats Q ← P Q Pᵀ + I.

    Nodes where `where` is False, which have no edges in `consensus`, get no 1 from I.

    >>> diffuse(jnp.array([[0.0, 2.0], [2.0, 0.0]])).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    if steps < 0:
        raise ValueError(f"`steps` must be at least 0, not {steps}.")
    consensus = _as_rows("consensus", consensus, axis_name)
    real = as_mask("where", where, len(consensus))
    identity = _identity_rows(len(consensus), axis_name) & real[:, None]
    degree = consensus.sum(1, keepdims=True)
    diffused = own_transition = consensus / jnp.where(degree > 0, degree, 1.0)
    transition = gather_rows(own_transition, axis_name)
    for step in range(steps):
        previous = gather_rows(diffused, axis_name) if step else transition
        spread = jnp.matmul(own_transition, previous, precision="highest")
        diffused = dot_rows(spread, transition) + identity
    return diffused


def affinity_threshold(
    diffused: Float[ArrayLike, "N N"], *, quantile: float, axis_name: str | None = None
) -> Float[Array, ""]:
    """The `quantile` of the entries that exceed the mean of the non-zero entries.

    When classes separate cleanly, the identity that diffusion adds lifts this to 1 or more, and
    no pair would pass. The threshold is then taken again without the identity.

    >>> float(affinity_threshold(jnp.array([[0.0, 0.125], [0.5, 0.75]]), quantile=0.5))
    0.625
    """
    if isinstance(quantile, int | float) and not 0 <= quantile <= 1:
        raise ValueError(f"`quantile` must lie between 0 and 1, not {quantile}.")
    diffused = jax.lax.stop_gradient(_as_rows("diffused", diffused, axis_name))
    threshold = _upper_quantile(diffused, quantile, axis_name)

    def without_identity() -> Array:
        bare = jax.nn.relu(diffused - _identity_rows(len(diffused), axis_name))
        return _upper_quantile(bare, quantile, axis_name)

    return jax.lax.cond(threshold >= 1, without_identity, lambda: threshold)


def top_mask(scores: Array, allowed: Array, k: int) -> Array:
    """Marks the `k` highest allowed scores of each row; a tie goes to the earlier column."""
    if k < 1:
        raise ValueError(f"`k` must be at least 1, not {k}.")
    _, columns = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), min(k, scores.shape[1]))
    rows = jnp.arange(len(scores))[:, None]
    return jnp.zeros(scores.shape, bool).at[rows, columns].set(True) & allowed


def _as_rows(name: str, graph: ArrayLike, axis_name: str | None) -> Array:
    check_shape(name, graph := jnp.asarray(graph, jnp.float32), None, None)
    check_shape(name, graph, len(graph), len(graph) * device_count(axis_name))
    return graph


def _identity_rows(count: int, axis_name: str | None) -> Array:
    return global_rows(count, axis_name)[:, None] == jnp.arange(count * device_count(axis_name))


def _upper_quantile(values: Array, quantile: float, axis_name: str | None) -> Array:
    """Step 4 on non-negative values, by counting: a sort is slow and does not shard."""

    def count(mask: Array) -> Array:
        return global_sum(mask.sum(dtype=jnp.uint32), axis_name)

    mean = global_sum(values.sum(), axis_name) / jnp.maximum(count(values > 0), 1)
    above = count(values > mean)
    # Ranks count down from the largest entry, which has rank 0.
    position = (1 - quantile) * (jnp.maximum(above, 1) - 1)
    rank = jnp.ceil(position).astype(jnp.uint32)

    # Non-negative floats are ordered like their bits, so the entry is found one bit at a time.
    def next_bit(index: Array, bits: Array) -> Array:
        trial = bits | (1 << (30 - index))
        return jnp.where(count(values.view(jnp.int32) >= trial) > rank, trial, bits)

    lower = jax.lax.fori_loop(0, 31, next_bit, jnp.int32(0)).view(jnp.float32)
    upper = values.min(where=values > lower, initial=jnp.inf)
    if axis_name is not None:
        upper = jax.lax.pmin(upper, axis_name)
    upper = jnp.where((count(values > lower) == rank) & (rank > 0), upper, lower)
    return jnp.where(above > 0, lower + (rank - position) * (upper - lower), mean)
