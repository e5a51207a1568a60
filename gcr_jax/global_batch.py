"""Makes a Linen model that sees one device's rows behave as it would on the whole batch."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from gcr_jax._internal.collectives import global_rows
from gcr_jax.backbones.batch_norm import BatchNorm

# Part of jit's cache key, so that `nn.jit` never reuses a trace made outside the context.
_active_axis = jax.make_user_context()


@contextlib.contextmanager
def global_batch(axis_name: Hashable) -> Iterator[None]:
    """Makes Linen's batch norm and dropout act on the batch of all devices, within this context.

    Use it inside `pmap` or `shard_map`. Every `nn.BatchNorm` takes its statistics across
    `axis_name`. Every `nn.Dropout` draws each row's mask from its key and the row's index in the
    global batch, where rows are the leading axis. If all devices get the same key, the results do
    not depend on the number of devices. NNX layers and other random draws are not affected.

    >>> def forward(rows):
    ...     model = nn.BatchNorm(use_running_average=False)
    ...     variables = model.init(jax.random.key(0), rows)
    ...     with global_batch("devices"):
    ...         return model.apply(variables, rows, mutable="batch_stats")[0]
    >>> shards = jnp.array([[[0.0]], [[4.0]]])
    >>> jax.vmap(forward, axis_name="devices")(shards).round().ravel().tolist()
    [-1.0, 1.0]
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        # Matching the function, not the class, also reaches a subclass's `super().__call__`.
        rule = _RULES.get(context.orig_method.func)
        if rule is None or context.module.is_initializing():
            return call(*args, **kwargs)
        return rule(call, context.module, axis_name, *args, **kwargs)

    with _active_axis(axis_name), nn.intercept_methods(intercept):
        yield


def _batch_norm(
    call: Callable[..., Array],
    module: nn.BatchNorm,
    axis_name: Hashable,
    x: Float[Array, "n ..."],
    use_running_average: bool | None = None,
    *,
    mask: Bool[Array, "..."] | None = None,
) -> Float[Array, "n ..."]:
    with _replaced(module, axis_name=axis_name, axis_index_groups=None):
        if mask is None:
            return call(x) if use_running_average is None else call(x, use_running_average)
        # Flax averages the devices' means, which is wrong when their masks keep unequal counts.
        gather = functools.partial(jax.lax.all_gather, axis_name=axis_name, tiled=True)
        whole = call(gather(x), use_running_average, mask=gather(jnp.broadcast_to(mask, x.shape)))
        return jax.lax.dynamic_slice_in_dim(whole, jax.lax.axis_index(axis_name) * len(x), len(x))


def _dropout(
    call: Callable[..., Array],
    module: nn.Dropout,
    axis_name: Hashable,
    inputs: Float[Array, "n ..."],
    deterministic: bool | None = None,
    rng: PRNGKeyArray | None = None,
) -> Float[Array, "n ..."]:
    off = nn.merge_param("deterministic", module.deterministic, deterministic)
    rows_share_mask = inputs.ndim == 0 or any(d % inputs.ndim == 0 for d in module.broadcast_dims)
    if off or module.rate in (0, 1) or rows_share_mask:
        return call(inputs, deterministic, rng)
    key = module.make_rng(module.rng_collection) if rng is None else rng

    def drop(row: Array, index: Array) -> Array:
        return _DROPOUT(module, row[None], deterministic, jax.random.fold_in(key, index))[0]

    dropped = jax.vmap(drop)(inputs, global_rows(len(inputs), axis_name))
    # Pass the result through the dropout once more, switched off, so that later interceptors, such
    # as a tap's, see the whole output.
    with _replaced(module, deterministic=None):
        return call(dropped, True)


@contextlib.contextmanager
def _replaced(module: nn.Module, **fields: Any) -> Iterator[None]:
    own = {name: getattr(module, name) for name in fields}
    vars(module).update(fields)  # Modules are frozen.
    try:
        yield
    finally:
        vars(module).update(own)


_DROPOUT = inspect.unwrap(nn.Dropout.__call__)
_RULES: dict[Any, Callable[..., Array]] = {
    inspect.unwrap(nn.BatchNorm.__call__): _batch_norm,
    inspect.unwrap(BatchNorm.__call__): _batch_norm,
    _DROPOUT: _dropout,
}
