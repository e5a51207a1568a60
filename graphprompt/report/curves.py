"""The curves in metrics.jsonl, for one run or for several."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphprompt.report.charts import line_chart
from graphprompt.report.page import Figure, Section
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder

Curves = dict[str, list[np.ndarray]]


class _Chart(NamedTuple):
    """`lines` maps logged names to the legend's. One that ends in "/" takes all that follow it."""

    title: str
    caption: str
    lines: dict[str, str]
    percent: bool = False


def _branch(name: str) -> dict[str, str]:
    kinds = {"self": "self-supervised", "supervised": "supervised", "affinity": "affinity"}
    return {f"{name}/{key}": label for key, label in kinds.items()}


_CHARTS = (
    _Chart(
        "Loss",
        "Lower is better. Terms are shown unweighted, and each stage has its own total.",
        {
            "loss": "total",
            "cross_entropy": "cross-entropy",
            "gcr": "GCR term",
            "distillation": "distillation",
            "reconstruction_loss": "held-out reconstruction",
        },
    ),
    _Chart(
        "Accuracy",
        "Higher is better. Training accuracy is measured on augmented batches.",
        {"train_accuracy": "training", "accuracy": "test", "validation_accuracy": "validation"},
        percent=True,
    ),
    _Chart(
        "Clustering accuracy",
        "Higher is better. Known and New split All by whether a class had any labels.",
        {"all": "All", "known": "Known", "new": "New", "labelled_accuracy": "labelled images"},
        percent=True,
    ),
    _Chart(
        "Layer weights",
        "Each tap's weight in the GCR term; a line of two colours is two that coincide.",
        {"layer_weight/": ""},
    ),
    _Chart(
        "Layer losses",
        "How far each tap's feature graph is from the target graph; lower is closer.",
        {"layer_loss/": ""},
    ),
    _Chart("Class token losses", "Its contrastive terms; lower is better.", _branch("class")),
    _Chart("Prompt losses", "The same terms for the supervised prompts.", _branch("prompt")),
    _Chart(
        "Quality of guessed pairs",
        "Precision: guessed pairs that share a class. Recall: true pairs that were guessed.",
        {f"{of}/{kind}": kind for of in ("class", "pairs") for kind in ("precision", "recall")},
        percent=True,
    ),
    _Chart(
        "Positives per image",
        "How many stored images each image is pulled towards in stage 2.",
        {"class/positives_per_row": "class token", "prompt/positives_per_row": "prompts"},
    ),
    _Chart("Learning rate", "The schedule, as it was applied.", {"learning_rate": "rate"}),
    _Chart(
        "Gradient norm",
        "Lasting spikes suggest a lower learning rate, or clipping.",
        {"gradient_norm": "norm"},
    ),
    _Chart(
        "Speed",
        "On all devices together; a stage's first point includes compiling.",
        {"images_per_second": "images per second"},
    ),
)


def read_curves(run: RunFolder) -> tuple[Curves, list[tuple[float, str]]]:
    """Each scalar's (epoch, value) points, in pieces, and where later stages begin."""
    per_epoch = stored_summary(run).steps_per_epoch(run.config())
    points: dict[str, dict[str, list[tuple[float, float]]]] = {}
    starts: dict[str, float] = {}
    for row in read_metrics(run):
        epoch = row["step"] / per_epoch
        starts.setdefault(row["stage"], epoch - row["epoch"])
        piece = row["stage"] if row["kind"] == "train" else ""  # evaluations compare across stages
        for name, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value):
                points.setdefault(name, {}).setdefault(piece, []).append((epoch, value))
    curves = {name: [*map(np.array, stages.values())] for name, stages in points.items()}
    return curves, [(epoch, f"{stage_name(name)} begins") for name, epoch in starts.items()][1:]


def stage_name(stage: str) -> str:
    return stage.replace("stage", "stage ")


def run_curves(run: RunFolder) -> Section:
    curves, marks = read_curves(run)
    figures = []
    for chart in _CHARTS:
        if lines := {label: curves[key] for key, label in _logged(chart, curves).items()}:
            body = line_chart(lines, "epoch", percent=chart.percent, marks=marks)
            figures.append(Figure(chart.title, chart.caption, body, "small"))
    return Section("Training", figures, "" if figures else "Nothing has been logged yet.")


def compared_curves(runs: Mapping[str, RunFolder]) -> Section:
    """A chart for each loss and accuracy, in which every run keeps its colour."""
    curves = {name: read_curves(run)[0] for name, run in runs.items()}
    figures = []
    for chart in _CHARTS[:3]:
        for key, label in chart.lines.items():
            lines = {name: logged.get(key, []) for name, logged in curves.items()}
            if any(lines.values()):
                caption = (
                    f"A line for each run; {'higher' if chart.percent else 'lower'} is better."
                )
                if key == "loss":
                    caption = (
                        "A line for each run; totals compare only if their terms are the same."
                    )
                body = line_chart(lines, "epoch", percent=chart.percent)
                figures.append(Figure(f"{chart.title}: {label}", caption, body, "small"))
    return Section("Training", figures)


def _logged(chart: _Chart, curves: Curves) -> dict[str, str]:
    lines: dict[str, str] = {}
    for key, label in chart.lines.items():
        if key.endswith("/"):
            lines |= {name: name.removeprefix(key) for name in curves if name.startswith(key)}
        elif key in curves:
            lines[key] = label
    return lines
