"""SelEx's objective (Rastegar et al., ECCV 2024), as its authors corrected it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from gcr_jax._internal.arrays import as_labels, check_shape, dot_rows
from gcr_jax._internal.collectives import gather_rows
from gcr_jax._internal.mesh import on_mesh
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
    """SelEx's loss: (1 − λ) L_self + λ/2 (L_sup + Σ 2^−(l+1) L_l).

    All terms use the negative Euclidean distance as the similarity. L_l is a supervised contrastive
    loss with the clusters of level l as labels, on the first fraction 2^−(l+1) of z's coordinates.
    L_self is InfoNCE between the views, with targets that are smoothed according to the hierarchy
    of clusters. As in the authors' code, the smoothing compares distances between raw class tokens
    with radii between unit-length ones, so it is uniform if the tokens are far longer than 1.

    Args:
        z: The projection head's output at unit length, for 2B rows, with each image's two views in
            adjacent rows.
        tokens: The same rows' class tokens, not normalised. No gradient flows through them.
        labels: The B images' classes; -1 is unlabelled.
        groups: Each image's cluster at each level of the hierarchy, the finest level first.
        radii: For each image and level, the distance from its cluster's centre to the nearest other
            centre of that level.
        active_levels: How many of the levels are used, starting from the finest.
        supervised_weight: λ, the weight of the supervised terms.
        smoothing: The fraction of L_self's target that is spread over other rows, instead of going
            to the image's other view.
        self_temperature: The temperature of L_self.
        supervised_temperature: The temperature of L_sup and of each L_l.
        axis_name: The name of a mapped axis that divides the images among devices.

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
    own = -(targets * _log_softmax(whole / self_temperature, rows[:, None] != rows)).sum(1).mean()

    # Every device already has the same values. Averaging them tells `shard_map` so.
    own, supervised, clusters = mean_of_devices(jnp.stack([own, supervised, clusters]), axis_name)
    loss = (1 - supervised_weight) * own + supervised_weight / 2 * (supervised + clusters)
    return Objective(loss, {"self": own, "supervised": supervised, "clusters": clusters})


def _prefix_distances(rows: Array, widths: list[int], axis_name: str | None) -> list[Array]:
    """Returns the global batch's pairwise distances in the first w coordinates, for each width w.

    `widths` must be in decreasing order.
    """
    others, products, distances = gather_rows(rows, axis_name), jnp.zeros(()), []
    for start, stop in zip([0, *widths[:0:-1]], widths[::-1], strict=True):
        products += gather_rows(dot_rows(rows[:, start:stop], others[:, start:stop]), axis_name)
        squared = jnp.diag(products)[:, None] - 2 * products + jnp.diag(products)
        distances.append(jnp.sqrt(jnp.maximum(squared, 1e-12)))  # no derivative at 0
    return distances[::-1]


def _log_softmax(distances: Array, candidates: Array) -> Array:
    """The log-softmax of minus the distances over each row's candidates, and 0 elsewhere."""
    return jnp.where(candidates, jax.nn.log_softmax(jnp.where(candidates, -distances, -1e9)), 0)


def _contrast(distances: Array, labels: Array) -> Array:
    """The supervised contrastive loss among the rows that have a label."""
    has_label = labels >= 0
    candidates = has_label[:, None] & has_label & ~jnp.eye(len(labels), dtype=bool)
    positive = candidates & (labels[:, None] == labels)
    losses = -(_log_softmax(distances, candidates) * positive).sum(1)
    return (losses / jnp.maximum(positive.sum(1), 1)).sum() / jnp.maximum(has_label.sum(), 1)
