"""Seeded inputs that both sides of a case use."""

import numpy as np

CLASSES = 100
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 5e-4
MEAN, STD = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)


def images(count: int, side: int, views: int = 1) -> np.ndarray:
    """uint8 [count, views, side, side, 3]: noise over a colour that differs by image."""
    random = np.random.default_rng(0)
    colours = random.integers(0, 128, (count, 1, 1, 1, 3), np.uint8)
    return colours + random.integers(0, 128, (count, views, side, side, 3), np.uint8)


def labels(count: int, unlabelled: float = 0.0) -> np.ndarray:
    """Random labels of only ten classes, so that even a small batch has same-class pairs."""
    random = np.random.default_rng(1)
    classes = random.integers(0, 10, count, np.int32)
    return np.where(random.random(count) < unlabelled, np.int32(-1), classes)


def embeddings(count: int, width: int) -> np.ndarray:
    """Unit vectors in overlapping clusters. Like real features, they span few directions."""
    random = np.random.default_rng(2)
    points = random.normal(size=(CLASSES, 32))[random.integers(CLASSES, size=count)]
    points = (points + random.normal(size=(count, 32))) @ random.normal(size=(32, width))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
