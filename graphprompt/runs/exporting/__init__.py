"""Exports: folders that hold a trained model and need neither its run, data nor source code."""

from graphprompt.runs.exporting.evaluating import evaluate_export
from graphprompt.runs.exporting.folder import is_export
from graphprompt.runs.exporting.for_transformers import export_for_transformers
from graphprompt.runs.exporting.loading import ExportedModel, LabelledImages, load_export
from graphprompt.runs.exporting.writing import export

__all__ = [
    "ExportedModel",
    "LabelledImages",
    "evaluate_export",
    "export",
    "export_for_transformers",
    "is_export",
    "load_export",
]
