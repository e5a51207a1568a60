"""Line charts, as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from graphprompt.report.colours import colour
from graphprompt.report.page import part

_MOST_POINTS = 300  # about one a pixel
_MOST_DOTS = 12


class _Box(NamedTuple):
    left: int = 52
    right: int = 368
    top: int = 18
    bottom: int = 188


def line_chart(
    lines: Mapping[str, Sequence[np.ndarray]],
    x_name: str,
    *,
    percent: bool = False,
    marks: Sequence[tuple[float, str]] = (),
    categories: Sequence[str] = (),
    logarithmic: bool = False,
) -> Markup:
    """Draws a line chart. A line is a list of unconnected pieces, each of [n, 2] finite points.

    A line without pieces is not drawn, but still uses up its colour. `marks` are named vertical
    rules.
    `categories` name the positions 0, 1, ..., and `logarithmic` applies to the x axis.
    """
    lines = {name: [_thinned(piece) for piece in pieces] for name, pieces in lines.items()}
    xs, ys = np.concatenate([piece for pieces in lines.values() for piece in pieces]).T
    xs = np.append(xs, [x for x, _ in marks])
    if percent:  # a change of one image should not fill the chart
        ys = np.append(ys, np.clip([ys.min() + 0.02, ys.max() - 0.02], 0, 1))
    box, y_ticks = _Box(), _ticks(ys.min(), ys.max())
    to_y = _scale(y_ticks[0], y_ticks[-1], box.bottom, box.top)

    x_ticks: list[tuple[Any, str]]
    if categories:
        to_x = _scale(-0.5, len(categories) - 0.5, box.left, box.right)
        x_ticks = [(x, shortened(name, 14)) for x, name in enumerate(categories)]
        x_ticks = x_ticks[:: math.ceil(len(x_ticks) / 16)]
    else:
        low, high = (xs.min() / 1.1, xs.max() * 1.1) if logarithmic else (0, xs.max() or 1)
        to_x = _scale(low, high, box.left, box.right, np.log if logarithmic else np.asarray)
        rounded = np.outer(10 ** np.arange(6), [1, 2, 5]).ravel()
        steps = rounded if logarithmic else _ticks(low, high)
        if logarithmic and high < 3 * low:
            steps = np.unique(_ticks(low, high).round())
        x_ticks = [(x, f"{x:g}") for x in steps if low <= x <= high]
    slanted = sum(len(name) + 2 for name in categories) > 48

    def text(value: float) -> str:
        return f"{100 * value:.4g}%" if percent else f"{value:.5g}"

    drawn: list[dict[str, Any]] = []
    for index, (name, pieces) in enumerate(lines.items()):
        placed = [
            np.column_stack([to_x(x), to_y(y)]).tolist() for x, y in map(np.transpose, pieces)
        ]
        path = "".join("M" + " ".join(f"{x},{y}" for x, y in piece) for piece in placed)
        if path:
            hides_another = any(line["path"] == path for line in drawn)
            is_sparse = sum(map(len, placed)) <= _MOST_DOTS
            dots = [point for piece in placed if is_sparse or len(piece) == 1 for point in piece]
            style = {"colour": colour(index), "dashed": hides_another, "dots": dots}
            drawn.append({"name": name, "path": path, "last": text(pieces[-1][-1, 1]), **style})
    chart = part(
        "chart",
        box=box,
        height=box.bottom + (84 if slanted else 38),
        x_ticks=[(to_x(x), label) for x, label in x_ticks],
        y_ticks=[(to_y(y), text(y)) for y in y_ticks],
        x_name=x_name,
        slanted=slanted,
        marks=[(to_x(x), label) for x, label in marks],
        lines=drawn,
    )
    return chart + part("legend", entries=[(line["name"], line["colour"]) for line in drawn])


def shortened(name: str, length: int) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


def _thinned(piece: np.ndarray) -> np.ndarray:
    if len(piece) <= _MOST_POINTS:
        return piece
    return np.array([span.mean(0) for span in np.array_split(piece, _MOST_POINTS)])


def _ticks(low: float, high: float) -> np.ndarray:
    """Three to seven round values, the outer two of which enclose the range."""
    if high - low <= 1e-4 * abs(high):
        low, high = min(0, 2 * low), max(0, 2 * high) or 1
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if 5 * unit * size >= high - low)
    return step * np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)


def _scale(
    low: float, high: float, start: int, end: int, warp: Callable[..., Any] = np.asarray
) -> Callable[..., Any]:
    return lambda value: np.interp(warp(value), warp([low, high]), [start, end]).round(1)
