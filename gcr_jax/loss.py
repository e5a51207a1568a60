"""The graph consistency loss (Ding et al., "Graph Your Own Prompt", NeurIPS 2025)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import as_labels, as_mask, check_shape, zeroed_outside
from gcr_jax._internal.collectives import device_count, gather_constants
from gcr_jax._internal.mesh import replicated
from gcr_jax.graphs import feature_graph, prediction_graph
from gcr_jax.weighting import layer_weights

Taps = Sequence[Float[ArrayLike, "n ..."]] | Mapping[str, Float[ArrayLike, "n ..."]]
TokenMasks = Bool[ArrayLike, "n tokens"] | Mapping[Any, ArrayLike | None] | None


class GCRLoss(NamedTuple):
    """The result of `gcr_loss` and `alignment_loss`.

    `per_layer` is each tap's alignment loss, and `weights` its weight. `loss` is the sum of
    `weights * per_layer`.
    """

    loss: Float[Array, ""]
    per_layer: Float[Array, " taps"]
    weights: Float[Array, " taps"]


def gcr_loss(
    features: Taps,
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
    token_mask: TokenMasks = None,
    pseudo_mask: Bool[ArrayLike, "n all"] | None = None,
    axis_name: str | None = None,
) -> GCRLoss:
    """Measures how far each tapped layer's feature graph is from the prediction graph.

    Add the result's `.loss` to the cross-entropy. It is 0 if the batch has no pair to compare.

    Args:
        features: The tapped activations, shallowest first. JAX sorts a plain dict that crosses a
            `jit` boundary, so pass a list or an `OrderedDict` there.
        logits: The classifier's outputs.
        labels: Class indices. A pair with an unlabelled (-1) member is left out, unless there is
            a `pseudo_mask`.
        weighting: How the taps are weighted: `adaptive`, `adaptive_hard`, `equal`, `linear`,
            `sqrt`, `squared`, `cosine` or `arccos`. See `layer_weights`.
        reduction: Whether a tap's loss is the `mean` or the `sum` of the squared differences over
            the pairs.
        similarity: The feature graphs' similarity, `cosine` or `rbf`. See `feature_graph`.
        depths: Each tap's relative depth in the model, as `place_taps` returns it. Give it if the
            weighting depends on depth, and you pass only some of the model's taps.
        stop_target_gradient: Whether to stop the gradient through the prediction graph.
        stop_weight_gradient: Whether to stop the gradient through the adaptive weights.
        where: False for padding rows, which are ignored.
        token_mask: False for the padding of sequences, which then does not change the loss. A
            single mask applies to every tap of shape [n, tokens, ...], and not to pooled taps.
            If the taps differ in length, give a mapping from a tap's name or index to its mask.
        pseudo_mask: For pairs with an unlabelled member, True where they count as one class. The
            other such pairs then count as different classes. See `prediction_graph`.
        axis_name: The name of a `pmap` or `shard_map` axis that divides the batch. The graphs then
            span the samples of all devices, and every device gets the same result.

    >>> apart = jnp.eye(2)
    >>> float(gcr_loss([apart], jnp.zeros((2, 4)), jnp.array([0, 1])).loss)
    0.0
    >>> float(gcr_loss([apart], jnp.zeros((2, 4)), jnp.array([0, 0])).loss)
    1.0
    """
    logits = jnp.asarray(logits)
    check_shape("logits", logits, None, None)
    labels = as_labels("labels", labels, len(logits))
    real = as_mask("where", where, len(logits))
    taps = _as_taps(features, len(logits))
    if where is not None:
        logits, *taps = (zeroed_outside(real, rows) for rows in (logits, *taps))

    target = prediction_graph(logits, labels, pseudo_mask=pseudo_mask, axis_name=axis_name)
    members = gather_constants(
        real & (labels >= 0) if pseudo_mask is None else real, axis_name=axis_name
    )
    return alignment_loss(
        taps,
        target,
        pairs=jnp.outer(members, members),
        weighting=weighting,
        reduction=reduction,
        similarity=similarity,
        depths=depths,
        token_mask=dict(enumerate(_mask_of_each(features, token_mask))),
        stop_target_gradient=stop_target_gradient,
        stop_weight_gradient=stop_weight_gradient,
        axis_name=axis_name,
    )


def alignment_loss(
    features: Taps,
    target: Float[ArrayLike, "all all"] | Bool[ArrayLike, "all all"],
    *,
    pairs: Bool[ArrayLike, "all all"] | None = None,
    weighting: str = "adaptive",
    reduction: str = "mean",
    similarity: str = "cosine",
    depths: Sequence[float] | None = None,
    stop_target_gradient: bool = True,
    stop_weight_gradient: bool = True,
    token_mask: TokenMasks = None,
    axis_name: str | None = None,
) -> GCRLoss:
    """Measures how far each tapped layer's feature graph is from any target graph.

    This is `gcr_loss` with your own graph, such as SemiAG's, in place of the prediction graph. Only
    the strict upper triangle of `target` is read, and only where `pairs` is True, if it is given.
    Under `axis_name`, `target` and `pairs` span the samples of all devices. The other arguments are
    as in `gcr_loss`.

    >>> float(alignment_loss([jnp.eye(2)], jnp.full((2, 2), 0.5)).loss)
    0.25
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"`reduction` must be 'mean' or 'sum', not {reduction!r}.")
    taps = _as_taps(features, None)
    size = len(taps[0]) * device_count(axis_name)
    check_shape("target", target := jnp.asarray(target, jnp.float32), size, size)
    if stop_target_gradient:
        target = jax.lax.stop_gradient(target)
    target, counted = replicated(target), replicated(as_mask("pairs", pairs, size, size))
    counted = jnp.triu(counted, k=1)

    graphs = [
        feature_graph(tap, similarity=similarity, token_mask=mask, axis_name=axis_name)
        for tap, mask in zip(taps, _mask_of_each(features, token_mask), strict=True)
    ]
    per_layer = jnp.square(jnp.stack(graphs) - target).sum((1, 2), where=counted)
    if reduction == "mean":
        per_layer /= jnp.maximum(counted.sum(), 1)

    weights = layer_weights(per_layer, weighting, depths=depths)
    if stop_weight_gradient:
        weights = jax.lax.stop_gradient(weights)
    return GCRLoss((weights * per_layer).sum(), per_layer, weights)


def _as_taps(features: Taps, count: int | None) -> list[Array]:
    """Checks that every tap has `count` samples, or as many as the first."""
    if not isinstance(features, Mapping | Sequence) or not features:
        raise ValueError("`features` must be a non-empty sequence or mapping of arrays [n, ...].")
    taps = []
    for name, tap in features.items() if isinstance(features, Mapping) else enumerate(features):
        check_shape(f"features[{name!r}]", tap, count, ...)
        taps.append(jnp.asarray(tap))
        count = len(taps[0])
    return taps


def _mask_of_each(features: Taps, token_mask: TokenMasks) -> list[ArrayLike | None]:
    """The token mask of each tap, in order."""
    if not isinstance(token_mask, Mapping):
        taps = features.values() if isinstance(features, Mapping) else features
        return [token_mask if jnp.ndim(tap) > 2 else None for tap in taps]
    names = list(features if isinstance(features, Mapping) else range(len(features)))
    if strays := [name for name in token_mask if name not in names]:
        raise ValueError(f"`token_mask` names {strays[0]!r}, which is not among the taps {names}.")
    return [token_mask.get(name) for name in names]
