"""Prints a table of one study, with a row for each file of `features` [n, d] and `truth` [n]."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.clustering import accuracy, situations, users
from benchmarks.clustering.protocol import Figures, Images, mean
from promptcal_jax.clusterers.neighbours import unit

STUDIES: dict[str, Callable[[Images, list[int]], Iterator[Figures]]] = {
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


def print_row(name: str, rows: list[Figures]) -> None:
    cells = [f"{figure} {value:.1f}" for figure, value in mean(rows).items()]
    print(name, *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES, help="-given gives `discover` the class count")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    means = []
    for file in args.files:
        stored = np.load(file)
        truth = np.unique(stored["truth"], return_inverse=True)[1]
        images = Images(unit(stored["features"].astype(np.float32)), truth)
        print_row(file.stem, rows := list(STUDIES[args.study](images, args.seeds)))
        means.append(mean(rows))
    print_row("mean", means)


if __name__ == "__main__":
    main()
