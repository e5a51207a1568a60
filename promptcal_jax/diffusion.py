"""SemiAG's steps on the graph of all nodes: consensus, diffusion and threshold.

Under `axis_name` each function takes and returns this device's block of rows, so no device
repeats another's work.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import as_mask, check_shape, dot_rows
from gcr_jax._internal.collectives import device_count, gather_rows, global_rows, global_sum
from gcr_jax._internal.mesh import on_mesh
from gcr_jax._internal.platforms import by_platform, in_chunks

_ROWS = 16  # a CPU counts this many rows at a time, few enough to stay in its cache
# With at least this many nodes for each neighbour, diffusing through neighbour lists is quicker
# than dense products. A TPU v5e's peak rates put the crossover near 700, but it gathers rows well
# below its peak.
_MIN_NODES_PER_NEIGHBOUR = {"cpu": 32, "plain": 2048}
_COLUMNS_AT_ONCE = {"cpu": 64, "plain": 2048}  # to fit a CPU's cache, and an accelerator's memory


@on_mesh(nodes=0, where=0, returns=0)
def consensus_graph(
    nodes: Float[ArrayLike, "N d"],
    *,
    k: int,
    where: Bool[ArrayLike, " N"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "N N"]:
    """SemiAG's consensus graph, which counts the neighbourhoods that each two nodes share.

    It is AᵀA + A + Aᵀ with a zero diagonal, where A marks each node's `k` nearest other nodes by
    dot product. A node with fewer than `k` others takes them all. Nodes where `where` is False have
    no edges. Under `axis_name`, each device passes and receives its own rows.

    >>> nodes = jnp.array([[1.0, 0.0], [0.8, 0.6], [0.0, 1.0]])
    >>> consensus_graph(nodes, k=1).tolist()
    [[0.0, 2.0, 0.0], [2.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    nodes = jnp.asarray(nodes)
    check_shape("nodes", nodes, None, None)
    real = as_mask("where", where, len(nodes))
    return _consensus(_neighbour_lists(nodes, k, real, axis_name), axis_name)


@on_mesh(consensus=0, where=0, returns=0)
def diffuse(
    consensus: Float[ArrayLike, "N N"],
    *,
    steps: int = 1,
    where: Bool[ArrayLike, " N"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "N N"]:
    """Spreads affinity along the paths of a graph: SemiAG's diffusion.

    It starts from Q = P, the row-normalised `consensus`, and repeats Q ← P Q Pᵀ + I `steps` times.
    Nodes where `where` is False must have no edges, and get no 1 from I. Under `axis_name`, each
    device passes and receives its own rows.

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


def diffused_consensus(
    nodes: Float[Array, "N d"], k: int, steps: int, real: Bool[Array, " N"], axis_name: str | None
) -> Float[Array, "N N"]:
    """Computes `diffuse(consensus_graph(nodes))`, by the quicker algorithm for the platform."""
    lists = _neighbour_lists(nodes, k, real, axis_name)

    def on(platform: str) -> Array:
        if steps == 1 and 2 <= k <= len(lists) // _MIN_NODES_PER_NEIGHBOUR[platform]:
            return _diffuse_by_lists(lists, real, _COLUMNS_AT_ONCE[platform], axis_name)
        return diffuse(_consensus(lists, axis_name), steps=steps, where=real, axis_name=axis_name)

    return by_platform(cpu=lambda: on("cpu"), plain=lambda: on("plain"))


@on_mesh(diffused=0)
def affinity_threshold(
    diffused: Float[ArrayLike, "N N"], *, quantile: float, axis_name: str | None = None
) -> Float[Array, ""]:
    """Returns the value that a pair's diffused affinity must exceed to be a pseudo-positive.

    It is the `quantile`, from 0 to 1, of the entries that exceed the mean of the non-zero entries.
    When classes separate cleanly, the identity that diffusion adds lifts this to 1 or more, and no
    pair would pass. The threshold is then computed again without the identity. Under `axis_name`,
    each device passes its own rows.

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
    columns = _top_columns(scores, allowed, k)
    return jnp.zeros(scores.shape, bool).at[jnp.arange(len(scores))[:, None], columns].set(True)


def _top_columns(scores: Array, allowed: Array, k: int) -> Array:
    """Returns each row's `k` best allowed columns, padded with an index out of bounds."""
    if k < 1:
        raise ValueError(f"`k` must be at least 1, not {k}.")
    top, columns = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), min(k, scores.shape[1]))
    return jnp.where(top == -jnp.inf, scores.shape[1], columns)


def _neighbour_lists(nodes: Array, k: int, real: Array, axis_name: str | None) -> Int[Array, "N k"]:
    """Returns the indices of each node's `k` nearest other nodes, for the nodes of all devices."""
    allowed = jnp.outer(real, gather_rows(real, axis_name)) & ~_identity_rows(len(nodes), axis_name)
    scores = dot_rows(nodes, gather_rows(nodes, axis_name))
    return gather_rows(_top_columns(scores, allowed, k), axis_name)


def _consensus(lists: Array, axis_name: str | None) -> Array:
    """Builds this device's rows of the consensus graph from the neighbour lists.

    With C = A + I, CᵀC is AᵀA + A + Aᵀ + I. Its sums of 0 and 1 need no high-precision product.
    """
    count = len(lists) // device_count(axis_name)
    closed = jnp.eye(len(lists)).at[jnp.arange(len(lists))[:, None], lists].set(1.0)
    own = jax.lax.dynamic_slice_in_dim(closed, global_rows(count, axis_name)[0], count, axis=1)
    return jnp.where(_identity_rows(count, axis_name), 0.0, own.T @ closed)


def _diffuse_by_lists(lists: Array, real: Array, most_columns: int, axis_name: str | None) -> Array:
    """One diffusion step in N²k operations, not N³, without ever forming the consensus G.

    With D the degrees, row r of P P Pᵀ is D⁻¹ G G D⁻¹ G D⁻¹ applied to the r-th unit vector.
    """
    size = len(lists)
    # an extra last node stands for "no neighbour"
    lists = jnp.pad(lists, ((0, 1), (0, 0)), constant_values=size)
    memberships = 1 + jnp.bincount(lists.ravel(), length=size + 1)[:, None]

    def times_consensus(x: Array) -> Array:
        # G is CᵀC without its diagonal. With k > 1 every edge lies in a triangle, so wherever the
        # diagonal is subtracted a non-zero entry remains, and the zeros of the result stay exact.
        sums = x + sum(x.at[column].get(mode="promise_in_bounds") for column in lists.T)

        def spread(total: Array, column: Array) -> tuple[Array, None]:
            return total.at[column].add(sums, mode="promise_in_bounds"), None

        return jax.lax.scan(spread, sums - memberships * x, lists.T)[0].at[size].set(0.0)

    degree = times_consensus(jnp.ones_like(memberships, jnp.float32).at[size].set(0.0))
    scale = jnp.where(degree > 0, 1 / degree, 0.0)
    own = global_rows(len(real), axis_name)
    blocks = -(-len(real) // most_columns)
    width = 8 * -(-len(real) // (8 * blocks)) if blocks > 1 else len(real)

    def fill_block(block: Array, rows: Array) -> Array:
        # If the last block would overhang, the dynamic slices and the update all shift it back.
        chosen, used = (jax.lax.dynamic_slice_in_dim(x, block * width, width) for x in (own, real))
        units = ((jnp.arange(size + 1)[:, None] == chosen) & used).astype(jnp.float32)
        x = times_consensus(times_consensus(scale * times_consensus(units)))
        x = scale * x * scale[chosen].T + units
        return jax.lax.dynamic_update_slice_in_dim(rows, x[:size].T, block * width, 0)

    rows = jnp.zeros_like(own, jnp.float32, shape=(len(real), size))
    return jax.lax.fori_loop(0, blocks, fill_block, rows)


def _as_rows(name: str, graph: ArrayLike, axis_name: str | None) -> Array:
    check_shape(name, graph := jnp.asarray(graph, jnp.float32), None, None)
    check_shape(name, graph, len(graph), len(graph) * device_count(axis_name))
    return graph


def _identity_rows(count: int, axis_name: str | None) -> Array:
    return global_rows(count, axis_name)[:, None] == jnp.arange(count * device_count(axis_name))


def _upper_quantile(values: Array, quantile: float, axis_name: str | None) -> Array:
    """Returns the `quantile` of the non-negative values that exceed their non-zero mean.

    It selects by counting, since a sort is slow and does not shard.
    """

    def over_all(reduce: Callable[[Array], Array], of_rows: Callable[[Array], Array]) -> Array:
        # A CPU stores all terms before it reduces them. A few rows at a time stay in its cache.
        return by_platform(
            cpu=lambda: reduce(jax.lax.map(of_rows, in_chunks(_ROWS, values)[0])),
            plain=lambda: reduce(of_rows(values)),
        )

    def count(test: Callable[[Array], Array]) -> Array:
        # A row's count is exact in float32, which a CPU sums far faster than integers.
        total = over_all(jnp.sum, lambda x: test(x).sum(1, jnp.float32).astype(jnp.uint32))
        return global_sum(total, axis_name)

    mean = global_sum(values.sum(), axis_name) / jnp.maximum(count(lambda x: x > 0), 1)
    above = count(lambda x: x > mean)
    # Ranks count down from the largest entry, which has rank 0.
    position = (1 - quantile) * (jnp.maximum(above, 1) - 1)
    rank = jnp.ceil(position).astype(jnp.uint32)

    # Non-negative floats are ordered like their bits, so the entry is found one bit at a time.
    def next_bit(index: Array, bits: Array) -> Array:
        trial = bits | (1 << (30 - index))
        return jnp.where(count(lambda x: x.view(jnp.int32) >= trial) > rank, trial, bits)

    lower = jax.lax.fori_loop(0, 31, next_bit, jnp.int32(0)).view(jnp.float32)
    upper = over_all(jnp.min, lambda x: jnp.where(x > lower, x, jnp.inf).min(1))
    if axis_name is not None:
        upper = jax.lax.pmin(upper, axis_name)
    upper = jnp.where((count(lambda x: x > lower) == rank) & (rank > 0), upper, lower)
    return jnp.where(above > 0, lower + (rank - position) * (upper - lower), mean)
