"""Copies the figures of the full-size runs into `benchmarks/published/`, with their settings.

python -m benchmarks.record --promptcal cpu-table --gcr gcr-table

Each folder is the `--out` of a `graphprompt table` command, which may still be running.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from graphprompt.runtime.tables import csv_bytes
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder

FOLDER = Path(__file__).parent / "published"
PUBLISHED_EPOCHS = 200
_FIGURES = ("all", "known", "new")

Runs = Mapping[str, RunFolder]


def record_promptcal(table: Path, out: Path, seed: int = 0) -> None:
    """Records the accuracies of each finished arm."""
    runs = _runs(table / "cifar100", seed)
    results = {arm: found for arm, run in runs.items() if (found := run.results())}
    rows = [[arm, *(_percent(own[key]) for key in _FIGURES)] for arm, own in results.items()]
    _write(out / "promptcal_cifar100", ["arm", *_FIGURES], rows, runs)


def record_gcr(table: Path, out: Path, seed: int = 0) -> None:
    """Records the test accuracy of each arm after each epoch so far.

    A schedule other than the published one has its own record, which is named after its length.
    """
    runs = _runs(table / "mobilenet", seed)
    lengths = {_settings(run)["config"]["train"]["epochs"] for run in runs.values()}
    suffix = "".join(f"_{epochs}_epochs" for epochs in sorted(lengths - {PUBLISHED_EPOCHS}))
    rows = [
        [arm, round(row["epoch"]), _percent(row["accuracy"])]
        for arm, run in runs.items()
        for row in read_metrics(run)
        if row["kind"] == "evaluation"
    ]
    _write(out / f"gcr_cifar100_mobilenet{suffix}", ["arm", "epoch", "accuracy"], rows, runs)


def _runs(row: Path, seed: int) -> Runs:
    return {folder.parent.name: RunFolder(folder) for folder in sorted(row.glob(f"*/seed={seed}"))}


def _percent(fraction: float) -> float:
    return round(100 * fraction, 2)


def _write(stem: Path, header: Sequence[str], rows: Sequence[Sequence[Any]], runs: Runs) -> None:
    """Writes the rows as CSV, and the versions and config of each arm in them as YAML."""
    if not rows:
        raise SystemExit(f"No run has a figure for {stem.name}. Check the folder and --seed.")
    arms = {arm for arm, *_ in rows}
    settings = {arm: _settings(run) for arm, run in runs.items() if arm in arms}
    stem.parent.mkdir(exist_ok=True)
    stem.with_suffix(".csv").write_bytes(csv_bytes(header, rows))
    stem.with_suffix(".yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


def _settings(run: RunFolder) -> dict[str, Any]:
    """A run's versions and config. Folders of the machine it ran on are left out."""
    config = yaml.safe_load(run.config_file().read_text())
    config["data"]["path"] = config["store"]["path"] = None
    if earlier := config.get("promptcal", {}).get("stage1_from"):
        config["promptcal"]["stage1_from"] = Path(earlier).parent.name  # the arm, as in the table
    return {"versions": run.manifest()["versions"], "config": config}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--promptcal", type=Path, help="the folder of promptcal/cifar100_cpu")
    parser.add_argument("--gcr", type=Path, help="the folder of gcr/cifar100")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the runs to record")
    arguments = parser.parse_args()
    if not (arguments.promptcal or arguments.gcr):
        parser.error("give --promptcal or --gcr")
    if arguments.promptcal:
        record_promptcal(arguments.promptcal, FOLDER, arguments.seed)
    if arguments.gcr:
        record_gcr(arguments.gcr, FOLDER, arguments.seed)


if __name__ == "__main__":
    main()
