"""SelEx's objective (Rastegar et al., ECCV 2024), as its authors corrected it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from gcr_jax.arrays import as_labels, check_shape, dot_rows
from gcr_jax.collectives import gather_rows
from gcr_jax.mesh import on_mesh
from promptcal_jax.objectives.terms import Objective, mean_of_devices


@on_mesh(z=0, tokens=0, labels=0, groups=0, radii=0)
def selex_objective(
    z: Float[ArrayLike, "2*B outputs"],
    tokens: Float[ArrayLike, "2*B d"],
    labels: Int[ArrayLike, " B"],
    groups: Int[ArrayLike, "B levels"],
    radii: Float[ArrayLike, "B levels"],
    *,
    active_levels: ArrayLike = 1,
    supervised_weight: float = 0.35,
    smoothing: float = 0.75,
    self_temperature: float = 0.25,
    supervised_temperature: float = 0.07,
    axis_name: str | None = None,
) -> Objective:
    """(1 − λ) L_self + λ/2 (L_sup + Σ 2^−(l+1) L_l), with minus the distance as the similarity.

    L_l contrasts the clusters of level l on the first 2^−(l+1) of z. L_self is InfoNCE between the
    views, whose targets are smoothed by the levels.

    Args:
        z: The projection head's output at unit length, for 2B rows.
        tokens: The same rows' class tokens, not scaled. No gradient flows through them.
        labels: The B images' classes; -1 is unlabelled.
        groups: Each image's cluster at each level, the finest first.
        radii: From the centre of that cluster to the nearest other centre of its level.
        active_levels: How many of the levels count.
        supervised_weight: λ.
        smoothing: α, the share of L_self's targets that does not go to the other view.
        self_temperature: That of L_self.
        supervised_temperature: That of L_sup and of the levels.
        axis_name: A mapped axis over which the images are divided.

    >>> rows, groups = jnp.repeat(jnp.eye(2), 2, axis=0), jnp.array([[0], [1]])
    >>> found = selex_objective(rows, rows, jnp.array([0, 1]), groups, jnp.ones((2, 1)))
    >>> float(found.terms["supervised"]) < 1e-6
    True
    """
    check_shape("groups", groups := jnp.asarray(groups), None, None)
    images, levels = groups.shape
    check_shape("z", z := jnp.asarray(z, jnp.float32), 2 * images, None)
    check_shape("tokens", tokens := jnp.asarray(tokens, jnp.float32), 2 * images, None)
    check_shape("radii", radii := jnp.asarray(radii), images, levels)
    labels, groups, radii = (
        gather_rows(jnp.repeat(x, 2, axis=0), axis_name)
        for x in (as_labels("labels", labels, images), groups, radii)
    )
    weights = jnp.where(jnp.arange(levels) < active_levels, 0.5 ** jnp.arange(levels), 0)
    widths = [max(z.shape[1] >> level, 1) for level in range(levels + 1)]
    whole, *prefixes = _prefix_distances(z, widths, axis_name)

    supervised = _contrast(whole / supervised_temperature, labels)
    by_level = [_contrast(x / supervised_temperature, groups[:, i]) for i, x in enumerate(prefixes)]
    clusters = weights @ jnp.stack(by_level) / 2

    (apart,) = _prefix_distances(jax.lax.stop_gradient(tokens), [tokens.shape[1]], axis_name)
    beyond = (apart[:, :, None] > radii) @ weights
    beyond = (beyond - beyond.min()) / (jnp.ptp(beyond) + 1e-7)
    rows = jnp.arange(len(whole))
    targets = (1 - smoothing) * (rows[:, None] == rows ^ 1)
    targets += smoothing * beyond / jnp.maximum(beyond.sum(1), 1e-12)
    own = -(targets * _log_shares(whole / self_temperature, rows[:, None] != rows)).sum(1).mean()

    # Every device has the same values, and their mean lets `shard_map` know that.
    own, supervised, clusters = mean_of_devices(jnp.stack([own, supervised, clusters]), axis_name)
    loss = (1 - supervised_weight) * own + supervised_weight / 2 * (supervised + clusters)
    return Objective(loss, {"self": own, "supervised": supervised, "clusters": clusters})


def _prefix_distances(rows: Array, widths: list[int], axis_name: str | None) -> list[Array]:
    """Between all rows of the global batch, in their first coordinates. `widths` falls."""
    others, products, distances = gather_rows(rows, axis_name), jnp.zeros(()), []
    for start, stop in zip([0, *widths[:0:-1]], widths[::-1], strict=True):
        products += gather_rows(dot_rows(rows[:, start:stop], others[:, start:stop]), axis_name)
        squared = jnp.diag(products)[:, None] - 2 * products + jnp.diag(products)
        distances.append(jnp.sqrt(jnp.maximum(squared, 1e-12)))  # no derivative at 0
    return distances[::-1]


def _log_shares(distances: Array, candidates: Array) -> Array:
    """The log-softmax of minus the distances over each row's candidates, and 0 elsewhere."""
    return jnp.where(candidates, jax.nn.log_softmax(jnp.where(candidates, -distances, -1e9)), 0)


def _contrast(distances: Array, labels: Array) -> Array:
    """The supervised contrastive loss among the rows that have a label."""
    has_label = labels >= 0
    candidates = has_label[:, None] & has_label & ~jnp.eye(len(labels), dtype=bool)
    positive = candidates & (labels[:, None] == labels)
    losses = -(_log_shares(distances, candidates) * positive).sum(1)
    return (losses / jnp.maximum(positive.sum(1), 1)).sum() / jnp.maximum(has_label.sum(), 1)
