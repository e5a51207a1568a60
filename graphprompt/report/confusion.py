"""Confusion matrices: numbers for a few classes, and a picture with a list for many."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from scipy.optimize import linear_sum_assignment

from graphprompt.report.colours import BLUES, as_hex, shade
from graphprompt.report.page import Figure, part, table
from graphprompt.report.pictures import encoded

_MOST_NUMBERED = 22
_MOST_PIXELS = 260  # so that each cell is still two pixels wide on the page
_LISTED = 10


def confusion(
    truth: np.ndarray,
    predicted: np.ndarray,
    class_names: Sequence[str],
    images: str,
    cluster_names: Sequence[str] | None = None,
) -> Figure:
    """Draws a confusion matrix.

    With `cluster_names`, `predicted` holds clusters, which are matched to the classes first.
    """
    names, noun = (
        (class_names, "prediction") if cluster_names is None else (cluster_names, "cluster")
    )
    classes, rows = np.unique(truth, return_inverse=True)
    # The last column stays empty, for a class that is left without a cluster.
    counts = np.zeros((len(classes), len(names) + 1), np.int64)
    np.add.at(counts, (rows, predicted), 1)
    diagonal = classes
    if cluster_names is not None:
        diagonal = np.full(len(classes), len(names))
        matched, partners = linear_sum_assignment(counts[:, :-1], maximize=True)
        diagonal[matched] = partners
    spare = np.setdiff1d(np.flatnonzero(counts.any(0)), diagonal)
    columns = np.concatenate([diagonal, spare])
    counts = counts[:, columns]
    row_names = [class_names[label] for label in classes]
    column_names = [names[column] if column < len(names) else "–" for column in columns]

    shares = counts / counts.sum(1, keepdims=True)
    caption = "Rows are true classes, and columns " + (
        "predictions" if cluster_names is None else "the clusters that match them best"
    )
    caption += (
        f"; the diagonal is correct, and holds {counts.trace() / len(truth):.1%} of {images}."
    )
    if len(columns) <= _MOST_NUMBERED:
        cells = [
            [(count, as_hex(rgb), share > 0.35) for count, rgb, share in zip(*row, strict=True)]
            for row in zip(counts, shade(np.sqrt(shares), BLUES), shares, strict=True)
        ]
        body = part(
            "matrix",
            columns=column_names,
            rows=list(zip(row_names, cells, strict=True)),
            column_name=noun,
            cell=int(min(400 // len(columns), 44)),
        )
    else:
        body = _picture(shares) + _commonest(counts, row_names, column_names, noun)
    return Figure("Confusion matrix", caption, body, "half")


def _picture(shares: np.ndarray) -> Markup:
    block = -(-max(shares.shape) // _MOST_PIXELS)
    for axis in (0, 1):  # shrinking by the maximum keeps a lone dark cell visible
        shares = np.maximum.reduceat(shares, np.arange(0, shares.shape[axis], block), axis)
    picture = part("picture", source=encoded(shade(np.sqrt(shares), BLUES)), alt="Confusion matrix")
    return picture + part("scale", colours=BLUES, low="none", high="all of a class")


def _commonest(counts: np.ndarray, rows: list[str], columns: list[str], noun: str) -> Markup:
    mistakes = counts * (1 - np.eye(*counts.shape, dtype=np.int64))
    worst = np.argsort(-mistakes, axis=None, kind="stable")[: min(_LISTED, (mistakes > 0).sum())]
    listed = [
        (rows[row], columns[column], f"{counts[row, column]} of {counts[row].sum()}")
        for row, column in zip(*np.unravel_index(worst, counts.shape), strict=True)
    ]
    return table(listed, ["commonest mistakes", noun, "images"] if listed else [])
