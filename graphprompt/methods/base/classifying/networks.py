"""One interface to Linen and NNX classifiers, which sets their training or evaluation mode."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors, nnx, traverse_util
from jaxtyping import Array, PRNGKeyArray

from gcr_jax import global_batch, list_taps, with_taps
from graphprompt.runtime.devices import AXIS
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Tree

# The usual names of a model's train/eval flag, each with its value during training.
_FLAGS = dict.fromkeys(("train", "training", "is_training", "is_train"), True)
_FLAGS |= dict.fromkeys(("deterministic", "use_running_average"), False)
_REMEDY = "Give __call__ an argument `train`, and set batch norm and dropout from it."
_SOWN = ("taps", "intermediates")


class Outputs(NamedTuple):
    """The result of a forward pass.

    After a training call, `buffers` holds the updated variables other than "params", such as batch
    statistics. After an evaluation call it is empty.
    """

    logits: Any
    features: Mapping[str, Array]
    buffers: Tree


class Network(Protocol):
    """A classifier as pure functions of its variables, which are nested dicts of arrays."""

    model: Any

    def init(self, key: PRNGKeyArray, images: Array) -> Tree: ...

    def apply(
        self, variables: Tree, images: Array, taps: tuple[str, ...], key: PRNGKeyArray | None = None
    ) -> Outputs:
        """Runs the model in evaluation mode, or in training mode if `key` is given.

        Training must run under `pmap`, with the same key on all devices.
        """
        ...

    def list_taps(self, images: jax.ShapeDtypeStruct) -> Mapping[str, jax.ShapeDtypeStruct]: ...

    def check_mode(self, images: jax.ShapeDtypeStruct) -> None:
        """Refuses a model that would train in evaluation mode."""
        ...


class LinenNetwork:
    """A Linen classifier. Its mode flags may be arguments of `__call__` or fields of the module."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._arguments = _call_arguments(model)
        fields = {field.name for field in dataclasses.fields(model)}
        self._fields = fields - {*self._arguments}

    def init(self, key: PRNGKeyArray, images: Array) -> Tree:
        model, flags = self._in_mode(False)
        variables = model.init(key, images, **flags)
        if "params" not in variables:
            raise UserError(f"{type(model).__name__} has no parameters to train.")
        return {name: tree for name, tree in variables.items() if name not in _SOWN}

    def apply(
        self, variables: Tree, images: Array, taps: tuple[str, ...], key: PRNGKeyArray | None = None
    ) -> Outputs:
        model, flags = self._in_mode(key is not None)
        run = with_taps(model, taps).apply if taps else model.apply
        output: Any
        buffers: Any = {}
        if key is None:
            try:
                output = run(variables, images, **flags)
            except (errors.ModifyScopeVariableError, errors.InvalidRngError) as error:
                raise UserError(
                    f"{type(model).__name__} changes its state or draws random numbers when it is "
                    f"evaluated. {_REMEDY}"
                ) from error
        else:
            mutable = [name for name in variables if name != "params"]
            rngs = {"params": key, "dropout": key}  # other streams use "params"
            with global_batch(AXIS):
                output, buffers = run(variables, images, **flags, mutable=mutable, rngs=rngs)
        logits, features = output if taps else (output, {})
        return Outputs(logits, features, buffers)

    def list_taps(self, images: jax.ShapeDtypeStruct) -> Mapping[str, jax.ShapeDtypeStruct]:
        model, flags = self._in_mode(False)
        return list_taps(model, images, **flags)

    def check_mode(self, images: jax.ShapeDtypeStruct) -> None:
        if _FLAGS.keys() & {*self._arguments, *self._fields}:
            return
        layers = set()

        def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if _has_modes(context.module):
                layers.add(type(context.module).__name__)
            return call(*args, **kwargs)

        with nn.intercept_methods(note):
            variables = jax.eval_shape(self.init, jax.random.key(0), images)
        if "batch_stats" in variables and not layers:
            layers.add("its batch statistics")
        _refuse_layers_in_eval_mode(self.model, layers, self._arguments)

    def _in_mode(self, train: bool) -> tuple[nn.Module, dict[str, Any]]:
        fields = _flags(self._fields, train)
        return self.model.clone(**fields) if fields else self.model, _flags(self._arguments, train)


