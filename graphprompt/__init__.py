"""The application: configs, data, the training loop and the command line."""

import importlib
from typing import TYPE_CHECKING, Any

from graphprompt.runtime.errors import TrainingError, UserError

if TYPE_CHECKING:
    from graphprompt.config import Config, load_config
    from graphprompt.discovery import Discovery, discover
    from graphprompt.runs.exporting import ExportedModel, LabelledImages, load_export
    from graphprompt.runs.training import train

__all__ = [
    "Config",
    "Discovery",
    "ExportedModel",
    "LabelledImages",
    "TrainingError",
    "UserError",
    "discover",
    "load_config",
    "load_export",
    "train",
]

# Imported on first use, so that `graphprompt --help` does not wait for JAX.
_HOMES = {
    **dict.fromkeys(("Config", "load_config"), "config"),
    **dict.fromkeys(("Discovery", "discover"), "discovery"),
    **dict.fromkeys(("ExportedModel", "LabelledImages", "load_export"), "runs.exporting"),
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
