"""Synthetic collections, each of which needs one of the graph clusterer's special cases."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.clustering.protocol import draw_labels
from promptcal_jax.clusterers.neighbours import unit


class Collection(NamedTuple):
    """Embeddings, their true classes and their labels. Rows beyond `truth` are not scored."""

    points: np.ndarray
    truth: np.ndarray
    labels: np.ndarray


def classes(
    sizes: list[int], width: int = 64, noise: float = 0.6, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes of these sizes on the unit sphere, and each point's class."""
    random, truth = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    centres = unit(random.normal(size=(len(sizes), width)))
    points = centres[truth] + random.normal(0, noise / width**0.5, (len(truth), width))
    return unit(points).astype(np.float32), truth


def _blobs(sizes: list[int], noise: float, most_labels: int = 5) -> Callable[[int], Collection]:
    def draw(seed: int) -> Collection:
        points, truth = classes(sizes, noise=noise, seed=seed)
        return Collection(points, truth, draw_labels(truth, seed, most_labels))

    return draw


def _bursts(copied: int, shots: int) -> Callable[[int], Collection]:
    """Adds `shots` near-copies of each of `copied` points."""

    def draw(seed: int) -> Collection:
        points, truth, labels = _blobs([30] * 5, noise=1)(seed)
        random = np.random.default_rng(seed)
        copies = random.permutation(points)[:copied].repeat(shots, axis=0)
        copies += random.normal(0, 0.004, copies.shape)
        return Collection(np.vstack([points, copies]), truth, labels)

    return draw


def _videos(seed: int) -> Collection:
    """Adds ten videos, each of which drifts in small steps from one point to another."""
    points, truth, labels = _blobs([100] * 5, noise=1)(seed)
    ends = np.random.default_rng(seed).permutation(points)[:20].reshape(2, 10, 1, -1)
    time = np.linspace(0, 1, 15)[1:-1, None]
    frames = (ends[0] * time + ends[1] * (1 - time)).reshape(-1, points.shape[1])
    return Collection(np.vstack([points, unit(frames)]), truth, labels)


def _varied_class(seed: int) -> Collection:
    """One class consists of twelve blobs. Another class is known, and two are novel."""
    points, blobs = classes([60] * 15, noise=0.9, seed=seed)
    truth = np.maximum(blobs - 11, 0)
    return Collection(points, truth, np.where((truth < 2) & (np.arange(900) % 8 == 0), truth, -1))


def _band(seed: int) -> Collection:
    """An even band of points in the plane, of which the first class has three quarters."""
    points = np.random.default_rng(seed).random((600, 2)) * [8, 1]
    truth = (points[:, 0] > 6).astype(int)
    return Collection(points, truth, np.where(np.arange(600) < 30, truth, -1))


def _tiny(seed: int) -> Collection:
    """Three tight classes of 16, 16 and 6 points, in three dimensions."""
    truth = np.repeat(range(3), [16, 16, 6])
    points = np.eye(3)[truth] + np.random.default_rng(seed).normal(0, 0.005, (38, 3))
    return Collection(points, truth, np.where((np.arange(38) % 16 < 10) & (truth < 2), truth, -1))


COLLECTIONS: dict[str, Callable[[int], Collection]] = {
    "short bursts": _bursts(50, 3),
    "long bursts": _bursts(50, 30),
    "videos": _videos,
    "tight classes": _blobs([60] * 5, noise=0.001),
    "unequal classes": _blobs([600, 200, 60, 20, 10, 5], noise=0.6),
    "unequal, overlapping": _blobs([400, 200, 60, 30, 30], noise=1.6),
    "many classes": _blobs([10] * 200, noise=0.9, most_labels=2),
    "three points": _blobs([2, 1], noise=0.6, most_labels=0),
    "pairs": _blobs([2] * 3, noise=1, most_labels=1),
    "varied class": _varied_class,
    "band": _band,
    "tiny": _tiny,
}
