"""Records the outputs of a Linen model's submodules, through Flax's lifted transforms."""

import contextlib
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
from flax.core import lift, tracers
from flax.linen.transforms import get_module_scopes
from flax.typing import Out
from jaxtyping import Array

from gcr_jax.capture.names import Call, Features, first_array, in_forward_order, matches_path

COLLECTION = "gcr_capture"

_patch_lock = threading.RLock()
_fresh_hashes = itertools.count()


def sow_as(module: nn.Module, collection: str, name: str, value: Array) -> None:
    """Like `module.sow`, but `name` may also be a submodule's, and `init` sows nothing."""
    if module.is_mutable_collection(collection) and not module.is_initializing():
        earlier = module.get_variable(collection, name, ())
        module.put_variable(collection, name, (*earlier, value))


class _Retrace:
    """A scope flag that makes `nn.jit` miss its cache.

    The cache key includes neither the interceptor nor a module's path, so a tapped block would
    otherwise reuse the trace of an identical untapped block.
    """

    def __hash__(self) -> int:
        return next(_fresh_hashes)


class Recorder:
    """Sows the outputs of the submodules that match `patterns`, or of all if it is None."""

    def __init__(self, patterns: Sequence[str] | None) -> None:
        self.paths: dict[str, None] = {}  # Every submodule seen, in forward order.
        self._patterns = patterns
        self._trapped: set[str] = set()
        self._clock = itertools.count()
        self._flag = _Retrace()
        self._running: list[tuple[tuple[str, ...], str]] = []
        self._axes: tuple[int | None, ...] = ()

    def run(self, root: nn.Module, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `method` of the bound module `root`. `COLLECTION` must be mutable."""
        # Submodules given as attributes are bound already; later ones inherit the flag.
        for scope in get_module_scopes(root)[0]:
            scope.flags = scope.flags.copy({COLLECTION: self._flag})
        with _lifted_through_loops(), nn.intercept_methods(self._intercept):
            return method(root, *args, **kwargs)

    def features(self, sown: Mapping[str, Any]) -> Features:
        """Turns what `run` left in `COLLECTION` into named activations in forward order."""
        calls = jax.tree.leaves(sown, is_leaf=lambda node: isinstance(node, Call))
        return in_forward_order(call for call in calls if call.path not in self._trapped)

    def _intercept(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module, scope = context.module, context.module.scope
        if scope is None or scope.flags.get(COLLECTION) is not self._flag:
            return call(*args, **kwargs)  # Part of another model, applied within this one.
        transforms = [
            name for part in scope.debug_path for name in reversed(re.findall(r"(\w+)\(", part))
        ]
        loops = [name for name in transforms if name in ("scan", "vmap")]
        outer = self._axes
        axes = outer + tuple(
            next(self._clock) if name == "scan" else None for name in loops[len(outer) :]
        )
        frame = (scope.path, context.method_name)
        is_super_call = frame in self._running
        self._axes = axes
        self._running.append(frame)
        try:
            output = call(*args, **kwargs)
        finally:
            self._axes = outer
            self._running.pop()
        if context.method_name == "__call__" and scope.path and not is_super_call:
            self._record(module, first_array(output), axes, transforms)
        return output

    def _record(
        self,
        module: Any,
        activation: Array | None,
        axes: tuple[int | None, ...],
        transforms: list[str],
    ) -> None:
        if activation is None:
            return
        path = "/".join(module.path)
        self.paths[path] = None
        if self._patterns is not None and not any(matches_path(p, path) for p in self._patterns):
            return
        branches = not {"cond", "switch", "while_loop"}.isdisjoint(transforms)
        # A lifted transform makes a root scope in its own trace. Inside a plain JAX transform,
        # sowing would leak a tracer.
        is_lifted = module.scope.root.trace_level == tracers.current_trace()
        if is_lifted and not branches and module.is_mutable_collection(COLLECTION):
            ended = next(self._clock)
            module.sow(COLLECTION, f"call:{ended}", Call(activation, path, ended, axes))
        elif self._patterns is None:
            self._trapped.add(path)
        else:
            inside = f"nn.{' and nn.'.join(transforms)}" if is_lifted else "a plain JAX transform"
            raise ValueError(
                f"Cannot capture {path!r}: it runs inside {inside}, which lets no activation out. "
                "Tap a module that encloses the transform, or, if the transform lists the "
                f"collections that it lifts, add {COLLECTION!r} to them."
            )


@contextlib.contextmanager
def _lifted_through_loops() -> Iterator[None]:
    """Makes every `nn.scan` and `nn.vmap` stack our collection, as if it were in `variable_axes`.

    Flax offers no hook for this: interceptors run only inside the loop's body. Should the private
    function go away, a tap in a loop fails with the remedy in `Recorder._record`.
    """
    with _patch_lock:
        split = getattr(lift, "_split_in_out_axes", None)
        if split is None:
            yield
            return

        def split_with_ours(xs: Mapping[Any, Any]) -> Any:
            return split({COLLECTION: Out(0), **xs})

        lift._split_in_out_axes = split_with_ours
        try:
            yield
        finally:
            lift._split_in_out_axes = split
