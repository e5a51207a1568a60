"""Translates between the caller's rows and labels, and the clusterer's points and classes."""

import numpy as np

from promptcal_jax.clusterers.graph.survey import Survey


class Labels:
    """The caller's labels, with near-duplicates merged and the classes numbered without gaps.

    Attributes:
        of_rows: Each row's label as the caller gave it, or -1.
        of_points: Each point's class, from 0 to `known - 1`, or -1. If near-duplicates have
            different labels, their point takes the highest.
        point_of_row: The point that stands for each row.
        known: The number of classes in `of_points`.
        used: The different labels in `of_rows`. This includes any label that no point took.
    """

    def __init__(self, of_rows: np.ndarray, survey: Survey) -> None:
        self.of_rows, self.used = of_rows, np.unique(of_rows[of_rows >= 0])
        self.point_of_row, self._points = survey.distinct[: len(of_rows)], len(survey.islands)
        merged = self.per_point(of_rows)
        self._classes = np.unique(merged[merged >= 0])
        self.of_points = np.where(merged >= 0, np.searchsorted(self._classes, merged), -1)
        self.known = len(self._classes)

    def per_point(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each point, the highest of its rows' `values`."""
        highest = np.full(self._points, -1)
        np.maximum.at(highest, self.point_of_row, values)
        return highest

    def outer_count(self, clusters: int) -> int:
        """Returns the caller's number of clusters, given the clusterer's own number of them."""
        return int(max(len(self.used) + clusters - self.known, self.of_rows.max() + 1))

    def outer_numbers(self, count: int) -> np.ndarray:
        """Returns the caller's number, below `count`, for each of the clusterer's own clusters.

        A known class gets its label back, and the novel clusters take the unused numbers.
        """
        return np.concatenate([self._classes, np.setdiff1d(np.arange(count), self.used)])
