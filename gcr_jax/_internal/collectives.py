"""Collectives over the batch axis. With no axis name, the local batch is the whole batch."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gcr_jax._internal.mesh import on_mesh


def device_count(axis_name: str | None) -> int:
    return 1 if axis_name is None else jax.lax.axis_size(axis_name)


def gather_rows(rows: Array, axis_name: str | None) -> Array:
    """Concatenates every device's rows, in device order."""
    return rows if axis_name is None else jax.lax.all_gather(rows, axis_name, tiled=True)


@on_mesh(rows=0)
def gather_constants(rows: Array, *, axis_name: str | None) -> Array:
    """As `gather_rows`, but without a gradient. `shard_map` knows the result to be replicated."""
    rows = jax.lax.stop_gradient(rows)
    if axis_name is None:
        return rows
    # A sum of disjoint rows, since an invariant `all_gather` fails under `vmap`.
    kind = jnp.int32 if rows.dtype == bool else rows.dtype
    whole = jnp.zeros((len(rows) * device_count(axis_name), *rows.shape[1:]), kind)
    first = jax.lax.axis_index(axis_name) * len(rows)
    own = jax.lax.dynamic_update_slice_in_dim(whole, rows.astype(kind), first, 0)
    return jax.lax.psum(own, axis_name).astype(rows.dtype)


def global_sum(value: Array, axis_name: str | None) -> Array:
    return value if axis_name is None else jax.lax.psum(value, axis_name)


def global_rows(count: int, axis_name: Hashable | None) -> Array:
    """Returns the positions of this device's `count` rows in the global batch."""
    first = 0 if axis_name is None else jax.lax.axis_index(axis_name) * count
    return first + jnp.arange(count)


def row_keys(key: Array, count: int, axis_name: str | None) -> Array:
    """Returns a random key for each local row, independent of how the batch is divided."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, global_rows(count, axis_name))
