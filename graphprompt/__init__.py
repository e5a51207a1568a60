"""Category discovery and GCR training: configs, data, the training loop and the command line."""

import importlib
from typing import TYPE_CHECKING, Any

from graphprompt.runtime.errors import TrainingError, UserError

if TYPE_CHECKING:
    from gcr_jax import __version__ as __version__
    from graphprompt.data import Dataset, Examples
    from graphprompt.discovery import Discovery, discover
    from graphprompt.discovery.estimator import CategoryDiscovery
    from graphprompt.methods import Config, load_config
    from graphprompt.methods.base.classifying.method import ClassificationMethod
    from graphprompt.methods.base.discovering.benchmark import Benchmark
    from graphprompt.methods.base.discovering.method import DiscoveryMethod
    from graphprompt.methods.base.protocol import Method
    from graphprompt.methods.promptcal.method import PromptCAL
    from graphprompt.runs.exporting import ExportedModel, LabelledImages, load_export
    from graphprompt.runs.training import train
    from graphprompt.training.optimizer import Optimizer
    from graphprompt.training.task import Stage, StepOutput

__all__ = [
    "Benchmark",
    "CategoryDiscovery",
    "ClassificationMethod",
    "Config",
    "Dataset",
    "Discovery",
    "DiscoveryMethod",
    "Examples",
    "ExportedModel",
    "LabelledImages",
    "Method",
    "Optimizer",
    "PromptCAL",
    "Stage",
    "StepOutput",
    "TrainingError",
    "UserError",
    "discover",
    "load_config",
    "load_export",
    "train",
]

# The module that defines each public name. It is imported on first use, so that `graphprompt
# --help` does not wait for JAX.
_HOMES = {
    **dict.fromkeys(("Config", "load_config"), "methods"),
    **dict.fromkeys(("Discovery", "discover"), "discovery"),
    **dict.fromkeys(("ExportedModel", "LabelledImages", "load_export"), "runs.exporting"),
    **dict.fromkeys(("Stage", "StepOutput"), "training.task"),
    **dict.fromkeys(("Dataset", "Examples"), "data"),
    "Benchmark": "methods.base.discovering.benchmark",
    "CategoryDiscovery": "discovery.estimator",
    "ClassificationMethod": "methods.base.classifying.method",
    "DiscoveryMethod": "methods.base.discovering.method",
    "Method": "methods.base.protocol",
    "Optimizer": "training.optimizer",
    "PromptCAL": "methods.promptcal.method",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("gcr_jax").__version__
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
