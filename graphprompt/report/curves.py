"""The curves in metrics.jsonl, for one run or for several."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphprompt.config import BaseConfig
from graphprompt.report.charts import line_chart
from graphprompt.report.page import Figure, Section
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder

Curves = dict[str, list[np.ndarray]]


class Chart(NamedTuple):
    """Logged scalars to draw together.

    `lines` maps each logged name to its label in the legend. A name that ends in "/" stands for all
    scalars with that prefix. A `compared` chart also appears in a report on several runs.
    """

    title: str
    caption: str
    lines: dict[str, str]
    percent: bool = False
    compared: bool = False


def loss_chart(**terms: str) -> Chart:
    """The chart of the total loss, and of these logged terms under their labels."""
    caption = "Lower is better. Terms are shown unweighted, and each stage has its own total."
    return Chart("Loss", caption, {"loss": "total", **terms}, compared=True)


_NOT_DRAWN = ("step", "epoch", "data_wait", "flops_per_second")
_LOOP_CHARTS = (
    Chart("Learning rate", "The schedule, as it was applied.", {"learning_rate": "rate"}),
    Chart(
        "Gradient norm",
        "Lasting spikes suggest a lower learning rate, or clipping.",
        {"gradient_norm": "norm"},
    ),
    Chart(
        "Speed",
        "On all devices together; a stage's first point includes compiling.",
        {"images_per_second": "images per second"},
    ),
    Chart(
        "Utilisation",
        "The fraction of the chips' bfloat16 peak that the step's matrix products use.",
        {"utilisation": "utilisation"},
        percent=True,
    ),
)


class Logged(NamedTuple):
    """A run's metrics.

    `curves` holds each scalar's (epoch, value) points, in pieces. `marks` says where later stages
    begin, and `charts` how to draw the curves.
    """

    curves: Curves
    marks: list[tuple[float, str]]
    charts: list[Chart]


def read_curves(run: RunFolder, config: BaseConfig, charts: Sequence[Chart]) -> Logged:
    """Reads a run's metrics. A training scalar that none of `charts` shows gets its own chart."""
    per_epoch = stored_summary(run).steps_per_epoch(config)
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
    marks = [(epoch, f"{stage_name(name)} begins") for name, epoch in starts.items()][1:]
    shown = {key for chart in (*charts, *_LOOP_CHARTS) for key in _logged(chart, curves)}
    others = [
        Chart(name.replace("_", " ").capitalize(), "As the method logged it.", {name: name})
        for name, pieces in points.items()
        if any(pieces) and name not in (*shown, *_NOT_DRAWN)
    ]
    return Logged(curves, marks, [*charts, *others, *_LOOP_CHARTS])


def stage_name(stage: str) -> str:
    return stage.replace("stage", "stage ")


def run_curves(logged: Logged) -> Section:
    """Draws each chart for which the run logged a value."""
    curves, marks, charts = logged
    figures = []
    for chart in charts:
        if lines := {label: curves[key] for key, label in _logged(chart, curves).items()}:
            body = line_chart(lines, "epoch", percent=chart.percent, marks=marks)
            figures.append(Figure(chart.title, chart.caption, body, "small"))
    return Section("Training", figures, "" if figures else "Nothing has been logged yet.")


def compared_curves(runs: Mapping[str, Logged]) -> Section:
    """A chart for each loss and accuracy, in which every run keeps its colour."""
    compared = {
        key: (chart, label)
        for logged in runs.values()
        for chart in logged.charts
        for key, label in chart.lines.items()
        if chart.compared
    }
    figures = []
    for key, (chart, label) in compared.items():
        lines = {name: logged.curves.get(key, []) for name, logged in runs.items()}
        if any(lines.values()):
            caption = f"A line for each run; {'higher' if chart.percent else 'lower'} is better."
            if key == "loss":
                caption = "A line for each run; totals are comparable only if their terms match."
            body = line_chart(lines, "epoch", percent=chart.percent)
            figures.append(Figure(f"{chart.title}: {label}", caption, body, "small"))
    return Section("Training", figures)


def _logged(chart: Chart, curves: Curves) -> dict[str, str]:
    lines: dict[str, str] = {}
    for key, label in chart.lines.items():
        if key.endswith("/"):
            lines |= {name: name.removeprefix(key) for name in curves if name.startswith(key)}
        elif key in curves:
            lines[key] = label
    return lines
