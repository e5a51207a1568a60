"""Returns a model's intermediate activations along with its output, without editing the model."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

import flax.linen as nn
import jax
from flax import nnx
from flax.core.scope import CollectionFilter, union_filters

from gcr_jax.capture.linen import COLLECTION, Recorder
from gcr_jax.capture.names import Features, matches_path, name_calls, select
from gcr_jax.capture.nnx import BRIDGE_REMEDY, TappedModule, capture_all

_DECLARED = "taps"


def list_taps(
    model: nn.Module | nnx.Module, *example_args: Any, **kwargs: Any
) -> OrderedDict[str, jax.ShapeDtypeStruct]:
    """Lists the activations that `with_taps` can capture, in forward order, with their shapes.

    A tap is a submodule's output, named by the submodule's path. A Linen model may instead declare
    its taps, as the built-in backbones do: it lists their names in `all_taps`, and sows each into
    the collection "taps". The other arguments are passed to the model, and arrays may be
    `ShapeDtypeStruct`s. The model is only traced, so nothing is computed.

    >>> model = nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(3)])
    >>> taps = list_taps(model, jax.ShapeDtypeStruct((4, 2), "float32"))
    >>> {name: tap.shape for name, tap in taps.items()}
    {'layers_0': (4, 8), 'layers_2': (4, 3)}
    """
    _check_model(model)
    graph: Any
    graph, state = nnx.split(model) if isinstance(model, nnx.Module) else (None, None)
    # Only arrays are traced, so that flags such as `train` stay Python values.
    leaves, structure = jax.tree.flatten((state, example_args, kwargs))
    arrays = {i: x for i, x in enumerate(leaves) if hasattr(x, "shape") and hasattr(x, "dtype")}

    def trace(traced: dict[int, jax.Array]) -> Features:
        filled = [traced.get(i, x) for i, x in enumerate(leaves)]
        state, args, options = jax.tree.unflatten(structure, filled)
        if not isinstance(model, nn.Module):
            return capture_all(lambda: nnx.merge(graph, state, copy=True), args, options)
        key = jax.random.key(0)  # Linen falls back on the "params" stream for any other.
        variables = model.init(key, *args, **options)
        return _capture(model, None, variables, args, {**options, "rngs": key, "mutable": True})[1]

    return jax.eval_shape(trace, arrays)


@overload
def with_taps(model: nn.Module, taps: str | Iterable[str]) -> "TappedModel": ...
@overload
def with_taps(model: nnx.Module, taps: str | Iterable[str]) -> TappedModule: ...
def with_taps(
    model: nn.Module | nnx.Module, taps: str | Iterable[str]
) -> "TappedModel | TappedModule":
    """Wraps a Linen or NNX model so that its output becomes `(output, features)`.

    `taps` is a name from `list_taps`, a glob pattern, or a list of these. In a pattern, "*" stays
    within one level of the path, and "**" spans levels. A name or pattern that matches nothing
    raises a `ValueError` when the model is called.

    `features` is an `OrderedDict` of activations in forward order. A module that runs several
    times, or in a scan, gives "path:0", "path:1" and so on. A module that returns several arrays
    gives the first. Flax's `jit`, `remat` and `scan`, and Linen's `vmap`, let activations out.
    Inside plain JAX transforms and conditionals they cannot be captured, so tap an enclosing
    module.

    An NNX transform must take the module as an argument, and not close over it or broadcast it. A
    scan must stack the module's state along axis 0. `nnx.bridge.ToNNX` hides the layers of its
    Linen model, so tap that model itself.

    A wrapped Linen model has `init` and `apply`, with the model's own arguments and variables:

    >>> model = with_taps(nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(3)]), ["layers_0"])
    >>> x = jax.numpy.ones((4, 2))
    >>> logits, features = model.apply(model.init(jax.random.key(0), x), x)
    >>> logits.shape, features["layers_0"].shape
    ((4, 3), (4, 8))

    An NNX model is called as before, and keeps its state:

    >>> model = nnx.Sequential(nnx.Linear(2, 8, rngs=nnx.Rngs(0)), nnx.relu)
    >>> output, features = with_taps(model, "layers/*")(x)
    >>> list(features)
    ['layers/0']
    """
    _check_model(model)
    patterns = tuple(taps) if isinstance(taps, Iterable) and not isinstance(taps, str) else (taps,)
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise ValueError(
            f"taps must be one or more names or patterns, not {taps!r}. "
            "list_taps(model, example_input) shows the names."
        )
    if isinstance(model, nnx.Module):
        return TappedModule(model, patterns)
    return TappedModel(model, patterns)


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module | nnx.Module):
        raise ValueError(f"model must be an instance of a Linen or NNX module, not {model!r}.")
    if isinstance(model, nnx.bridge.ToNNX):
        raise ValueError(BRIDGE_REMEDY)


@dataclasses.dataclass(frozen=True)
class TappedModel:
    """A Linen model and the taps to return. Its variables are exactly the model's."""

    model: nn.Module
    taps: tuple[str, ...]

    def init(self, rngs: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Calls the model's `init`, and drops any activations that it sows."""
        return _without_taps(self.model.init(rngs, *args, **kwargs))

    def apply(self, variables: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Returns `(output, features)`, or `((output, features), state)` if `mutable` is given."""
        output, features, state = _capture(self.model, self.taps, variables, args, kwargs)
        if kwargs.get("mutable", False) is False and not kwargs.get("capture_intermediates"):
            return output, features
        return (output, features), state


def _capture(
    model: nn.Module,
    patterns: tuple[str, ...] | None,
    variables: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Any, Features, dict[str, Any]]:
    """Applies the model, and returns its output, the matching taps and its new state.

    If `patterns` is None, all taps match.
    """
    options = dict(kwargs)
    mutable: CollectionFilter = options.pop("mutable", False)
    variables = _without_taps(variables)
    declared = tuple(getattr(model, "all_taps", ()))
    is_declared = {p: any(matches_path(p, name) for name in declared) for p in patterns or ()}

    if declared and all(is_declared.values()):
        mutable = union_filters(mutable, _DECLARED)
        output, state = model.apply(variables, *args, mutable=mutable, **options)
        sown = state.get(_DECLARED, {})
        if missing := [name for name in declared if name not in sown]:
            raise ValueError(
                f"{type(model).__name__} lists {missing} in all_taps but did not sow them. "
                f"Call self.sow({_DECLARED!r}, name, activation) on the root module."
            )
        features = name_calls([(name, x) for name in declared for x in sown[name]])
        known = list(features)
    else:
        recorder = Recorder(patterns)
        method = _unbound(model, options.pop("method", None))
        output, state = model.apply(
            variables,
            *args,
            mutable=union_filters(mutable, COLLECTION),
            method=lambda root, *a, **k: recorder.run(root, method, *a, **k),
            **options,
        )
        features = recorder.features(state.get(COLLECTION, {}))
        known = list(dict.fromkeys([*declared, *recorder.paths]))
        if named := [p for p, found in is_declared.items() if found]:
            paths = [p for p in is_declared if p not in named]
            select(features, paths, known)  # A misspelt name is the likelier mistake.
            raise ValueError(
                f"{named} are declared taps and {paths} are submodule paths. "
                "Use only one kind, as their order among each other is unknown."
            )
    if patterns is not None:
        features = select(features, patterns, known)
    return output, features, _without_taps(state)


def _unbound(model: nn.Module, method: Callable[..., Any] | str | None) -> Callable[..., Any]:
    """The function of (module, *args) that `apply` would make of its `method` argument."""
    if method is None or isinstance(method, str):
        return lambda root, *args, **kwargs: getattr(root, method or "__call__")(*args, **kwargs)
    is_bound = isinstance(getattr(method, "__self__", None), type(model))
    return method.__func__ if is_bound else method  # type: ignore[attr-defined]


def _without_taps(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tree for name, tree in variables.items() if name not in (_DECLARED, COLLECTION)}