class NNXNetwork:
    """An NNX classifier, with the variables "params", "batch_stats" and "state" (all the rest).

    Random keys are not stored.
    """

    def __init__(self, make: Callable[[nnx.Rngs], nnx.Module], model: nnx.Module) -> None:
        self._make, self.model = make, model
        self._arguments = _call_arguments(model, "rngs")

    def init(self, key: PRNGKeyArray, images: Array) -> Tree:
        variables = traverse_util.unflatten_dict(_stored_arrays(self._make(nnx.Rngs(key))))
        if "params" not in variables:
            raise UserError(f"{type(self.model).__name__} has no nnx.Param to train.")
        return variables

    def apply(
        self, variables: Tree, images: Array, taps: tuple[str, ...], key: PRNGKeyArray | None = None
    ) -> Outputs:
        train, arrays = key is not None, traverse_util.flatten_dict(variables)
        key = (
            jax.random.key(0) if key is None else jax.random.fold_in(key, jax.lax.axis_index(AXIS))
        )
        graph, streams, *states = nnx.split(self.model, *_FILTERS)
        states = [
            jax.tree.map_with_path(lambda path, _, kind=kind: arrays[_name(kind, path)], state)
            for kind, state in zip(_KINDS, states, strict=True)
        ]
        stream_key, call_key = jax.random.split(key)
        model = nnx.merge(graph, _reseeded(streams, stream_key), *states)
        flags = self._switch(model, train, call_key)
        output: Any = (with_taps(model, taps) if taps else model)(images, **flags)
        logits, features = output if taps else (output, {})
        after = _stored_arrays(model) if train else {}
        buffers = {name: x for name, x in after.items() if name in arrays and name[0] != "params"}
        return Outputs(logits, features, traverse_util.unflatten_dict(buffers))

    def list_taps(self, images: jax.ShapeDtypeStruct) -> Mapping[str, jax.ShapeDtypeStruct]:
        model = nnx.clone(self.model)
        return list_taps(model, images, **self._switch(model, False, jax.random.key(0)))

    def check_mode(self, images: jax.ShapeDtypeStruct) -> None:
        """Refuses a model whose `__call__` forces a layer into evaluation mode after `train()`."""
        if _FLAGS.keys() & {*self._arguments}:
            return
        layers: set[str] = set()

        def trace(key: PRNGKeyArray, images: Array) -> None:
            model = self._make(nnx.Rngs(key))
            flags = self._switch(model, True, key)
            for _, layer in nnx.iter_graph(model):
                if _has_modes(layer):
                    _note_overrides(layer, layers)
            model(images, **flags)

        one_device = jax.vmap(trace, None, axis_name=AXIS, axis_size=1)
        jax.eval_shape(one_device, jax.random.key(0), images)
        _refuse_layers_in_eval_mode(self.model, layers, [x for x in self._arguments if x != "rngs"])

    def _switch(self, model: nnx.Module, train: bool, key: PRNGKeyArray) -> dict[str, Any]:
        """Sets the model's mode, and returns the keywords for its call."""
        if train:
            model.train()
            model.set_attributes(nnx.BatchNorm, axis_name=AXIS, raise_if_not_found=False)
        else:
            model.eval()
        model.set_attributes(**_flags({*_FLAGS} - {"train"}, train), raise_if_not_found=False)
        streams = {"rngs": nnx.Rngs(key)} if "rngs" in self._arguments else {}
        return _flags(self._arguments, train) | streams


def _has_modes(layer: Any) -> bool:
    """Whether one of Flax's layers computes something else in training than in evaluation."""
    if isinstance(layer, nn.Dropout | nnx.Dropout):
        return bool(layer.rate)
    if isinstance(layer, nn.MultiHeadDotProductAttention | nnx.MultiHeadAttention):
        return bool(layer.dropout_rate)
    return isinstance(layer, nn.BatchNorm | nnx.BatchNorm)


def _note_overrides(layer: nnx.Module, noted: set[str]) -> None:
    """Makes an NNX layer add its name to `noted` when a call puts it in evaluation mode."""
    kind: Any = type(layer)

    def call(self: nnx.Module, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(kind.__call__).bind(self, *args, **kwargs).arguments | kwargs
        if given.get("use_running_average") or given.get("deterministic"):
            noted.add(kind.__name__)
        return kind.__call__(self, *args, **kwargs)

    object.__setattr__(layer, "__class__", type(kind)(kind.__name__, (kind,), {"__call__": call}))


def _refuse_layers_in_eval_mode(
    model: Any, layers: Collection[str], arguments: Collection[str]
) -> None:
    if not layers:
        return
    cause = f"{' and '.join(arguments)} cannot be set" if arguments else "nothing sets its mode"
    raise UserError(
        f"{type(model).__name__} would train with {' and '.join(sorted(layers))} in evaluation "
        f"mode, since {cause}. {_REMEDY} Layers that are meant to stay frozen may ignore it."
    )


_KINDS = ("params", "batch_stats", "state")
_FILTERS = (nnx.RngState, nnx.Param, nnx.BatchStat, ...)


def _stored_arrays(model: nnx.Module) -> dict[tuple[str, ...], Array]:
    states = nnx.state(model, *_FILTERS)[1:]
    return {
        _name(kind, path): array
        for kind, state in zip(_KINDS, states, strict=True)
        for path, array in jax.tree.leaves_with_path(state)
    }


def _name(kind: str, path: tuple[Any, ...]) -> tuple[str, ...]:
    parts = [jax.tree_util.keystr((part,), simple=True) for part in path]
    is_boxed = isinstance(path[-1], jax.tree_util.GetAttrKey)  # a variable's `value`
    return (kind, *(parts[:-1] if is_boxed else parts))


def _reseeded(streams: nnx.State, key: PRNGKeyArray) -> nnx.State:
    leaves, structure = jax.tree.flatten(streams)
    fresh = [
        jax.random.split(jax.random.fold_in(key, place), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros_like(leaf)
        for place, leaf in enumerate(leaves)
    ]
    return jax.tree.unflatten(structure, fresh)


def _flags(names: Any, train: bool) -> dict[str, Any]:
    return {name: train == value for name, value in _FLAGS.items() if name in names}


def _call_arguments(model: Any, *provided: str) -> tuple[str, ...]:
    """The arguments of `__call__` after the images. Refuses any that needs an unknown value."""
    if not callable(model):
        raise UserError(f"{type(model).__name__} needs a __call__ from images to logits.")
    _, *others = inspect.signature(model.__call__).parameters.values()
    for other in others:
        is_starred = other.kind in (other.VAR_POSITIONAL, other.VAR_KEYWORD)
        if (
            other.default is other.empty
            and not is_starred
            and other.name not in (*_FLAGS, *provided)
        ):
            raise UserError(
                f"{type(model).__name__}.__call__ needs `{other.name}`, which cannot be supplied. "
                "Name it `train` if it switches the mode, or else give it a default."
            )
    return tuple(other.name for other in others)
