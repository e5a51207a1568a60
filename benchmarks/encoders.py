"""Compares encoders by how well `discover` sorts folders of classes, and by their CPU time."""

import argparse
import contextlib
import io
import re
import time
import warnings
from pathlib import Path

import numpy as np

import graphprompt
from graphprompt import data
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods.discovering.embedder import Embedder
from graphprompt.methods.pretrained import identity, load_named, pretrained_pipeline
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.training.task import DataSummary
from promptcal_jax import cluster_accuracy

_FROZEN = ("promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0")
_FEW_LABELS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds CLASS/*.jpg")
    parser.add_argument(
        "--setting", action="append", required=True, help="such as 'model.name=NAME data.fit=pad'"
    )
    parser.add_argument("--images", type=int, default=500, help="how many to draw from a folder")
    parser.add_argument("--draws", type=int, default=2, help="of the known classes and labels")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the embeddings")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    names = " | ".join(folder.name for folder in arguments.folders)
    print(f"| Setting | {names} | Mean | CPU ms an image |")
    for setting in arguments.setting:
        scores, seconds = [], []
        for folder in arguments.folders:
            name = re.sub(r"\W", "_", f"{folder.name} {arguments.images} {setting}")
            if not (file := arguments.cache / f"{name}.npz").exists():
                np.savez(file, **embed(folder, arguments.images, setting))  # type: ignore[arg-type]
            stored = np.load(file)
            seconds.append(stored["seconds"])
            scores.append(score(stored["points"], stored["truth"], arguments.draws))
        cells = " | ".join(f"{100 * x:.1f}" for x in (*scores, float(np.mean(scores))))
        print(f"| {setting} | {cells} | {1000 * np.mean(seconds):.0f} |", flush=True)


def embed(folder: Path, count: int, setting: str) -> dict[str, np.ndarray]:
    """Embeds a sample as `discover` does. The time includes decoding, and not compiling."""
    files = sorted(folder.glob("*/*.jpg"))
    files = [files[i] for i in np.sort(np.random.default_rng(0).permutation(len(files))[:count])]
    examples, _ = data.image_files(files)
    config = discovery_config([*_FROZEN, *setting.split()])
    pixels, _ = pretrained_pipeline(data.Dataset("folder", (), examples), config)
    encoder = load_named(config)
    embedder = Embedder.quickest(
        PromptCAL(config, DataSummary((), 0, 0, pixels, "", **identity(encoder)))
    )
    placed = embedder.place({"params": {"backbone": encoder.variables()["params"]}})
    embedder(placed, np.zeros((embedder.batch_size, *[pixels.image_size] * 2, 3), np.uint8))
    began = time.process_time()
    batches = data.eval_batches(examples, pixels, embedder.batch_size)
    points = np.concatenate([embedder(placed, batch["images"]) for batch in batches])
    return {
        "seconds": np.array((time.process_time() - began) / len(points)),
        "points": points[: len(examples)],
        "truth": np.unique([Path(x).parent.name for x in examples.names], return_inverse=True)[1],
    }


def score(points: np.ndarray, truth: np.ndarray, draws: int) -> float:
    """The mean accuracy on the unlabelled images, with the number of classes given and without.

    Half of the classes are known. Half of their images have a label, or else three of each.
    """
    classes, scores = int(truth.max()) + 1, []
    for seed in range(draws):
        random, labels = np.random.default_rng(seed), np.full(len(truth), None)
        for known in random.permutation(classes)[: classes // 2]:
            rows = random.permutation(np.flatnonzero(truth == known))
            labels[rows[: len(rows) // 2][: _FEW_LABELS if seed % 2 else None]] = f"class {known}"
        hidden = np.array([label is None for label in labels])
        for count in (classes, None):
            with (
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                found = graphprompt.discover(points, labels=list(labels), classes=count).labels
            clusters = np.unique(found, return_inverse=True)[1]
            scores.append(cluster_accuracy(truth[hidden], clusters[hidden], hidden[hidden]).all)
    return float(np.mean(scores))


if __name__ == "__main__":
    main()
