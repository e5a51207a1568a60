"""The graph consistency loss (Ding et al., "Graph Your Own Prompt", NeurIPS 2025)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax.arrays import as_labels, as_mask, check_shape
from gcr_jax.collectives import gather_constants
from gcr_jax.graphs import feature_graph, prediction_graph
from gcr_jax.weighting import layer_weights


class GCRLoss(NamedTuple):
    """`loss` is the sum of `weights * per_layer`."""

    loss: Float[Array, ""]
    per_layer: Float[Array, " taps"]
    weights: Float[Array, " taps"]


def gcr_loss(
    features: Sequence[Float[ArrayLike, "n ..."]] | Mapping[str, Float[ArrayLike, "n ..."]],
    logits: Float[ArrayLike, "n classes"],
    labels: Int[ArrayLike, " n"],
    *,
    weighting: str = "adaptive",
    reduction: str = "mean",
    similarity: str = "cosine",
    depths: Sequence[float] | None = None,
    stop_target_gradient: bool = True,
    stop_weight_gradient: bool = True,
    where: Bool[ArrayLike, " n"] | None = None,
    pseudo_mask: Bool[ArrayLike, "n all"] | None = None,
    axis_name: str | None = None,
) -> GCRLoss:
    """How far each layer's feature graph is from the prediction graph.

    Add `.loss` to the cross-entropy. Without a pair of samples it is 0.

    Args:
        features: The tapped activations, shallowest first. JAX sorts a plain dict that crosses a
            `jit` boundary, so pass a list or an `OrderedDict` there.
        logits: The classifier's outputs.
        labels: Class indices. A pair with an unlabelled (-1) member is left out, unless there is
            a `pseudo_mask`.
        weighting: See `layer_weights`.
        reduction: `mean` or `sum` of the squared differences over the pairs.
        similarity: See `feature_graph`.
        depths: See `layer_weights`.
        stop_target_gradient: Treat the prediction graph as fixed.
        stop_weight_gradient: Treat adaptive weights as fixed.
        where: False for padding rows, which take no part.
        pseudo_mask: See `prediction_graph`.
        axis_name: A mapped axis. The graphs then span the samples of all its devices, and every
            device gets the same result.

    >>> apart = jnp.eye(2)
    >>> float(gcr_loss([apart], jnp.zeros((2, 4)), jnp.array([0, 1])).loss)
    0.0
    >>> float(gcr_loss([apart], jnp.zeros((2, 4)), jnp.array([0, 0])).loss)
    1.0
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"`reduction` must be 'mean' or 'sum', not {reduction!r}.")
    if not isinstance(features, Mapping | Sequence) or not features:
        raise ValueError("`features` must be a non-empty sequence or mapping of arrays [n, ...].")
    logits = jnp.asarray(logits)
    check_shape("logits", logits, None, None)
    labels = as_labels("labels", labels, len(logits))
    real = as_mask("where", where, len(logits))
    taps = dict(features) if isinstance(features, Mapping) else dict(enumerate(features))
    for name, tap in taps.items():
        check_shape(f"features[{name!r}]", tap, len(logits), ...)

    def unpadded(rows: ArrayLike) -> Array:  # padding may hold anything, NaN included
        rows = jnp.asarray(rows)
        return (
            rows if where is None else jnp.where(real.reshape(-1, *[1] * (rows.ndim - 1)), rows, 0)
        )

    target = prediction_graph(
        unpadded(logits), labels, pseudo_mask=pseudo_mask, axis_name=axis_name
    )
    if stop_target_gradient:
        target = jax.lax.stop_gradient(target)
    members = gather_constants(real & (labels >= 0) if pseudo_mask is None else real, axis_name)
    pairs = jnp.triu(jnp.outer(members, members), k=1)

    graphs = jnp.stack(
        [
            feature_graph(unpadded(tap), similarity=similarity, axis_name=axis_name)
            for tap in taps.values()
        ]
    )
    per_layer = jnp.square(graphs - target).sum((1, 2), where=pairs)
    if reduction == "mean":
        per_layer /= jnp.maximum(pairs.sum(), 1)

    weights = layer_weights(per_layer, weighting, depths=depths)
    if stop_weight_gradient:
        weights = jax.lax.stop_gradient(weights)
    return GCRLoss((weights * per_layer).sum(), per_layer, weights)
