"""Draws the README's plot from `benchmarks/published/`. It needs matplotlib.

python -m benchmarks.plot
"""

import csv

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.record import FOLDER
from graphprompt.config.tables import load_table
from graphprompt.report.colours import GREY, colour

_ARMS = {
    "kmeans": "k-means, frozen",
    "gcd": "Stage 1 (GCD)",
    "no_prompts": "Stages 1 and 2, without prompts",
    "graph": "Our clusterer, frozen",
    "best": "Our clusterer after stage 1,\nbeside all of PromptCAL",
}


def draw_promptcal(axes: Axes) -> None:
    """Draws a pair of bars for each recorded arm."""
    published = load_table("promptcal/cifar100_cpu").rows["cifar100"].published
    rows = csv.DictReader((FOLDER / "promptcal_cifar100.csv").read_text().splitlines())
    ours = {row["arm"]: float(row["all"]) for row in rows}
    theirs = {arm: figures[0] for arm, figures in published.items()}
    arms = [arm for arm in _ARMS if arm in ours]
    for label, figures, shift, shade in (
        ("Published", theirs, -0.2, GREY),
        ("Ours", ours, 0.2, colour(0)),
    ):
        bars = {at + shift: figures[arm] for at, arm in enumerate(arms) if arm in figures}
        drawn = axes.barh(list(bars), list(bars.values()), 0.4, color=shade, label=label)
        axes.bar_label(drawn, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(arms)), [_ARMS[arm] for arm in arms])
    axes.invert_yaxis()
    axes.set(title="PromptCAL on CIFAR-100", xlabel="Accuracy on unlabelled images, %")
    axes.set_xlim(0, 100)
    axes.legend(frameon=False, loc="upper right")


def main() -> None:
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw_promptcal(axes)
    figure.savefig(FOLDER.parents[1] / "docs/images/published.png", dpi=120)


if __name__ == "__main__":
    main()
