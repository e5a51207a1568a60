"""Finds each query's pseudo-positives in the memory: SemiAG (Zhang et al., 2023) and ablations.

Under `axis_name`, the queries are divided among the devices, the memory is replicated, and each
device gets the rows of its own queries. `filled` is False for empty memory slots, which are
ignored. No gradient flows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import as_labels, as_mask, check_shape, dot_rows, same_label
from gcr_jax._internal.collectives import device_count, gather_rows, global_rows
from gcr_jax._internal.mesh import on_mesh
from promptcal_jax.diffusion import affinity_threshold, diffused_consensus, top_mask


class Affinity(NamedTuple):
    """The result of `diffusion_affinity`.

    `positive` marks each query's pseudo-positives, before any correction by the labels. `threshold`
    is the value that their diffused affinity had to exceed.
    """

    positive: Bool[Array, "B M"]
    threshold: Float[Array, ""]


def semiag(
    queries: Float[ArrayLike, "B d"],
    query_labels: Int[ArrayLike, " B"],
    memory: Float[ArrayLike, "M d"],
    memory_labels: Int[ArrayLike, " M"],
    *,
    k: int,
    quantile: float,
    steps: int = 1,
    filled: Bool[ArrayLike, " M"] | None = None,
    axis_name: str | None = None,
) -> Bool[Array, "B M"]:
    """Marks the memory entries that likely share each query's class.

    This is semi-supervised affinity generation (SemiAG): `diffusion_affinity`, corrected by
    `semi_prior`.

    Args:
        queries: The batch's embeddings, at unit length.
        query_labels: Their classes; -1 is unlabelled.
        memory: Earlier embeddings, at unit length.
        memory_labels: The memory entries' classes; -1 is unlabelled.
        k: The number of nearest neighbours of each node, at least 1. The paper takes M / (4 ·
            classes).
        quantile: Sets the threshold, from 0 to 1; a higher value gives fewer positives. The paper
            takes 0.5 for generic data sets and 0.8 for fine-grained ones.
        steps: The number of diffusion steps.
        filled: False for empty memory slots, which are ignored.
        axis_name: The name of a mapped axis that divides the queries among devices.

    >>> memory = jnp.array([[1.0, 0.0], [0.0, 1.0]])
    >>> semiag(memory[:1], jnp.array([3]), memory, jnp.array([3, 4]), k=1, quantile=0.5).tolist()
    [[True, False]]
    """
    affinity = diffusion_affinity(
        queries, memory, k=k, quantile=quantile, steps=steps, filled=filled, axis_name=axis_name
    )
    return semi_prior(affinity.positive, query_labels, memory_labels, filled=filled)


@on_mesh(queries=0, returns=Affinity(0, None))  # type: ignore[arg-type]
def diffusion_affinity(
    queries: Float[ArrayLike, "B d"],
    memory: Float[ArrayLike, "M d"],
    *,
    k: int,
    quantile: float,
    steps: int = 1,
    filled: Bool[ArrayLike, " M"] | None = None,
    include_batch: bool = False,
    axis_name: str | None = None,
) -> Affinity:
    """Finds each query's pseudo-positives in the memory, without using labels.

    It builds the `consensus_graph` of the queries and the memory together, applies `diffuse`, and
    keeps the pairs that exceed `affinity_threshold`. With `include_batch`, the result also has a
    column for each query of all devices, before the memory's columns. The other arguments are as in
    `semiag`.
    """
    queries, memory, filled = _checked(queries, memory, filled)
    batch = gather_rows(queries, axis_name)
    nodes = jnp.concatenate([batch, memory])
    real = jnp.concatenate([jnp.ones(len(batch), bool), filled])

    own = global_rows(-(-len(nodes) // device_count(axis_name)), axis_name)
    where = real.at[own].get(mode="fill", fill_value=False)  # the last block may be padded
    diffused = diffused_consensus(nodes.at[own].get(mode="clip"), k, steps, where, axis_name)
    threshold = affinity_threshold(diffused, quantile=quantile, axis_name=axis_name)

    # The batch's rows come first in the graph, so the first devices hold them.
    first = 0 if include_batch else len(batch)
    passed = gather_rows(diffused[: len(batch), first : len(nodes)] > threshold, axis_name)
    return Affinity(passed[global_rows(len(queries), axis_name)], threshold)


@on_mesh(positive=0, query_labels=0, returns=0)
def semi_prior(
    positive: Bool[ArrayLike, "B M"],
    query_labels: Int[ArrayLike, " B"],
    memory_labels: Int[ArrayLike, " M"],
    *,
    filled: Bool[ArrayLike, " M"] | None = None,
) -> Bool[Array, "B M"]:
    """Corrects pseudo-positives with the labels, as the paper's SemiPrior does.

    A pair of two labelled members is positive exactly if their labels are equal. Other pairs keep
    their value in `positive`. Memory slots where `filled` is False are never positive.

    >>> semi_prior(jnp.array([[True, False, True]]), jnp.array([0]), jnp.array([1, 0, -1])).tolist()
    [[False, True, True]]
    """
    check_shape("positive", positive := jnp.asarray(positive, bool), None, None)
    rows = as_labels("query_labels", query_labels, positive.shape[0])
    columns = as_labels("memory_labels", memory_labels, positive.shape[1])
    corrected = jnp.where(jnp.outer(rows >= 0, columns >= 0), same_label(rows, columns), positive)
    return corrected & as_mask("filled", filled, len(columns))


@on_mesh(queries=0, returns=0)
def neighbour_affinity(
    queries: Float[ArrayLike, "B d"],
    memory: Float[ArrayLike, "M d"],
    *,
    k: int,
    filled: Bool[ArrayLike, " M"] | None = None,
) -> Bool[Array, "B M"]:
    """Marks each query's `k` nearest memory entries: the paper's nearest-neighbour ablation.

    Memory slots where `filled` is False are ignored.

    >>> neighbour_affinity(jnp.array([[0.6, 0.8]]), jnp.eye(2), k=1).tolist()
    [[False, True]]
    """
    queries, memory, filled = _checked(queries, memory, filled)
    return top_mask(dot_rows(queries, memory), filled, k)


@on_mesh(queries=0, returns=0)
def ranking_affinity(
    queries: Float[ArrayLike, "B d"],
    memory: Float[ArrayLike, "M d"],
    *,
    k: int = 5,
    filled: Bool[ArrayLike, " M"] | None = None,
) -> Bool[Array, "B M"]:
    """Marks the memory entries whose `k` largest coordinates are the same set as the query's.

    This is the paper's ranking-statistics ablation. Memory slots where `filled` is False are
    ignored.

    >>> memory = jnp.array([[2.0, 3.0, 1.0], [1.0, 3.0, 2.0]])
    >>> ranking_affinity(jnp.array([[3.0, 2.0, 1.0]]), memory, k=2).tolist()
    [[True, False]]
    """
    queries, memory, filled = _checked(queries, memory, filled)
    left, right = (top_mask(x, jnp.array(True), k).astype(jnp.float32) for x in (queries, memory))
    return (left @ right.T == min(k, queries.shape[1])) & filled


def _checked(
    queries: ArrayLike, memory: ArrayLike, filled: ArrayLike | None
) -> tuple[Array, Array, Array]:
    queries, memory = (
        jax.lax.stop_gradient(jnp.asarray(x, jnp.float32)) for x in (queries, memory)
    )
    check_shape("queries", queries, None, None)
    check_shape("memory", memory, None, queries.shape[1])
    return queries, memory, as_mask("filled", filled, len(memory))
