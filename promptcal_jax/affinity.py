"""Which memory entries belong with each query: SemiAG (Zhang et al., CVPR 2023) and its ablations.

Under `axis_name` the queries are divided among the devices, the memory is the same on all of
them, and each gets the rows of its own queries. `filled` is False for empty memory slots, which
take no part. No gradient flows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax.arrays import as_labels, as_mask, check_shape, dot_rows, same_label
from gcr_jax.collectives import device_count, gather_rows, global_rows
from gcr_jax.mesh import on_mesh
from promptcal_jax.diffusion import affinity_threshold, diffused_consensus, top_mask


class Affinity(NamedTuple):
    """Pseudo-positives, before SemiPrior, and the threshold that they passed."""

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
    """Semi-supervised affinity generation: `diffusion_affinity`, corrected by `semi_prior`.

    Args:
        queries: The batch's embeddings, at unit length.
        query_labels: Their classes; -1 is unlabelled.
        memory: Earlier embeddings, at unit length.
        memory_labels: Their classes.
        k: Neighbours of each node; the paper takes M / (4 · classes).
        quantile: The paper takes 0.5 for generic data sets and 0.8 for fine-grained ones.
        steps: Diffusion steps.
        filled: False for empty memory slots.
        axis_name: A mapped axis over which the queries are divided.

    >>> memory = jnp.array([[1.0, 0.0], [0.0, 1.0]])
    >>> semiag(memory[:1], jnp.array([3]), memory, jnp.array([3, 4]), k=1, quantile=0.5).tolist()
    [[True, False]]
    """
    guessed = diffusion_affinity(
        queries, memory, k=k, quantile=quantile, steps=steps, filled=filled, axis_name=axis_name
    )
    return semi_prior(guessed.positive, query_labels, memory_labels, filled=filled)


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
    """SemiAG without labels: the pairs whose diffused consensus passes the threshold.

    With `include_batch`, a column for each query of all devices comes before the memory's.
    """
    queries, memory, filled = _checked(queries, memory, filled)
    batch = gather_rows(queries, axis_name)
    nodes = jnp.concatenate([batch, memory])
    real = jnp.concatenate([jnp.ones(len(batch), bool), filled])

    own = global_rows(-(-len(nodes) // device_count(axis_name)), axis_name)
    where = real.at[own].get(mode="fill", fill_value=False)  # the last block may be padded
    diffused = diffused_consensus(nodes.at[own].get(mode="clip"), k, steps, where, axis_name)
    threshold = affinity_threshold(diffused, quantile=quantile, axis_name=axis_name)

    # The batch's rows come first, so they lie with the first devices.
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
    """Where both members of a pair are labelled, their labels overrule the guess.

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
    """The nearest-neighbour ablation: each query's `k` nearest memory entries.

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
    """The ranking-statistics ablation: pairs whose `k` largest coordinates are the same set.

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
