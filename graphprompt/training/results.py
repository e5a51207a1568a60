"""What results.json says about a finished run."""

from importlib import metadata
from platform import python_version
from typing import Any

import jax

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
_PACKAGES = ("graphprompt-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def headline(figures: dict[str, Any]) -> str:
    """The main figures of an evaluation, on one line."""
    shown = {key: value for key, value in figures.items() if value is not None}
    parts = [f"{name} {shown[key]:.1%}" for key, name in PERCENTAGES.items() if key in shown]
    losses = [key for key in shown if key.endswith("_loss") and key != "final_loss"]
    parts += [f"{key.replace('_', ' ')} {shown[key]:.4f}" for key in losses]
    if "num_classes" in shown:
        parts.append(f"{shown['num_classes']} clusters")
    return ", ".join(parts)


def summarise(results: dict[str, Any]) -> str:
    """The headline of a run, and where it comes from."""
    lines = [f"  {key.replace('_', ' ')}: {results[key]}" for key in SOURCES if key in results]
    return "\n".join([headline(results), *lines])


def name_checkpoint(progress: Progress) -> str:
    """Which weights `Checkpoint.weights` gives."""
    if not progress.evaluations:
        return f"step {progress.step}"
    stage, record = list(progress.evaluations.items())[-1]
    rule = "last" if record["selected"]["score"] is None else "best on validation"
    return f"{rule} ({stage}, epoch {record['selected']['epoch']})"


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
        **task.describe(),
        "checkpoint": name_checkpoint(progress),
        "last": final["last"]["figures"],
        "frozen": progress.baseline,
        "stages": stages,
        "steps": progress.step,
        "versions": {"python": python_version(), **{name: _version(name) for name in _PACKAGES}},
        "devices": {
            "platform": jax.default_backend(),
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "hosts": jax.process_count(),
        },
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # a checkout that was never installed
        return None
