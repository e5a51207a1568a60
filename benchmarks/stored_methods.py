"""Compares ways of training from stored tokens, on the same labels and for the same steps."""

import argparse
import contextlib
import csv
import json
import warnings
from pathlib import Path

import numpy as np

import graphprompt
from benchmarks.discover_training import draw_labels
from graphprompt.methods import load_config
from graphprompt.methods.base.discovering.task import DiscoveryTask
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train_task
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import variables_of
from promptcal_jax import cluster_accuracy

_STEPS, _BATCH_SIZE = 300, 64
_STAGE1 = "promptcal promptcal.stage1_epochs={epochs} promptcal.stage2_epochs=0"
_STAGE2 = "promptcal promptcal.stage2_epochs={epochs}"
_NO_REWIND = f"{_STAGE2} promptcal.rewind=0"
ARMS = {
    "default": _STAGE2,
    "stage2": _NO_REWIND,
    "stage1": f"{_STAGE1} promptcal.rewind=0",
    "beta0": f"{_NO_REWIND} promptcal.affinity_weight=0",
    "prompts": f"{_NO_REWIND} promptcal.prompts=5 optimizer.prompt_learning_rate=2e-3",
    "gcr": f"{_NO_REWIND} promptcal.gcr_weight=3 promptcal.gcr_placement=[block_11]",
    "blocks2": f"{_STAGE2} promptcal.trainable_blocks=2",
    "simgcd": "simgcd train.epochs={epochs}",
    "selex": "selex train.epochs={epochs}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds a folder for each class")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument(
        "--draws", nargs="+", type=int, default=[0, 1, 2], help="seeds for drawing the labels"
    )
    parser.add_argument("--setting", default="", help="overrides, such as 'data.image_size=112'")
    parser.add_argument("--work", type=Path, required=True, help="a folder for tokens and results")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for folder in arguments.folders:
        for draw in arguments.draws:
            for arm in arguments.arms:
                name = f"{folder.name} {draw} {arm} {arguments.setting}".strip()
                out = arguments.work / name.replace("/", "_")
                out.mkdir(parents=True, exist_ok=True)
                if not (result := out / "figures.json").exists():
                    with open(out / "log.txt", "a") as log, contextlib.redirect_stdout(log):
                        figures = measure(folder, draw, f"{ARMS[arm]} {arguments.setting}", out)
                    result.write_text(json.dumps(figures))
                print(name, result.read_text(), flush=True)


def measure(folder: Path, draw: int, arm: str, out: Path) -> list[float]:
    """Returns the graph clusterer's All accuracy, with the class count given and estimated.

    Training always sees the true count.
    """
    files = sorted(folder.glob("*/*"))
    labels, count = draw_labels(files, draw, None), len({file.parent for file in files})
    with open(file := out / "labels.csv", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("path", "label"), *labels.items()])
    method, *settings = arm.format(epochs=round(_STEPS / (len(files) // _BATCH_SIZE))).split()
    settings += ["data.source=folder", f"data.path={folder}", f"data.labels={file}", f"seed={draw}"]
    settings += [f"store.path={out.parent / 'tokens'}", f"{method}.num_classes={count}"]
    task = create_task(load_config(f"{method}/stored", [*settings, "train.report=false"]))
    assert isinstance(task, DiscoveryTask)
    train_task(task, run := RunFolder(out / "run"))
    points = task.embeddings(variables_of(load_checkpoint(run).weights())).values

    names = task.split.train.names
    truth = np.unique([Path(name).parent.name for name in names], return_inverse=True)[1]
    given, free, scores = [labels.get(name) for name in names], task.split.train.labels < 0, []
    for classes in (count, None):
        found = graphprompt.discover(
            points, labels=given, classes=classes, overrides=[f"seed={draw}"]
        )
        clusters = np.unique(found.labels, return_inverse=True)[1]
        accuracy = cluster_accuracy(truth[free], clusters[free], free[free]).all
        scores.append(round(100 * float(accuracy), 1))
    return scores


if __name__ == "__main__":
    main()
