"""Which image is in which class at one moment, and the orders in which the page shows them."""

import collections
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.cluster import hierarchy
from sklearn.metrics import pairwise_distances_argmin

from graphprompt.data.labels.names import folded
from graphprompt.discovery.fitting.clustering import split
from graphprompt.discovery.project.class_names import JUNK, is_novel
from graphprompt.discovery.project.state import State
from graphprompt.review.folder import LastResult

Order = Literal["typical", "doubtful", "alike"]

_TREE_ROWS = 1000  # a tree's time and memory grow with the square of this


class Group(NamedTuple):
    """A class's rows, the nearest to their mean first, and that mean."""

    rows: np.ndarray
    centre: np.ndarray


class Snapshot:
    """The last result with the user's edits applied. It is immutable, so threads may share it.

    Attributes:
        labels: [n] each image's class name.
        confirmed: [n] whether that name is a label, and not a suggestion.
        fields: [n] each image's fields in the store.
        moved_from: [n] the class that regrouping moved each image out of, or None. This refers to
            the last regrouping that moved any image.
        groups: The classes by name, junk included.
    """

    def __init__(self, result: LastResult, state: State, earlier: Self | None = None) -> None:
        """Reuses the groups of an `earlier` snapshot for the classes that have not changed."""
        self.result, self.state, names = result, state, state.names
        self.labels, self.confirmed = labels, _ = state.marks(result.images)
        self.fields = fields = state.images.take(result.images)
        rows = np.flatnonzero(fields["moved"] == state.facts.moved)
        sources, targets = names[fields["moved_from"][rows]], names[fields["suggestion"][rows]]
        stands = (sources != targets) & (targets == labels[rows])
        self.moved_from = np.full(len(labels), None, object)
        self.moved_from[rows[stands]] = sources[stands]
        self.groups: dict[str, Group] = {}
        rows = np.arange(len(labels))
        if earlier and earlier.result is result:
            moved = labels != earlier.labels
            touched = {*labels[moved], *earlier.labels[moved]}
            self.groups = {name: old for name, old in earlier.groups.items() if name not in touched}
            rows = np.sort(np.concatenate([rows[:0], *map(earlier.members, touched)]))
        members = collections.defaultdict(list)
        for row, name in zip(rows.tolist(), labels[rows], strict=True):
            members[name].append(row)
        self.groups |= {name: self._group(np.array(own)) for name, own in members.items()}

    def classes(self, examples: int) -> list[dict[str, Any]]:
        """Describes each class but junk: the novel ones, then the known ones."""
        described = [
            {
                "name": name,
                "novel": is_novel(name),
                "size": len(group.rows),
                "confirmed": int(self.confirmed[group.rows].sum()),
                "typical": typical(group.rows, examples).tolist(),
            }
            for name, group in self.groups.items()
            if name != JUNK
        ]
        return sorted(described, key=_class_order)

    def file(self, row: int) -> tuple[str, int]:
        """Returns an image's path and digest."""
        return self.state.files(self.result.images[[row]])[0]

    def members(self, name: str) -> np.ndarray:
        """A class's rows, the most typical first. Empty if there is no such class."""
        return self.groups[name].rows if name in self.groups else np.zeros(0, int)

    def ordered(self, name: str | None, order: Order) -> np.ndarray:
        """Returns one class's rows in `order`. A `name` of None lists every class except junk."""
        names = [entry["name"] for entry in self.classes(0)] if name is None else [name]
        rows = np.concatenate([np.zeros(0, int), *map(self.members, names)])
        if order == "alike" and name is not None:
            return self._alike_together(rows)
        if order != "doubtful":
            return rows
        rows = rows[::-1]  # among equally confident images, the least typical is the most doubtful
        is_suspect = np.isin(rows, self.suspects())
        return rows[
            np.lexsort((self.fields["confidence"][rows], self.confirmed[rows], ~is_suspect))
        ]

    def suspects(self) -> np.ndarray:
        """The rows whose label looks wrong, and that the user has neither changed nor kept."""
        rows = np.array(self.result.found.suspects(), int)
        fields, labels = self.fields[rows], self.labels[rows]
        stands = self.confirmed[rows] & (labels == self.state.names[fields["clustered"]])
        return rows[stands & ~fields["is_checked"] & (labels != JUNK)]

    def search(self, text: str) -> np.ndarray:
        """The rows whose path or class holds every word of `text`, in any case."""
        rows: Any = range(len(self.labels))
        for word in folded(text).split():
            names = {name for name in self.groups if word in folded(name)}
            paths = self.result.searchable_paths
            rows = [row for row in rows if word in paths[row] or self.labels[row] in names]
        return np.array(rows, int)

    def similar(self, row: int, count: int) -> np.ndarray:
        """Returns the image's own row, then the rows of its `count` nearest neighbours."""
        return np.array([row, *self.result.found.neighbours(row, count)], int)

    def nearest_classes(self, point: np.ndarray) -> list[str]:
        """Returns every class except junk, sorted by the distance of its mean from `point`."""
        names = [name for name in self.groups if name != JUNK]
        return sorted(names, key=lambda name: np.square(self.groups[name].centre - point).sum())

    def halves(self, name: str) -> list[np.ndarray]:
        """Splits a class in two with the discovery's clusterer. Identical images give one part.

        The part with more confirmed images comes first, and in a tie the larger part.
        """
        points = self.result.embeddings[rows := self.members(name)]
        if (points == points[0]).all():
            return [rows]
        sides = np.asarray(split(self.result.clusterer(), points, parts=2))
        parts = (self._group(rows[sides == side]).rows for side in np.unique(sides))
        return sorted(parts, key=lambda part: (-self.confirmed[part].sum(), -len(part)))

    def _alike_together(self, rows: np.ndarray) -> np.ndarray:
        """Orders rows as the leaves of Ward's tree, so that a range selects one kind of image."""
        if len(rows) < 3:
            return rows
        points = self.result.embeddings[rows]
        if len(rows) <= _TREE_ROWS:
            return rows[hierarchy.leaves_list(hierarchy.linkage(points, "ward"))]
        # The tree is of a sample. Every other image goes beside the nearest one in it.
        sample = points[np.linspace(0, len(rows) - 1, _TREE_ROWS).astype(int)]
        sample = sample[hierarchy.leaves_list(hierarchy.linkage(sample, "ward"))]
        return rows[np.argsort(pairwise_distances_argmin(points, sample), kind="stable")]

    def _group(self, rows: np.ndarray) -> Group:
        points = self.result.embeddings[rows]
        centre = points.mean(0)
        distances = np.einsum("nd,nd->n", points, points) - 2 * (points @ centre)
        return Group(rows[np.argsort(distances, kind="stable")], centre)


def typical(rows: np.ndarray, count: int) -> np.ndarray:
    """Picks up to `count` rows from across the more typical half. The very first are too alike."""
    core = rows[: max(count, len(rows) // 2)]
    return core[np.linspace(0, len(core), min(count, len(core)), endpoint=False).astype(int)]


def _class_order(entry: dict[str, Any]) -> tuple[bool, int, str]:
    """Sorts novel classes by number, so that edits do not reorder them, then known ones by name."""
    return not entry["novel"], len(entry["name"]) * entry["novel"], entry["name"].casefold()
