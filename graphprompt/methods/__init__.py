"""The training methods, one in each folder, and their registry. Importing this loads no JAX."""

from graphprompt.methods.registry import (
    Config,
    is_idle,
    load_config,
    method_class,
    parse_config,
    stored_config,
)

__all__ = ["Config", "is_idle", "load_config", "method_class", "parse_config", "stored_config"]
