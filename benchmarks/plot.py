"""Draws the README's plot from `benchmarks/published/`. It needs matplotlib.

python -m benchmarks.plot
"""

import csv

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.record import FOLDER, PUBLISHED_EPOCHS
from graphprompt.config.tables import load_table
from graphprompt.report.colours import GREY, colour

_ARMS = {
    "kmeans": "k-means, frozen",
    "gcd": "Stage 1 (GCD)",
    "no_prompts": "Stages 1 and 2, without prompts",
    "graph": "Our clusterer, frozen",
    "best": "Our clusterer after stage 1,\nbeside all of PromptCAL",
}
_GCR_ARMS = {"baseline": "Without GCR", "authors": "With GCR"}
_SCHEDULES = {
    "gcr_cifar100_mobilenet_50_epochs.csv": "50 epochs",
    "gcr_cifar100_mobilenet.csv": f"{PUBLISHED_EPOCHS} epochs, unfinished",
}


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((FOLDER / name).read_text().splitlines()))


def draw_gcr(axes: Axes) -> None:
    """Draws each arm's accuracy by epoch in both schedules, and a line at its published figure."""
    published = load_table("gcr/cifar100").rows["mobilenet"].published
    for index, (arm, label) in enumerate(_GCR_ARMS.items()):
        shade = colour(1 - index)
        for name, schedule in _SCHEDULES.items():
            rows = [row for row in _rows(name) if row["arm"] == arm]
            curve = {int(row["epoch"]): float(row["accuracy"]) for row in rows}
            (line,) = axes.plot(list(curve), list(curve.values()), color=shade, linewidth=1)
            if arm == "authors":
                axes.text(max(curve), 71, schedule, horizontalalignment="center")
        line.set_label(label)
        figure = published[arm][0]
        axes.axhline(figure, color=shade, linestyle="--", linewidth=1, label=f"Published: {figure}")
    axes.set(title="MobileNet on CIFAR-100", xlabel="Epoch", ylabel="Test accuracy, %")
    axes.set(xlim=(0, PUBLISHED_EPOCHS), ylim=(0, 78))
    axes.legend(frameon=False, loc="lower right")


def draw_promptcal(axes: Axes) -> None:
    """Draws a pair of bars for each recorded arm."""
    published = load_table("promptcal/cifar100_cpu").rows["cifar100"].published
    ours = {row["arm"]: float(row["all"]) for row in _rows("promptcal_cifar100.csv")}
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
    figure = Figure(figsize=(10.5, 3.6), layout="constrained")
    for draw, axes in zip((draw_gcr, draw_promptcal), figure.subplots(1, 2), strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)
    figure.savefig(FOLDER.parents[1] / "docs/images/published.png", dpi=120)


if __name__ == "__main__":
    main()
