"""What the objectives share: their result, and the two contrastive terms on a head's output."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from gcr_jax._internal.arrays import check_shape
from gcr_jax._internal.mesh import on_mesh
from promptcal_jax.contrastive import self_contrastive_loss, supervised_contrastive_loss
from promptcal_jax.models.heads import Factored, narrow_pair


class Objective(NamedTuple):
    """The result of an objective: the `loss` to minimise, and its unweighted `terms` by name."""

    loss: Float[Array, ""]
    terms: dict[str, Float[Array, ""]]


def _batch_axis(z: Any) -> Any:
    return Factored(0, None) if isinstance(z, Factored) else 0  # type: ignore[arg-type]


@on_mesh(z=_batch_axis, labels=0, keys=_batch_axis)
def head_losses(
    z: Float[ArrayLike, "2*B d"] | Factored,
    labels: Int[ArrayLike, " B"],
    keys: Float[ArrayLike, "2*B d"] | Factored | None,
    temperatures: tuple[float, float],
    *,
    axis_name: str | None,
) -> tuple[Array, Array]:
    """Returns L_self and L_sup on a head's output, with `temperatures` in that order."""
    labels = jnp.asarray(labels)
    if keys is not None and isinstance(z, Factored) != isinstance(keys, Factored):
        raise ValueError("Student and teacher must both be `factored`, or neither.")
    if isinstance(z, Factored):
        z, keys = narrow_pair(z, cast(Factored | None, keys), axis_name)

    def as_views(rows: Any) -> Array:
        check_shape("z", rows := jnp.asarray(rows), 2 * len(labels), None)
        return rows.reshape(len(labels), 2, -1).swapaxes(0, 1)

    views = as_views(z)
    options: Any = {"keys": None if keys is None else as_views(keys), "axis_name": axis_name}
    return (
        self_contrastive_loss(views, temperature=temperatures[0], **options),
        supervised_contrastive_loss(views, labels, temperature=temperatures[1], **options),
    )


def other_view(rows: Float[ArrayLike, "2*B d"]) -> Float[Array, "2*B d"]:
    """Swaps the two views of each image."""
    rows = jnp.asarray(rows)
    return rows.reshape(len(rows) // 2, 2, *rows.shape[1:])[:, ::-1].reshape(rows.shape)


def for_both_views(values: Int[ArrayLike, " B"]) -> Int[Array, " 2*B"]:
    """Repeats each value. Unlike `jnp.repeat`, this works on a batch divided over a mesh."""
    return jnp.stack([values, values], 1).ravel()


def mean_of_devices(value: Array, axis_name: str | None) -> Array:
    return value if axis_name is None else jax.lax.pmean(value, axis_name)
