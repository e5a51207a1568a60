"""Warns of keys that a run ignores, and of those that no longer suit its data."""

import warnings
from collections.abc import Iterable, Sequence

from graphprompt.config import BaseConfig, Needs, Role, flatten, keys_with, list_presets
from graphprompt.config.keys import marks
from graphprompt.methods.registry import is_idle, load_config, method_class


def warn_of_idle_keys(configs: Sequence[BaseConfig], keys: Iterable[str]) -> None:
    """Warns if the user has set keys that none of these configs reads."""
    keys, marked = list(keys), marks(type(configs[0]))
    methods = list(dict.fromkeys(config.method for config in configs))
    if idle := [key for key in keys if all(is_idle(method, key) for method in methods)]:
        method, instead = ",".join(methods), method_class(methods[0]).instead
        hints = "".join(f" Use {instead[key]}." for key in idle if key in instead)
        warnings.warn(f"method={method} ignores {', '.join(idle)}.{hints}", stacklevel=2)
    for key in (key for key in keys if key not in idle):
        for need in (mark for mark in marked.get(key, ()) if isinstance(mark, Needs)):
            if all(flatten(config.model_dump())[need.key] != need.value for config in configs):
                warnings.warn(f"{key} has no effect without {need.key}={need.value}.", stacklevel=2)


def warn_of_stale_keys(preset: str, config: BaseConfig, keys: Sequence[str]) -> None:
    """Warns if a data set's preset runs on other data, with values that were tuned to its own."""
    if "data.source" not in keys or preset not in list_presets():
        return
    own, values = load_config(preset).data.source, flatten(config.model_dump())
    tuned = [key for key in keys_with(config, Role.TUNED_TO_DATA) if key not in keys]
    stale = [f"{k}={values[k]}" for k in tuned if values[k] and not is_idle(config.method, k)]
    if stale and own != config.data.source and f"/{own}" in preset:
        other = f"{config.method}/{config.data.source}"
        remedy = f", or start from {other}" * (other in list_presets())
        warnings.warn(
            f"{preset} keeps {' and '.join(stale)}, chosen for {own}. Set your own{remedy}.",
            stacklevel=2,
        )
