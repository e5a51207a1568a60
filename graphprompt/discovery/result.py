"""What `discover` returns."""

import dataclasses
from typing import Literal

import numpy as np

Kept = Literal["frozen", "trained", "embeddings"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """What `discover` found. The first five fields have one entry for each readable image.

    Attributes:
        paths: relative to the folder; row numbers for ready-made embeddings.
        labels: the user's own names, or novel_01 and so on.
        given: whether the label is the user's.
        confidence: from 0 to 1. It ranks images, and is not calibrated.
        embeddings: float32 [n, d], those that were clustered.
        class_names: the known classes, then the novel ones.
        kept: whose embeddings these are.
        held_out_accuracy: of the "frozen" and the "trained" model, if they were compared.
        skipped: (path, reason) for each file that could not be read.
    """

    paths: list[str]
    labels: list[str]
    given: np.ndarray
    confidence: np.ndarray
    embeddings: np.ndarray
    class_names: tuple[str, ...]
    kept: Kept
    held_out_accuracy: dict[str, float]
    skipped: list[tuple[str, str]]

    def __repr__(self) -> str:
        return f"Discovery({len(self.paths)} images, {len(self.class_names)} classes, {self.kept})"
