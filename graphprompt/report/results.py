"""Tables of results, for one run or for several."""

from collections.abc import Mapping
from typing import Any

from graphprompt.report.curves import stage_name
from graphprompt.report.page import Figure, Section, table
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import Metrics

_FIGURES = {
    "accuracy": ("Accuracy", ".1%"),
    "all": ("All", ".1%"),
    "known": ("Known", ".1%"),
    "new": ("New", ".1%"),
    "known_star": ("Known*", ".1%"),
    "new_star": ("New*", ".1%"),
    "labelled_accuracy": ("Labelled accuracy", ".1%"),
    "validation_accuracy": ("Validation accuracy", ".1%"),
    "num_classes": ("Clusters", ",d"),
    "unreadable": ("Unreadable images left out", ",d"),
}
_SOURCES = {
    "split": "Measured on",
    "checkpoint": "Checkpoint",
    "matching": "Matching",
    "class_count": "Class count",
    "steps": "Steps",
    "unreadable_in_training": "Unreadable in training",
}


def latest_results(run: RunFolder) -> Metrics:
    """results.json, or for an unfinished run its last evaluation."""
    if results := run.results():
        return results
    rows = read_metrics(run)
    latest = next((row for row in reversed(rows) if row["kind"] == "evaluation"), None)
    evaluated = f"evaluated at step {latest['step']:,}" if latest else "not evaluated yet"
    steps = rows[-1]["step"] if rows else 0
    return {**(latest or {}), "checkpoint": f"unfinished; {evaluated}", "steps": steps}


def headline_cards(results: Metrics) -> list[tuple[str, str]]:
    return list(_figures(results).items())


def run_results(results: Metrics) -> Section:
    facts = _sources(results)
    if versions := results.get("versions"):
        facts["Versions"] = ", ".join(f"{name} {v}" for name, v in versions.items() if v)
    rows = {"frozen backbone": results["frozen"]} if results.get("frozen") else {}
    for stage, record in results.get("stages", {}).items():
        for figures in (record["selected"], record["last"]):
            rows[f"{stage_name(stage)}, epoch {figures['epoch']}"] = figures
    caption = "Where the metrics above come from."
    if len(rows) < 2:
        return Section("Results", [Figure("Provenance", caption, table(facts.items()))])
    columns = {name: _figures(figures) for name, figures in rows.items()}
    stages = Figure(
        "By stage",
        "The selected checkpoint of each stage, and its last checkpoint if they differ.",
        table(_side_by_side(columns), ["", *columns]),
        "half",
    )
    return Section("Results", [stages, Figure("Provenance", caption, table(facts.items()), "half")])


def compared_results(results: Mapping[str, Metrics]) -> Section:
    figures = {name: _figures(own) for name, own in results.items()}
    sources = {name: _sources(own) for name, own in results.items()}
    body = table([*_side_by_side(figures), *_side_by_side(sources)], ["", *results])
    caption = "A column for each run. Metrics are comparable only if measured on the same images."
    return Section("Results", [Figure("Metrics", caption, body)])


def _figures(results: Metrics) -> dict[str, str]:
    losses = [key for key in results if key.endswith("_loss")]
    styles = _FIGURES | {key: (key.replace("_", " ").capitalize(), ".4f") for key in losses}
    return {
        name: format(results[key], style)
        for key, (name, style) in styles.items()
        if results.get(key) is not None
    }


def _sources(results: Metrics) -> dict[str, Any]:
    facts = {name: results[key] for key, name in _SOURCES.items() if key in results}
    if devices := results.get("devices"):
        hosts = f" on {devices['hosts']} hosts" if devices["hosts"] > 1 else ""
        facts["Devices"] = f"{devices['count']} × {devices['kind']}{hosts}"
    return facts


def _side_by_side(columns: Mapping[str, Mapping[str, Any]]) -> list[tuple[Any, ...]]:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    return [(name, *(column.get(name, "–") for column in columns.values())) for name in names]
