"""Measures what `discover`'s training adds, on folders of classes with most labels withheld."""

import argparse
import contextlib
import csv
import json
import shutil
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import graphprompt
from benchmarks.clustering.protocol import score
from graphprompt.discovery.fitting.counting import Classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds a folder for each class")
    parser.add_argument(
        "--draws", nargs="+", type=int, default=[0, 1, 2, 3, 4], help="seeds for drawing the labels"
    )
    parser.add_argument(
        "--most", type=int, help="the most labels for a known class; by default half of its images"
    )
    parser.add_argument("--setting", default="", help="overrides, such as 'data.image_size=112'")
    parser.add_argument("--work", type=Path, required=True, help="a folder for tokens and results")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        for draw in arguments.draws:
            name = f"{folder.name} {draw} {arguments.most or 'half'} {arguments.setting}".strip()
            out = arguments.work / name.replace("/", "_")
            out.mkdir(parents=True, exist_ok=True)
            if not (result := out / "figures.json").exists():
                with open(out / "log.txt", "a") as log, contextlib.redirect_stdout(log):
                    figures = measure(folder, draw, arguments.most, arguments.setting.split(), out)
                result.write_text(json.dumps(figures))
            print(name, result.read_text(), flush=True)


def draw_labels(files: list[Path], draw: int, most: int | None) -> dict[str, str]:
    """Makes half of the classes known, and labels half of their images, up to `most` a class."""
    random = np.random.default_rng(draw)
    labels: dict[str, str] = {}
    classes = sorted({file.parent.name for file in files})
    for known in random.permutation(classes)[: len(classes) // 2]:
        own = random.permutation([file.name for file in files if file.parent.name == known])
        labels |= {f"{known}/{name}": str(known) for name in own[: len(own) // 2][:most]}
    return labels


def measure(
    folder: Path, draw: int, most: int | None, overrides: list[str], out: Path
) -> dict[str, Any]:
    """Returns the All accuracy without training, by default, and with `--trained-classes`.

    Each is measured with the class count given, and then estimated. Training sees only the
    estimate. The seconds are CPU time, and include embedding and storing tokens only in a folder's
    first run.
    """
    labels = draw_labels(sorted(folder.glob("*/*")), draw, most)
    with open(file := out / "labels.csv", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("path", "label"), *labels.items()])
    shared, found = out.parent / "embeddings" / folder.name, out / "found"
    settings = [*overrides, f"seed={draw}", f"store.path={out.parent / 'tokens'}"]

    def run(classes: Classes, out: Path, **options: Any) -> graphprompt.Discovery:
        with mock.patch("graphprompt.discovery.cluster_step.write_report"):
            return graphprompt.discover(
                folder, labels=file, classes=classes, out=out, overrides=settings, **options
            )

    def scored(result: graphprompt.Discovery) -> float:
        return round(score(truth, np.array(result.labels), free), 1)

    warnings.simplefilter("ignore")
    times = [time.process_time()]
    frozen = run("auto", shared, train=False)
    shutil.copytree(shared, found, dirs_exist_ok=True)
    times.append(time.process_time())
    trained = run("auto", found)
    times.append(time.process_time())
    truth = np.unique([Path(path).parent.name for path in frozen.paths], return_inverse=True)[1]
    free, count = ~np.asarray(frozen.given), int(truth.max()) + 1
    results = {"frozen": [run(count, shared, train=False), frozen]}
    results["default"] = [run(count, found), trained]
    counts: list[Classes] = [count, "auto"]
    results["trained classes"] = [run(n, found, trained_classes=True) for n in counts]
    return {name: [scored(each) for each in pair] for name, pair in results.items()} | {
        "kept": [each.kept for each in results["default"]],
        "seconds": np.diff(times).round().tolist(),
    }


if __name__ == "__main__":
    main()
