"""Runs a kernel on arrays that `jit` has sharded over a mesh, through the kernel's `axis_name`.

XLA's own partitioning would gather every activation on every device, and explicit axes refuse the
product of a batch with itself. Wrapping the kernel in `shard_map` avoids both, and leaves it with
one implementation for all ways of using devices.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_mesh(
    *, returns: Any = None, **batch_axes: Any
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a kernel run under `shard_map` if it gets arrays on a mesh and no `axis_name`.

    Args:
        returns: The batch axis of the result, or None if every device gets all of it. Like the
            `out_axes` of `vmap`, it may be a tree.
        **batch_axes: The batch axis of each argument that has one, by name. It may also be a
            function that takes the argument and returns its axes. All other arguments are
            replicated on every device.
    """

    def decorate(kernel: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(kernel)

        @functools.wraps(kernel)
        def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            mesh = _mesh_of(jax.tree.leaves((args, kwargs)))
            if mesh is None or kwargs.get("axis_name"):
                return kernel(*args, **kwargs)
            given = signature.bind(*args, **kwargs).arguments
            structure: Any
            leaves, structure = jax.tree.flatten(given)
            axes = _axis_of_each_leaf(given, batch_axes)
            names = _dividing_names(mesh, leaves, axes)
            arrays = {i: leaf for i, leaf in enumerate(leaves) if _is_array(leaf)}
            specs = {i: _spec(axes[i], names) for i in arrays}
            added = {"axis_name": names} if names and "axis_name" in signature.parameters else {}

            def on_device(own: dict[int, Any]) -> Result:
                filled = structure.unflatten([own.get(i, leaf) for i, leaf in enumerate(leaves)])
                return kernel(**(filled | added))  # type: ignore[call-arg]

            mapped = jax.shard_map(
                on_device,
                mesh=mesh,
                in_specs=(specs,),
                out_specs=jax.tree.map(lambda x: _spec(x, names), returns, is_leaf=_is_none),
                axis_names={*mesh.explicit_axes, *mesh.auto_axes},
            )

            def placed(whole: dict[int, Any]) -> Result:
                return mapped({i: _reshard(x, mesh, specs[i]) for i, x in whole.items()})

            return jax.jit(placed)(arrays)

        return dispatch

    return decorate


@on_mesh()
def replicated(array: jax.Array) -> jax.Array:
    """Returns the array replicated on every device of its mesh."""
    return array


def reshape_samples(batch: jax.Array, *shape: int) -> jax.Array:
    """Reshapes each sample, and keeps the batch axis's sharding, which `reshape` may not infer."""
    return jnp.reshape(batch, (batch.shape[0], *shape), out_sharding=_sharding_of_rows(batch))


def for_each_sample(batch: jax.Array, value: jax.Array) -> jax.Array:
    """Repeats a value along a new batch axis, which is sharded like the batch axis of `batch`."""
    shape = (batch.shape[0], *value.shape)
    return jnp.broadcast_to(value, shape, out_sharding=_sharding_of_rows(batch))


def _sharding_of_rows(batch: jax.Array) -> NamedSharding | None:
    sharding = jax.typeof(batch).sharding
    return sharding.update(spec=PartitionSpec(sharding.spec[0])) if any(sharding.spec) else None


def _mesh_of(leaves: list[Any]) -> AbstractMesh | None:
    """The mesh of these values, unless `shard_map` or `pmap` has already taken all its axes."""
    meshes = [jax.typeof(x).sharding.mesh for x in leaves if isinstance(x, jax.Array)]
    for mesh in (jax.sharding.get_abstract_mesh(), *meshes):
        if not mesh.empty:
            return mesh if mesh.explicit_axes or mesh.auto_axes else None
    return None


def _axis_of_each_leaf(given: dict[str, Any], batch_axes: dict[str, Any]) -> list[int | None]:
    axes: list[int | None] = []
    structure: Any
    for name, value in sorted(given.items()):  # the order in which JAX flattens a dict
        layout = batch_axes.get(name)
        layout = layout(value) if callable(layout) else layout
        own, structure = jax.tree.flatten(layout, _is_none)
        for axis, part in zip(own, structure.flatten_up_to(value), strict=True):
            axes += [axis] * len(jax.tree.leaves(part))
    return axes


def _dividing_names(mesh: AbstractMesh, leaves: list[Any], axes: list[int | None]) -> tuple:
    """Returns the mesh axes to shard the batch over. Axes are dropped until they divide its size.

    An array's type names its explicit axes. It does not say which automatic axes hold the batch,
    so all of them share the work.
    """
    batched = [(leaf, axis) for leaf, axis in zip(leaves, axes, strict=True) if axis is not None]
    if not batched or not all(_is_array(x) and axis < x.ndim for x, axis in batched):
        return ()  # the kernel's own shape check then reports the wrong argument
    stated = (jax.typeof(x).sharding.spec[axis] for x, axis in batched)
    explicit = next((own for own in stated if own), ())
    names = (*((explicit,) if isinstance(explicit, str) else explicit), *mesh.auto_axes)
    rows = math.gcd(*(x.shape[axis] for x, axis in batched))
    while rows % math.prod(mesh.shape[name] for name in names):
        names = names[:-1]
    return names


def _spec(axis: int | None, names: tuple) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, names) if names and axis is not None else PartitionSpec()


def _reshard(array: Any, mesh: AbstractMesh, spec: PartitionSpec) -> Any:
    """Reshards an array along the explicit axes in `spec`. The compiler handles automatic axes."""
    if not mesh.explicit_axes:
        return array
    entries = ((own,) if isinstance(own, str) else own or () for own in spec)
    explicit = (tuple(name for name in own if name in mesh.explicit_axes) for own in entries)
    return jax.sharding.reshard(array, NamedSharding(mesh, PartitionSpec(*explicit)))


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _is_none(leaf: Any) -> bool:
    return leaf is None
