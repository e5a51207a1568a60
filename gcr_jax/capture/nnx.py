"""Records the outputs of an NNX model's submodules, through NNX's transforms.

`nnx.capture` is not enough: it keeps no order between modules, misses an inherited `__call__`,
patches classes for every thread, and leaves its variables in the model after an error.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from flax import errors, nnx
from jax.extend.core import get_opaque_trace_state

from gcr_jax.capture.names import (
    Call,
    Features,
    first_array,
    in_forward_order,
    matches_path,
    select,
)

_REMEDY = (
    "Tap a module that encloses the transform, or pass the module as an argument to nnx.jit, "
    "nnx.remat or, with its state stacked along axis 0, nnx.scan."
)
BRIDGE_REMEDY = (
    "nnx.bridge.ToNNX hides the layers of its Linen model. Tap the Linen model itself, or a module "
    "that encloses them."
)


class TappedModule(nnx.Module):
    """An NNX model and the taps to return. It shares the model's state and adds none."""

    def __init__(self, model: nnx.Module, taps: tuple[str, ...]) -> None:
        self.model = model
        self.taps = taps

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Features]:
        """Calls the model, and returns `(output, features)`."""
        recorder = _Recorder(self.taps)
        output, features = recorder.run(self.model, args, kwargs)
        if recorder.trapped:
            raise ValueError(
                f"Cannot capture {next(iter(recorder.trapped))!r}: it runs inside a transform "
                f"that lets no activation out. {_REMEDY}"
            )
        # Do not suggest a module that matched a pattern but never ran.
        others = [p for p in _callables(self.model) if p and not recorder.wants(p)]
        try:
            return output, select(features, self.taps, [*features, *others])
        except ValueError as error:
            if any(isinstance(m, nnx.bridge.ToNNX) for m in _callables(self.model).values()):
                raise ValueError(f"{error} {BRIDGE_REMEDY}") from None
            raise


def capture_all(
    make_model: Callable[[], nnx.Module], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Features:
    """Returns every activation that can be captured, using a throwaway copy of the model."""
    try:
        return _Recorder(["**"]).run(make_model(), args, kwargs)[1]
    # A transform refused our variables. If the model itself failed, the retry raises again.
    except Exception:
        return _Recorder(["**"], enter_transforms=False).run(make_model(), args, kwargs)[1]


class _Outbox(nnx.Variable):
    """Holds the calls made inside a transform, since only a module's state can carry them out."""


@dataclasses.dataclass(frozen=True)
class _Tag:
    """Marks a watched module. Being static, it also keeps `nnx.jit` from reusing other traces."""

    recorder: "_Recorder"
    path: str
    rank: int


class _Recorder:
    """Collects, for one call of a model, the outputs of the submodules that match `patterns`."""

    def __init__(self, patterns: Sequence[str], enter_transforms: bool = True) -> None:
        # Each path's last call inside a transform, until that call arrives through its outbox.
        # Earlier calls may be lost without harm, as a scan can trace its body twice.
        self.trapped: dict[str, int] = {}
        self._patterns = patterns
        self._enter_transforms = enter_transforms
        self._trace = get_opaque_trace_state()
        self._clock = itertools.count()
        self._calls: list[Call] = []
        self._scans: tuple[int, ...] = ()  # When each enclosing scan began.
        self._inside: dict[int, tuple[int, tuple[int, ...]]] = {}  # A call's rank and scans.

    def wants(self, path: str) -> bool:
        return bool(path) and any(matches_path(pattern, path) for pattern in self._patterns)

    def run(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, Features]:
        with contextlib.ExitStack() as undo:
            try:
                tapped = self._watch(model, undo)
            except errors.TraceContextError:
                # A model that `jax.jit` closes over is read-only, so use a copy that shares its
                # variables.
                undo.close()
                model = nnx.merge(*nnx.split(model), copy=False)
                tapped = self._watch(model, undo)
            try:
                output = model(*args, **kwargs)
            except Exception as error:
                if self.trapped:
                    error.add_note(f"with_taps was capturing {list(self.trapped)}. {_REMEDY}")
                raise
            for module in tapped:
                self._calls += map(self._received, module._gcr_outbox.get_value())
        calls, self._calls = self._calls, []  # jit's caches keep the recorder alive.
        return output, in_forward_order(call for call in calls if call.path not in self.trapped)

    def intercept(self, module: Any, call: Callable[[], Any]) -> Any:
        tag, outer = module._gcr_tag, self._scans
        is_inside = get_opaque_trace_state() != self._trace
        # Each enclosing scan has sliced one axis off the module's parameters.
        sliced = tag.rank - _rank(module) if is_inside else 0
        scans = self._scans = outer + (next(self._clock),) * (sliced - len(outer))
        try:
            output = call()
        finally:
            self._scans = outer
        activation = first_array(output)
        if activation is not None and self.wants(tag.path):
            record = Call(activation, tag.path, next(self._clock), ())
            if is_inside:
                self._send(module, record, scans)
            else:
                self._calls.append(record)
        return output

    def _send(self, module: Any, call: Call, scans: tuple[int, ...]) -> None:
        self.trapped[call.path] = call.ended
        self._inside[call.ended] = call.activation.ndim, scans
        if self._enter_transforms:
            # raised if the transform closes over the module
            with contextlib.suppress(errors.TraceContextError):
                module._gcr_outbox.set_value((*module._gcr_outbox.get_value(), call))

    def _received(self, call: Call) -> Call:
        if self.trapped.get(call.path) == call.ended:
            del self.trapped[call.path]
        rank, scans = self._inside[call.ended]
        added = call.activation.ndim - rank
        return call.replace(axes=(*scans, *[call.ended] * added)[:added])

    def _watch(self, model: nnx.Module, undo: contextlib.ExitStack) -> list[Any]:
        """Intercepts the tapped modules and their ancestors. Returns the modules with an outbox."""
        modules = _callables(model)
        tapped = [path for path in modules if self.wants(path)]
        for path, module in modules.items():
            if any(f"{name}/".startswith(f"{path}/") for name in tapped):
                undo.enter_context(_attribute(module, "_gcr_tag", _Tag(self, path, _rank(module))))
                undo.callback(object.__setattr__, module, "__class__", type(module))
                is_pytree = not jax.tree_util.all_leaves([module])
                object.__setattr__(module, "__class__", _watched(type(module), is_pytree))
        if not self._enter_transforms:
            return []
        for path in tapped:
            undo.enter_context(_attribute(modules[path], "_gcr_outbox", _Outbox(())))
        return [modules[path] for path in tapped]


def _callables(model: nnx.Module) -> dict[str, nnx.Module]:
    return {"/".join(map(str, path)): m for path, m in nnx.iter_modules(model) if callable(m)}


def _rank(module: nnx.Module) -> int:
    return sum(x.ndim for x in jax.tree.leaves(nnx.state(module, nnx.Param))[:1])


@contextlib.contextmanager
def _attribute(module: nnx.Module, name: str, value: Any) -> Iterator[None]:
    setattr(module, name, value)
    try:
        yield
    finally:
        delattr(module, name)


@functools.cache
def _watched(base: Any, is_pytree: bool) -> type:
    """Returns a subclass that reports its calls. A wrapper would change paths and attributes."""

    class Watched(base, pytree=is_pytree):  # type: ignore[call-arg]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(super().__call__, *args, **kwargs)
            return self._gcr_tag.recorder.intercept(self, call)

    Watched.__name__ = base.__name__
    return Watched
