"""PromptCAL's three contrastive losses (Zhang et al., CVPR 2023).

Embeddings are compared by dot product, so pass them at unit length. Anchors without a positive
are left out of the mean, and a batch without any gives 0. Under `axis_name` each device scores
its own anchors against the candidates of all devices, and every device gets the global mean.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gcr_jax._internal.arrays import as_labels, as_mask, check_shape, dot_rows, same_label
from gcr_jax._internal.collectives import gather_rows, global_rows, global_sum
from gcr_jax._internal.mesh import on_mesh


def self_contrastive_loss(
    views: Float[ArrayLike, "2 B d"],
    *,
    keys: Float[ArrayLike, "2 B d"] | None = None,
    temperature: float = 1.0,
    where: Bool[ArrayLike, " B"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """The self-supervised contrastive loss (InfoNCE) between two views of each image.

    Each view's positive is the other view of its image, and all other rows are its negatives.

    Args:
        views: Two embeddings of each image, at unit length.
        keys: The embeddings to contrast `views` with, such as a teacher's; by default `views`.
        temperature: The softmax temperature, above 0.
        where: False for padding images, which are ignored.
        axis_name: The name of a mapped axis that divides the images among devices.

    >>> views = jnp.stack([jnp.eye(2), jnp.eye(2)])
    >>> round(float(self_contrastive_loss(views)), 4)  # log(1 + 2/e)
    0.5514
    """
    views = _as_views(views)
    own_class = global_rows(views.shape[1], axis_name)
    return supervised_contrastive_loss(
        views, own_class, keys=keys, temperature=temperature, where=where, axis_name=axis_name
    )


@on_mesh(views=1, labels=0, keys=1, where=0)
def supervised_contrastive_loss(
    views: Float[ArrayLike, "2 B d"],
    labels: Int[ArrayLike, " B"],
    *,
    keys: Float[ArrayLike, "2 B d"] | None = None,
    temperature: float = 0.07,
    where: Bool[ArrayLike, " B"] | None = None,
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """The supervised contrastive loss among the labelled images.

    A view's positives are all other views of its class, and its negatives are the views of other
    classes. Images labelled -1 are ignored. The other arguments are as in `self_contrastive_loss`.

    >>> views = jnp.stack([jnp.eye(2), jnp.eye(2)])
    >>> float(supervised_contrastive_loss(views, jnp.array([-1, -1])))
    0.0
    """
    views = _as_views(views)
    count = views.shape[1]
    keys = views if keys is None else jnp.asarray(keys)
    check_shape("keys", keys, *views.shape)
    labels = jnp.where(as_mask("where", where, count), as_labels("labels", labels, count), -1)

    labels = jnp.tile(labels, 2)
    anchors, keys = (
        jnp.where(labels[:, None] >= 0, rows.reshape(2 * count, -1), 0) for rows in (views, keys)
    )
    all_labels = gather_rows(labels, axis_name)
    others = global_rows(2 * count, axis_name)[:, None] != jnp.arange(len(all_labels))
    return _contrast(
        dot_rows(anchors, gather_rows(keys, axis_name)),
        temperature,
        positive=same_label(labels, all_labels) & others,
        candidate=(all_labels >= 0) & others,
        axis_name=axis_name,
    )


@on_mesh(anchors=0, keys=0, positive=0, negative=0)
def affinity_contrastive_loss(
    anchors: Float[ArrayLike, "B d"],
    keys: Float[ArrayLike, "B d"],
    memory: Float[ArrayLike, "M d"],
    positive: Bool[ArrayLike, "B M"],
    negative: Bool[ArrayLike, "B M"],
    *,
    temperature: float = 0.07,
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """PromptCAL's contrastive affinity loss, L_CAL.

    Each anchor is drawn towards its own key and its positives in memory, and away from its
    negatives in memory.

    Args:
        anchors: The student's embeddings.
        keys: For each anchor, the teacher's embedding of the other view.
        memory: Earlier teacher embeddings, the same on every device.
        positive: Each anchor's positives in memory, as `contrast_sets` returns them.
        negative: Each anchor's negatives in memory. Entries in neither set are ignored.
        temperature: The softmax temperature, above 0.
        axis_name: The name of a mapped axis that divides the anchors among devices.

    >>> x, no, yes = jnp.array([[1.0, 0.0]]), jnp.array([[False]]), jnp.array([[True]])
    >>> round(float(affinity_contrastive_loss(x, x, x, no, yes)), 4)  # log 2
    0.6931
    """
    anchors, keys, memory = (jnp.asarray(x, jnp.float32) for x in (anchors, keys, memory))
    check_shape("anchors", anchors, None, None)
    check_shape("keys", keys, *anchors.shape)
    check_shape("memory", memory, None, anchors.shape[1])
    check_shape("positive", positive, len(anchors), len(memory))
    check_shape("negative", negative, len(anchors), len(memory))
    positive, negative = jnp.asarray(positive, bool), jnp.asarray(negative, bool)

    own = jnp.ones((len(anchors), 1), bool)
    scores = jnp.hstack([(anchors * keys).sum(1, keepdims=True), dot_rows(anchors, memory)])
    return _contrast(
        scores,
        temperature,
        positive=jnp.hstack([own, positive]),
        candidate=jnp.hstack([own, positive | negative]),
        axis_name=axis_name,
    )


def _as_views(views: ArrayLike) -> Array:
    check_shape("views", views := jnp.asarray(views), 2, None, None)
    return views


def _contrast(
    scores: Array, temperature: float, positive: Array, candidate: Array, axis_name: str | None
) -> Array:
    """The mean over anchors of −log softmax over their candidates, averaged over positives."""
    if isinstance(temperature, int | float) and temperature <= 0:
        raise ValueError(f"`temperature` must be above 0, not {temperature}.")
    scores = scores / temperature
    count = positive.sum(1)
    active = count > 0
    # An anchor without positives keeps every candidate, since the gradient of an empty log-sum is
    # NaN.
    normaliser = jax.nn.logsumexp(scores, axis=1, where=candidate | ~active[:, None])
    losses = normaliser - scores.sum(1, where=positive) / jnp.maximum(count, 1)
    total = global_sum(losses.sum(where=active), axis_name)
    return total / jnp.maximum(global_sum(active.sum(), axis_name), 1)
