"""Warns of keys that a run ignores, because of its method or of another key's value."""

import warnings
from collections.abc import Iterable, Sequence

from graphprompt.config import BaseConfig, Needs, flatten
from graphprompt.config.keys import marks
from graphprompt.methods.registry import is_idle, method_class


def warn_of_idle_keys(configs: Sequence[BaseConfig], keys: Iterable[str]) -> None:
    """Warns if the user has set keys that none of these configs, all of one method, reads."""
    method, keys, marked = configs[0].method, list(keys), marks(type(configs[0]))
    if idle := [key for key in keys if is_idle(method, key)]:
        instead = method_class(method).instead
        hints = "".join(f" Use {instead[key]}." for key in idle if key in instead)
        warnings.warn(f"method={method} ignores {', '.join(idle)}.{hints}", stacklevel=2)
    for key in (key for key in keys if key not in idle):
        for need in (mark for mark in marked.get(key, ()) if isinstance(mark, Needs)):
            if all(flatten(config.model_dump())[need.key] != need.value for config in configs):
                warnings.warn(f"{key} has no effect without {need.key}={need.value}.", stacklevel=2)
