"""Prints a table of class-count estimates on blobs and on saved features.

python -m benchmarks.class_count [FEATURES.npz ...]

Each file holds `features` [n, d] and `truth` [n]. The seed decides the blobs, which half of the
classes is known, which half of their points is labelled, and the estimator's key.
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from promptcal_jax import estimate_num_classes

COLUMNS = [("accuracy", True), ("silhouette", True), ("silhouette", False)]


def blobs(seed: int, classes: int, size: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws overlapping Gaussian classes of unit vectors, whose sizes differ up to threefold."""
    random = np.random.default_rng([seed, classes])
    weights = random.uniform(0.5, 1.5, classes)
    truth = random.choice(classes, size, p=weights / weights.sum())
    points = random.normal(size=(classes, width))[truth] + random.normal(0, 1.5, (size, width))
    return points / np.linalg.norm(points, axis=1, keepdims=True), truth


def half_labelled(seed: int, truth: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(seed)
    classes = np.unique(truth)
    known = np.isin(truth, random.permutation(classes)[: len(classes) // 2])
    return np.where(known & (random.random(len(truth)) < 0.5), truth, -1)


def print_row(name: str, draws: Iterable[tuple[int, np.ndarray, np.ndarray]]) -> None:
    found: list[list[int]] = [[] for _ in COLUMNS]
    longest = 0.0
    for seed, points, truth in draws:
        for counts, (method, labelled) in zip(found, COLUMNS, strict=True):
            labels = half_labelled(seed, truth) if labelled else np.full(len(truth), -1)
            start = time.process_time()
            counts.append(estimate_num_classes(jax.random.key(seed), points, labels, method=method))
            longest = max(longest, time.process_time() - start)
    classes = len(np.unique(truth))
    cells = [
        f"{', '.join(map(str, counts))} ({np.abs(np.divide(counts, classes) - 1).mean():.0%})"
        for counts in found
    ]
    print("", name, len(truth), classes, *cells, f"{longest:.0f}", "", sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1001, 1002, 1003])
    parser.add_argument(
        "--blobs",
        nargs="*",
        type=int,
        default=[6, 12, 25, 50, 100],
        help="the class count of each set",
    )
    parser.add_argument("--points", type=int, default=5000, help="the size of each set of blobs")
    parser.add_argument("--width", type=int, default=64, help="the dimension of the blobs")
    args = parser.parse_args()
    saved = {path.stem: dict(np.load(path)) for path in args.features}

    print(" | Data | Points | Classes | accuracy | silhouette | no labels | Most CPU seconds |")
    print(" |---" * 7 + " |")
    for classes in args.blobs:
        print_row("blobs", ((s, *blobs(s, classes, args.points, args.width)) for s in args.seeds))
    for name, arrays in saved.items():
        print_row(name, ((s, arrays["features"], arrays["truth"]) for s in args.seeds))


if __name__ == "__main__":
    main()
