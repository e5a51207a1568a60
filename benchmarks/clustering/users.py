"""Simulated users, who know the true classes, edit assignments.csv and run `discover` again."""

import contextlib
import csv
import io
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.clustering.protocol import Images, Metrics, draw_labels, score
from graphprompt import Discovery, discover

Edit = dict[int, str]  # the new label of each edited row

_TYPED_ROWS = 3  # how many rows get a label when the user names or merges a cluster
_CORRECTIONS = 20  # the most wrong labels that one edit corrects
_TRIED_CLUSTERS = 2  # how many clusters are named, and how many merged, for each seed
_SIMILAR_IMAGES = 5  # how many nearest neighbours of a corrected image should follow it


def questions(images: Images, seeds: list[int], given: bool = False) -> Iterator[Metrics]:
    """Starts without labels, and answers three rounds of as many questions as there are classes.

    The metrics are the percentages of all images that carry their right name.
    """
    names = _names(images)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            found, metrics = run_discover(images, folder, seed, given), {}
            for turn in (1, 2, 3):
                edit_sheet(folder, {row: names[row] for row in found.questions(images.classes)})
                found = run_discover(images, folder, seed, given)
                metrics[f"round {turn}"] = 100 * np.mean(names == found.labels)
        asked = np.random.default_rng(seed).permutation(len(names))[: 3 * images.classes]
        nearest = asked[(images.points @ images.points[asked].T).argmax(1)]
        yield metrics | {"random, nearest": 100 * np.mean(names == names[nearest])}


def edits(images: Images, seeds: list[int], given: bool = False) -> Iterator[Metrics]:
    """Makes one correct edit at a time to a first result, and scores the images left untouched.

    `gain` is the change in All accuracy. `spread` is the percentage of similar images that took
    the new label.
    """
    names = _names(images)
    for seed in seeds:
        labels = np.where(draw_labels(images.truth, seed, 5) >= 0, names, "").tolist()
        with tempfile.TemporaryDirectory() as scratch:
            first, folder = f"{scratch}/first", f"{scratch}/edited"
            before = run_discover(images, first, seed, given, labels)
            old = np.array(before.labels)
            for kind, edit, similar in _correct_edits(before, names, np.random.default_rng(seed)):
                shutil.rmtree(folder, ignore_errors=True)
                edit_sheet(shutil.copytree(first, folder), edit)
                after = run_discover(images, folder, seed, given, labels)
                new, scored = np.array(after.labels), ~after.given
                gain = score(images.truth, new, scored) - score(images.truth, old, scored)
                yield {
                    f"{kind}: gain": gain,
                    f"{kind}: loses a point": 100 * (gain < -1),
                    f"{kind}: spread": 100 * np.mean((new == names)[similar & scored]),
                }


def _correct_edits(
    found: Discovery, names: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[str, Edit, np.ndarray]]:
    """Yields each edit's kind, its labels, and the images to which it should spread."""
    labels = np.array(found.labels)
    known, left = {*labels[found.given]}, dict.fromkeys(("name", "merge"), _TRIED_CLUSTERS)
    meanings = {label: _commonest(names[labels == label]) for label in found.class_names}
    for cluster in random.permutation(sorted(meanings.keys() - known)):
        name = meanings[cluster]
        similar, kind = (labels == cluster) & (names == name), "merge" if name in known else "name"
        if left[kind] and similar.sum() > max((labels == cluster).sum() / 2, 2 * _TYPED_ROWS):
            left[kind] -= 1
            typed = random.permutation(np.flatnonzero(similar))[:_TYPED_ROWS]
            yield kind, dict.fromkeys(typed.tolist(), name), similar
    wrong = np.isin(names, [*known]) & (labels != names)
    rows = random.permutation(np.flatnonzero(wrong))[: min(_CORRECTIONS, wrong.sum() // 4)]
    near = [other for row in rows for other in found.neighbours(row, _SIMILAR_IMAGES)]
    similar = wrong & np.isin(np.arange(len(names)), np.setdiff1d(near, rows))
    if similar.any():
        yield "correct", {row: names[row] for row in rows}, similar


def _commonest(values: np.ndarray) -> str:
    kinds, counts = np.unique(values, return_counts=True)
    return kinds[counts.argmax()]


def _names(images: Images) -> np.ndarray:
    return np.array([f"class {number}" for number in images.truth])


def run_discover(
    images: Images, out: str, seed: int, given: bool, labels: list | None = None
) -> Discovery:
    """Runs `discover` quietly, and without the report, which would take most of the time."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        mock.patch("graphprompt.discovery.cluster_step.write_report"),
    ):
        count = images.classes if given else None
        return discover(
            images.points, labels=labels, classes=count, out=out, overrides=[f"seed={seed}"]
        )


def edit_sheet(folder: str, edit: Edit) -> None:
    """Types the labels into the sheet, and confirms them."""
    sheet = Path(folder, "assignments.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    for row, label in edit.items():
        rows[row] |= {"label": label, "given": "yes"}
    with sheet.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
