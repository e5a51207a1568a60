"""Typed configs, read from presets, YAML files and `key=value` overrides. Imports no JAX."""

from graphprompt.config.keys import Needs, Role, changed_keys, flatten, keys_with, names_a_run
from graphprompt.config.loading import dump_config, list_presets, with_values
from graphprompt.config.schema import (
    SCRATCH,
    BaseConfig,
    DataConfig,
    OptimizerConfig,
    SplitConfig,
    StoreConfig,
)

__all__ = [
    "SCRATCH",
    "BaseConfig",
    "DataConfig",
    "Needs",
    "OptimizerConfig",
    "Role",
    "SplitConfig",
    "StoreConfig",
    "changed_keys",
    "dump_config",
    "flatten",
    "keys_with",
    "list_presets",
    "names_a_run",
    "with_values",
]
