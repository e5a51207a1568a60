"""The two graphs that GCR aligns (Ding et al., "Graph Your Own Prompt", NeurIPS 2025)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import (
    as_labels,
    as_mask,
    check_shape,
    gram_matrix,
    inverse_length,
    same_label,
    zeroed_outside,
)
from gcr_jax._internal.collectives import device_count, gather_constants, global_sum
from gcr_jax._internal.mesh import on_mesh


@on_mesh(features=0, token_mask=0)
def feature_graph(
    features: Float[ArrayLike, "n ..."],
    *,
    similarity: str = "cosine",
    token_mask: Bool[ArrayLike, "n tokens"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "n n"]:
    """Returns the pairwise similarities of the samples' flattened activations.

    Args:
        features: An activation for each sample, of any shape.
        similarity: `cosine` is ReLU(cos(x, y)), and 0 for an all-zero sample. `rbf` is exp(−‖x −
            y‖²/d), where d is the number of values in a sample.
        token_mask: False for the padding of sequences, whose `features` are [n, tokens, ...].
            Padding counts as zeros, and d counts only the positions that some sample uses, so the
            amount of padding does not change the graph. Pad all sequences on the same side.
        axis_name: The name of a `pmap` or `shard_map` axis that divides the batch. The graph then
            spans the samples of all devices.

    >>> feature_graph(jnp.array([[1.0, 0.0], [2.0, 0.0], [-1.0, 0.0]])).tolist()
    [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    if similarity not in ("cosine", "rbf"):
        raise ValueError(f"`similarity` must be 'cosine' or 'rbf', not {similarity!r}.")
    features = jnp.asarray(features)
    check_shape("features", features, None, ...)
    width = math.prod(features.shape[1:])
    used: ArrayLike = width
    if token_mask is not None:
        check_shape("features", features, None, None, ...)
        real = as_mask("token_mask", token_mask, *features.shape[:2])
        features = zeroed_outside(real, features)
        positions = (global_sum(real.sum(0), axis_name) > 0).sum()
        used = jnp.maximum(positions, 1) * math.prod(features.shape[2:])
    rows = features.reshape(len(features), width)
    if rows.dtype != jnp.bfloat16:  # its products accumulate in float32 without a copy
        rows = rows.astype(jnp.float32)
    columns = _own_columns(rows, axis_name)
    if similarity == "rbf":  # centring keeps a common offset from swamping the distances
        columns = columns - columns.mean(0, dtype=jnp.float32)

    gram = global_sum(gram_matrix(columns), axis_name)
    squared = jnp.diagonal(gram)
    if similarity == "rbf":
        return jnp.exp(-jax.nn.relu(squared[:, None] + squared[None, :] - 2 * gram) / used)
    scale = inverse_length(squared)  # scaling the Gram matrix avoids a normalised copy of the rows
    return jax.nn.relu(gram * scale[:, None] * scale[None, :])


@on_mesh(logits=0, labels=0, pseudo_mask=0)
def prediction_graph(
    logits: Float[ArrayLike, "n classes"],
    labels: Int[ArrayLike, " n"],
    *,
    pseudo_mask: Bool[ArrayLike, "n all"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, "n n"]:
    """Returns the cosine similarity of softmax predictions for same-class pairs, and 0 elsewhere.

    Args:
        logits: The classifier's outputs.
        labels: Class indices; -1 is unlabelled.
        pseudo_mask: For pairs with an unlabelled member, True where they count as one class; by
            default none do. It should be symmetric. Under `axis_name` it holds this device's rows,
            and a column for each sample of all devices.
        axis_name: The name of a `pmap` or `shard_map` axis that divides the batch. The graph then
            spans the samples of all devices.

    >>> prediction_graph(jnp.zeros((3, 4)), jnp.array([0, 0, -1])).tolist()
    [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]
    """
    logits = jnp.asarray(logits, jnp.float32)
    check_shape("logits", logits, None, None)
    labels = gather_constants(as_labels("labels", labels, len(logits)), axis_name=axis_name)
    mask = same_label(labels, labels)
    if pseudo_mask is not None:
        check_shape("pseudo_mask", pseudo_mask, len(logits), len(labels))
        pseudo = gather_constants(jnp.asarray(pseudo_mask, bool), axis_name=axis_name)
        mask = jnp.where(jnp.outer(labels >= 0, labels >= 0), mask, pseudo)
    return jnp.where(mask, feature_graph(jax.nn.softmax(logits), axis_name=axis_name), 0.0)


def confident_labels(
    logits: Float[ArrayLike, "n classes"], labels: Int[ArrayLike, " n"], *, threshold: float = 0.95
) -> Int[Array, " n"]:
    """Returns the labels, with confident predictions filled in for the unlabelled (-1) samples.

    A prediction is confident if its softmax probability is at least `threshold`, from 0 to 1. Other
    unlabelled samples stay at -1, so `gcr_loss` leaves their pairs out and does not push them
    apart.

    >>> logits = jnp.array([[9.0, 0.0], [0.0, 9.0], [0.0, 1.0]])
    >>> confident_labels(logits, jnp.array([1, -1, -1])).tolist()
    [1, 1, -1]
    """
    if isinstance(threshold, int | float) and not 0 <= threshold <= 1:
        raise ValueError(f"`threshold` must lie between 0 and 1, not {threshold}.")
    logits = jnp.asarray(logits, jnp.float32)
    check_shape("logits", logits, None, None)
    labels = as_labels("labels", labels, len(logits))
    is_sure = jax.nn.softmax(logits).max(1) >= threshold
    return jnp.where((labels < 0) & is_sure, logits.argmax(1), labels)


def _own_columns(rows: Array, axis_name: str | None) -> Array:
    """Exchanges this device's whole samples for a slice of the features of all samples.

    No device then holds more than its share of an activation, and the slices' Gram matrices sum
    to the whole.
    """
    devices = device_count(axis_name)
    if devices == 1:
        return rows
    rows = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % devices)))
    return jax.lax.all_to_all(rows, axis_name, split_axis=1, concat_axis=0, tiled=True)
