"""What results.json says about a finished run."""

from typing import Any

import jax

from graphprompt.runtime.versions import versions
from graphprompt.training.checkpoints import Progress
from graphprompt.training.run_folder import FORMAT_VERSION
from graphprompt.training.task import Task

PERCENTAGES = {
    "accuracy": "accuracy",
    "all": "All",
    "known": "Known",
    "new": "New",
    "known_star": "Known*",
    "new_star": "New*",
    "labelled_accuracy": "labelled accuracy",
    "validation_accuracy": "validation accuracy",
}
SOURCES = ("split", "matching", "class_count", "checkpoint")


def headline(metrics: dict[str, Any]) -> str:
    """The main metrics of an evaluation, on one line."""
    shown = {key: value for key, value in metrics.items() if value is not None}
    parts = [f"{name} {shown[key]:.1%}" for key, name in PERCENTAGES.items() if key in shown]
    losses = [key for key in shown if key.endswith("_loss") and key != "final_loss"]
    parts += [f"{key.replace('_', ' ')} {shown[key]:.4f}" for key in losses]
    if "num_classes" in shown:
        parts.append(f"{shown['num_classes']} clusters")
    if "unreadable" in shown:
        parts.append(f"{shown['unreadable']:,} unreadable image(s) left out")
    return ", ".join(parts)


def summarise(results: dict[str, Any]) -> str:
    """A run's main metrics, followed by lines that say how they were measured."""
    facts = (*SOURCES, "unreadable_in_training")
    lines = [f"  {key.replace('_', ' ')}: {results[key]}" for key in facts if key in results]
    return "\n".join([headline(results), *lines])


def describe_speed(row: dict[str, Any]) -> str:
    """The throughput in a logged row, on one line."""
    utilisation = f" ({row['utilisation']:.0%} of the peak)" if "utilisation" in row else ""
    return (
        f"{row['images_per_second']:,.0f} images and {row['flops_per_second'] / 1e9:,.1f} GFLOP "
        f"a second{utilisation}, {row['data_wait']:.0%} of the time waiting for data"
    )


def name_checkpoint(progress: Progress) -> str:
    """Describes which checkpoint `Checkpoint.weights` returns."""
    if not progress.evaluations:
        return f"step {progress.step}"
    stage, record = list(progress.evaluations.items())[-1]
    rule = "last" if record["selected"]["score"] is None else "best on validation"
    return f"{rule} ({stage}, epoch {record['selected']['epoch']})"


def count_skipped(progress: Progress) -> dict[str, int]:
    """A metric that counts the images which training could not read, if there were any."""
    return {"unreadable_in_training": len(progress.skipped)} if progress.skipped else {}


def collect_results(task: Task, progress: Progress) -> dict[str, Any]:
    stages = {
        stage: {which: {"epoch": e["epoch"], **e["figures"]} for which, e in record.items()}
        for stage, record in progress.evaluations.items()
    }
    final = list(progress.evaluations.values())[-1]
    return {
        "format_version": FORMAT_VERSION,
        "method": task.config.method,
        **final["selected"]["figures"],
        "final_loss": progress.final_loss,
        **count_skipped(progress),
        **task.describe(),
        "checkpoint": name_checkpoint(progress),
        "last": final["last"]["figures"],
        "frozen": progress.baseline,
        "stages": stages,
        "steps": progress.step,
        "versions": versions(),
        "devices": {
            "platform": jax.default_backend(),
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "hosts": jax.process_count(),
        },
    }
