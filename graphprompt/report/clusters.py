"""Figures of a clustering: its galleries, its map, nearest neighbours and the class count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from graphprompt.data import Examples
from graphprompt.report import maps
from graphprompt.report.charts import line_chart
from graphprompt.report.page import Figure, Section, counted, part
from graphprompt.report.pictures import tiles
from graphprompt.report.sampling import describe, draw, in_turns
from graphprompt.report.tsne import tsne
from promptcal_jax.class_count import ClassCountCurve

_MOST_TILES = 2400  # for the whole gallery, but every cluster gets at least two
_MOST_PER_END = 6
_CHAPTER = 50
_QUERIES, _NEIGHBOURS = 13, 5


class ClusteredImages(NamedTuple):
    """The clusters that a report shows.

    `given` marks the images that had a label, and `known` the clusters that contain such images.
    """

    examples: Examples | None
    embeddings: np.ndarray
    assignments: np.ndarray
    names: Sequence[str]
    given: np.ndarray
    confidence: np.ndarray
    known: np.ndarray

    @property
    def noun(self) -> str:
        return "item" if self.examples is None else "image"


def gallery(found: ClusteredImages, intro: str = "") -> Section:
    sizes = np.bincount(found.assignments, minlength=len(found.names))
    per_end = int(np.clip(_MOST_TILES // (2 * np.count_nonzero(sizes)), 1, _MOST_PER_END))
    order = np.lexsort((-found.confidence, found.assignments))
    ends = {}
    for cluster, members in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if len(members):
            labelled, ranked = members[found.given[members]], members[~found.given[members]]
            count = min(per_end, -(-len(ranked) // 2))
            # A labelled image or two show what the rest should look like.
            references = labelled[: per_end // 3 if count else per_end]
            ends[cluster] = np.append(references, ranked[:count]), ranked[count:][-count:]
    pictures = tiles(found.examples, np.concatenate([np.hstack(pair) for pair in ends.values()]))
    given = np.bincount(found.assignments[found.given], minlength=len(sizes))

    def entry(cluster: int) -> tuple[object, ...]:
        remark = counted(sizes[cluster], found.noun)
        remark += f", {given[cluster]:,} labelled beforehand" if given[cluster] else ""
        shown = [
            [pictures[row]._replace(label=_certainty(found, row)) for row in end]
            for end in ends[cluster]
        ]
        return found.names[cluster], remark, *shown

    figures = []
    for title, known in (("New clusters", False), ("Known classes", True)):
        if clusters := [cluster for cluster in ends if found.known[cluster] == known]:
            spans = [clusters[i : i + _CHAPTER] for i in range(0, len(clusters), _CHAPTER)]
            chapters = [(_span(found.names, span), [*map(entry, span)]) for span in spans]
            caption = (
                f"The most confident {found.noun}s are left of the dashed line. The least "
                "confident are on the right, where mistakes are most likely. The percentages are "
                "the images' confidence."
            )
            caption += " Hover for a name." if found.examples else " Rows count from 0."
            body = part("gallery", chapters=chapters, tiles=2 * per_end + known * (per_end // 3))
            figures.append(Figure(title, caption, body))
    return Section("Clusters", figures, intro)


def questions(found: ClusteredImages, rows: Sequence[int]) -> Figure:
    pictures = tiles(found.examples, rows)
    shown = [pictures[row]._replace(label=found.names[found.assignments[row]]) for row in rows]
    lines = [(f"{at + 1} to {at + 10}", shown[at : at + 10]) for at in range(0, len(shown), 10)]
    caption = "Each is similar to many that no label covers yet. Beneath it is its current class."
    title = f"The {found.noun}s most worth labelling next"
    return Figure(title, caption, part("sheet", rows=lines))


def cluster_map(found: ClusteredImages, size: int, whole: bool = True) -> Figure:
    """Draws a t-SNE map of the clusters. `whole` is false if the clustering is itself a sample."""
    noun = found.noun if whole else f"sampled {found.noun}"
    rows = draw(found.assignments, size, maps.MOST_CLASSES)
    labels, examples = found.assignments[rows], found.examples
    titles = [
        f"{examples.names[row] if examples else f'row {row}'}: "
        f"{found.names[found.assignments[row]]} ({_certainty(found, row)})"
        for row in rows
    ]
    layout = tsne(found.embeddings[rows])
    body = maps.scatter(layout, labels, found.names, rings=found.given[rows], titles=titles)
    caption = (
        f"Similar {found.noun}s lie close, though gaps between islands mean little. Colour is the "
        f"cluster{', and rings were labelled beforehand' if found.given.any() else ''}. "
        f"It shows {describe(found.assignments, rows, noun, 'cluster')}."
    )
    return Figure("t-SNE map", caption, body + maps.legend(labels, found.names), "half")


def neighbours(found: ClusteredImages) -> list[Figure]:
    rows = draw(found.assignments, len(found.assignments))
    if len(rows) < 2:
        return []
    rows = rows if found.given.all() else rows[~found.given[rows]]
    rows = rows[np.isin(found.assignments[rows], found.assignments[rows[: 10 * _QUERIES]])]
    queries = rows[np.sort(in_turns(found.assignments[rows])[:_QUERIES])]
    centred = found.embeddings - found.embeddings.mean(0)
    distances = cdist(centred[queries], centred, "sqeuclidean")
    # the query comes first, even among exact duplicates
    distances[np.arange(len(queries)), queries] = -np.inf
    nearest = np.argsort(distances, kind="stable")[:, : 1 + _NEIGHBOURS].T
    pictures, clusters = tiles(found.examples, nearest.ravel()), found.assignments
    sheet = [
        (
            f"neighbour {rank}" if rank else "query",
            [
                pictures[row]._replace(
                    label=found.names[clusters[row]], flagged=clusters[row] != clusters[query]
                )
                for row, query in zip(line, queries, strict=True)
            ],
        )
        for rank, line in enumerate(nearest)
    ]
    caption = (
        f"Under each query are the {found.noun}s nearest to it in the embedding, with their "
        "clusters; a red frame marks one from another cluster."
    )
    return [Figure("Nearest neighbours", caption, part("sheet", rows=sheet))]


def count_curve(curve: ClassCountCurve, used: int, remark: str = "") -> Figure:
    marks = [(curve.count, f"estimate: {curve.count}")]
    if used != curve.count:
        marks.append((used, f"used: {used}"))
    points = np.column_stack([curve.candidates, curve.scores])
    body = line_chart({"score": [points]}, "number of classes", marks=marks, logarithmic=True)
    caption = "How well each count fits. A sharp peak is a reliable estimate; a flat top is not."
    return Figure("Number of classes", f"{caption} {remark}".strip(), body, "half")


def _certainty(found: ClusteredImages, row: int) -> str:
    return "given" if found.given[row] else f"{found.confidence[row]:.0%}"


def _span(names: Sequence[str], clusters: list[int]) -> str:
    if len(clusters) == 1:
        return names[clusters[0]]
    return f"{names[clusters[0]]} to {names[clusters[-1]]} ({len(clusters)} clusters)"
