"""Typed configs, read from presets, YAML files and `key=value` overrides. Imports no JAX."""

from graphprompt.config.idle import is_idle, warn_of_idle_keys
from graphprompt.config.loading import (
    dump_config,
    flatten,
    list_presets,
    load_config,
    parse_config,
    with_values,
)
from graphprompt.config.schema import (
    SCRATCH,
    Config,
    DataConfig,
    GCRConfig,
    OptimizerConfig,
    SplitConfig,
)

__all__ = [
    "SCRATCH",
    "Config",
    "DataConfig",
    "GCRConfig",
    "OptimizerConfig",
    "SplitConfig",
    "dump_config",
    "flatten",
    "is_idle",
    "list_presets",
    "load_config",
    "parse_config",
    "warn_of_idle_keys",
    "with_values",
]
