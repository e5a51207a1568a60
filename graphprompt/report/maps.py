"""Maps of embeddings: a point for each image, coloured by its class or cluster."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from graphprompt.report.charts import shortened
from graphprompt.report.colours import GREY, colour
from graphprompt.report.page import part

MOST_CLASSES = 40  # beyond this, neither colours nor names can be told apart

_SIDE, _MARGIN = 540, 24
_LONGEST_ON_SMALL_MAPS = 10  # longer names would hide the points
_LETTER, _LINE = 7, 14  # a letter's width and a line's height, in pixels


def scatter(
    layout: np.ndarray,
    labels: np.ndarray,
    class_names: Sequence[str],
    *,
    rings: np.ndarray | None = None,
    titles: Sequence[str] = (),
    side: int = _SIDE,
) -> Markup:
    """Draws points in the colours of their labels.

    Label -1 is grey. `rings` marks points to draw hollow, and `titles` show on hover.
    """
    layout = layout - (layout.min(0) + layout.max(0)) / 2
    layout = side / 2 + layout * (side / 2 - _MARGIN) / max(np.abs(layout).max(), 1e-12)
    rings = np.zeros(len(labels), bool) if rings is None else rings
    points = [
        (x, y, ring, titles[row] if titles else "")
        for row, ((x, y), ring) in enumerate(zip(layout.round().astype(int), rings, strict=True))
    ]
    groups = []
    names: list[tuple[int, int, str]] = []
    for label, paint in class_colours(labels).items():
        members = np.flatnonzero(labels == label)
        groups.append((paint, [points[row] for row in members]))
        if label >= 0 and (side >= _SIDE or len(class_names[label]) <= _LONGEST_ON_SMALL_MAPS):
            own = layout[members]
            x, y = own[np.abs(own - np.median(own, 0)).sum(1).argmin()]
            if y - own[:, 1].min() < 2 * _LINE:  # a name would hide a small island
                y = own[:, 1].min() - _LINE + 2
            names += _placed(shortened(class_names[label], 18), round(x), round(y), names, side)
    return part("scatter", side=side, groups=groups, names=names)


def legend(labels: np.ndarray, class_names: Sequence[str]) -> Markup:
    named = [
        (class_names[label] if label >= 0 else "class not known", paint)
        for label, paint in class_colours(labels).items()
    ]
    return part("legend", entries=named)


def class_colours(labels: np.ndarray) -> dict[int, str]:
    """Gives each class a colour.

    If there are few classes, each has the same colour in every figure, whichever of them it shows.
    """
    shown = np.unique(labels[labels >= 0]).tolist()
    few = labels.max() < MOST_CLASSES
    known = {label: colour(label if few else place) for place, label in enumerate(shown)}
    return ({-1: GREY} if (labels < 0).any() else {}) | known


def _placed(
    name: str, x: int, y: int, others: list[tuple[int, int, str]], side: int
) -> list[tuple[int, int, str]]:
    """Returns a position for the name near its points, or nothing if it would cover another."""
    half = round(len(name) * _LETTER / 2)
    x = min(max(x, half + 2), side - half - 2)
    for line in (y + 4, max(y + 4 - _LINE, _LINE), y + 4 + _LINE):
        if all(
            abs(line - v) >= _LINE or abs(x - u) > half + len(other) * _LETTER / 2
            for u, v, other in others
        ):
            return [(x, line, name)]
    return []
