"""Runs one study on saved embeddings, and prints its metrics for each file."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.clustering import ablation, accuracy, situations, users
from benchmarks.clustering.protocol import Images, Metrics, mean
from promptcal_jax.clusterers.neighbours import unit

STUDIES: dict[str, Callable[[Images, list[int]], Iterator[Metrics]]] = {
    "graph": accuracy.graph,
    "situations": situations.situations,
    "suspects": situations.suspects,
    "kmeans": accuracy.kmeans,
    "umap": accuracy.umap,
    "awkward": accuracy.awkward,
    "new": accuracy.new,
    "questions": users.questions,
    "questions-given": functools.partial(users.questions, given=True),
    "edits": users.edits,
    "edits-given": functools.partial(users.edits, given=True),
}


def load(file: Path) -> Images:
    stored = np.load(file)
    truth = np.unique(stored["truth"], return_inverse=True)[1]
    return Images(unit(stored["features"].astype(np.float32)), truth)


def print_row(name: str, rows: list[Metrics]) -> None:
    cells = [f"{metric} {value:.1f}" for metric, value in mean(rows).items()]
    print(name, *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "study",
        choices=[*STUDIES, "ablation"],
        help="the -given studies tell `discover` the class count",
    )
    parser.add_argument(
        "files", nargs="+", type=Path, help=".npz with `features` [n, d] and `truth` [n]"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    if args.study == "ablation":
        ablation.print_table([load(file) for file in args.files], args.seeds)
        return
    means = []
    for file in args.files:
        print_row(file.stem, rows := list(STUDIES[args.study](load(file), args.seeds)))
        means.append(mean(rows))
    print_row("mean", means)


if __name__ == "__main__":
    main()
