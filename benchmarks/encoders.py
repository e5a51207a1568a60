"""Compares encoders by how well `discover` sorts folders of classes, and by their CPU time."""

import argparse
import contextlib
import functools
import hashlib
import io
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

import graphprompt
from graphprompt import data
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods.base.discovering.embedder import Embedder
from graphprompt.methods.base.pretrained import identity, load_named, pretrained_pipeline
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.allocator import keep_freed_memory
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import cluster_accuracy

_FROZEN = ("promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0")
_FEW_LABELS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds a folder for each class")
    parser.add_argument(
        "--setting", action="append", required=True, help="overrides, such as 'model.name=NAME'"
    )
    parser.add_argument(
        "--join",
        nargs=2,
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="also score these two settings' concatenated embeddings; settings count from 1",
    )
    parser.add_argument("--classes", type=int, default=10, help="classes to draw from a folder")
    parser.add_argument("--images", type=int, default=15, help="most images to draw from a class")
    parser.add_argument("--draws", type=int, default=6, help="how many times to draw the labels")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the embeddings")
    arguments = parser.parse_args()
    keep_freed_memory()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    samples = [draw(folder, arguments.classes, arguments.images) for folder in arguments.folders]
    truths = [np.unique([x.parent for x in files], return_inverse=True)[1] for files in samples]

    def print_row(title: str, points: list[np.ndarray], seconds: float) -> None:
        scores = [score(*pair, arguments.draws) for pair in zip(points, truths, strict=True)]
        nearest = statistics.fmean(map(nearest_accuracy, points, truths))
        cells = " | ".join(f"{100 * x:.1f}" for x in [*scores, statistics.fmean(scores), nearest])
        print(f"| {title} | {cells} | {1000 * seconds:.0f} |", flush=True)

    # Folder by folder, so that a run that is stopped leaves whole columns in the cache.
    columns = [[cached(x, each, arguments.cache) for each in arguments.setting] for x in samples]
    names = " | ".join(folder.name for folder in arguments.folders)
    print(f"| Setting | {names} | Mean | Nearest neighbour | CPU ms an image |")
    rows = []
    for setting, cells in zip(arguments.setting, zip(*columns, strict=True), strict=True):
        rows.append(([points for points, _ in cells], statistics.fmean(x for _, x in cells)))
        print_row(setting, *rows[-1])
    for one, other in arguments.join:
        parts, times = zip(rows[one - 1], rows[other - 1], strict=True)
        joined = [np.hstack(pair) / 2**0.5 for pair in zip(*parts, strict=True)]
        print_row(f"{one} + {other}", joined, sum(times))


def draw(folder: Path, classes: int, images: int) -> list[Path]:
    """A fixed sample of a folder's classes, and of their images."""
    random, files = np.random.default_rng(0), []
    for kind in random.permutation(np.array(sorted(folder.glob("*/"))))[:classes]:
        files += list(random.permutation(np.array(sorted(kind.glob("*.*"))))[:images])
    return files


def cached(files: list[Path], setting: str, folder: Path) -> tuple[np.ndarray, float]:
    name = hashlib.sha256(repr((setting, files)).encode()).hexdigest()[:16]
    if not (file := folder / f"{name}.npz").exists():
        np.savez(file, *embed(files, setting))
    points, seconds = np.load(file).values()
    return points, float(seconds)


@functools.cache
def compiled(setting: str) -> tuple[Embedder, Tree]:
    """A setting's embedder, and its weights."""
    config = discovery_config([*_FROZEN, *setting.split()])
    encoder, pixels = load_named(config), imagined_data(config)[0].preprocessing
    summary = DataSummary((), 0, 0, pixels, "", **identity(encoder))
    embedder = Embedder.quickest(PromptCAL(config, summary))
    placed = embedder.place({"params": {"backbone": encoder.variables()["params"]}})
    embedder(placed, np.zeros(summary.image_shape(embedder.batch_size), np.uint8))
    return embedder, placed


def embed(files: list[Path], setting: str) -> tuple[np.ndarray, float]:
    """Returns the embeddings as `discover` computes them, and the CPU seconds for each image.

    The time includes decoding, but not compiling.
    """
    examples, _ = data.image_files(files)
    config = discovery_config([*_FROZEN, *setting.split()])
    pixels, _ = pretrained_pipeline(data.Dataset("folder", (), examples), config)
    embedder, placed = compiled(setting)
    began = time.process_time()
    batches = data.eval_batches(examples, pixels, embedder.batch_size)
    points = np.concatenate([embedder(placed, batch["images"]) for batch in batches])
    return points[: len(examples)], (time.process_time() - began) / len(points)


def nearest_accuracy(points: np.ndarray, truth: np.ndarray) -> float:
    """How often an image's nearest other image has its class. No clusterer affects this."""
    return float((truth[(points @ points.T - 2 * np.eye(len(points))).argmax(1)] == truth).mean())


def score(points: np.ndarray, truth: np.ndarray, draws: int) -> float:
    """The mean accuracy on the unlabelled images, with the class count given and estimated.

    Half of the classes are known. In alternate draws, half of their images or three of each class
    have a label.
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
