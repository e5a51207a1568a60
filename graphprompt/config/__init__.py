"""Typed configs, read from presets, YAML files and `key=value` overrides. Imports no JAX."""

from graphprompt.config.loading import (
    dump_config,
    flatten,
    list_presets,
    load_config,
    parse_config,
    warn_of_idle_keys,
)
from graphprompt.config.schema import Config, DataConfig, OptimizerConfig, SplitConfig

__all__ = [
    "Config",
    "DataConfig",
    "OptimizerConfig",
    "SplitConfig",
    "dump_config",
    "flatten",
    "list_presets",
    "load_config",
    "parse_config",
    "warn_of_idle_keys",
]
