"""Embeds images as data URLs, so that a page needs no other file."""

import base64
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from graphprompt.data import Examples, Preprocessing
from graphprompt.data.examples import load
from graphprompt.data.images import UnreadableImage
from graphprompt.report.colours import HEAT, shade
from graphprompt.report.page import part

_SIDE = 96
_LARGEST_LOSSLESS = 36  # smaller images are shown as their pixels, at twice the size or more


class Tile(NamedTuple):
    """A thumbnail, with `name` on hover and `label` beneath. Without a `source`, the name shows."""

    source: str | None
    name: str
    label: str = ""
    flagged: bool = False


def encoded(pixels: np.ndarray, kind: str = "png") -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=75)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnail(image: np.ndarray) -> str:
    side = min(_SIDE, *image.shape[:2])
    return encoded(Preprocessing(side)(image), "png" if side <= _LARGEST_LOSSLESS else "jpeg")


def tiles(examples: Examples | None, rows: Iterable[int]) -> dict[int, Tile]:
    """Returns a tile for each row. A row without a readable image shows only its name."""

    def tile(row: int) -> Tile:
        if examples is None:
            return Tile(None, f"row {row}")
        try:
            return Tile(thumbnail(load(examples.images, row, _SIDE)), examples.names[row])
        except UnreadableImage:
            return Tile(None, examples.names[row])

    distinct = sorted(set(map(int, rows)))
    with ThreadPoolExecutor(4) as pool:  # Pillow decodes without the interpreter's lock
        return dict(zip(distinct, pool.map(tile, distinct), strict=True))


def heat_sheet(
    images: np.ndarray, heads: list[Tile], maps: dict[str, np.ndarray], low: str, high: str
) -> Markup:
    """A row of images, and under it a row for each of the [n, height, width] maps."""
    rows = [
        ("image", [h._replace(source=thumbnail(x)) for h, x in zip(heads, images, strict=True)])
    ]
    for name, heat in maps.items():
        overlays = zip(heads, images, heat, strict=False)
        rows.append((name, [Tile(_overlay(x, values), head.name) for head, x, values in overlays]))
    return part("sheet", rows=rows) + part("scale", colours=HEAT, low=low, high=high)


def _overlay(image: np.ndarray, heat: np.ndarray) -> str:
    size, heat = (_SIDE, _SIDE), np.nan_to_num(heat).astype(np.float32)
    heat = (heat - heat.min()) / max(np.ptp(heat), 1e-12)
    # Smoothing a handful of cells would suggest detail that the model does not have.
    resample = Image.Resampling.BILINEAR if len(heat) > 4 else Image.Resampling.NEAREST
    colours = shade(np.asarray(Image.fromarray(heat).resize(size, resample)), HEAT)
    grey = np.asarray(Image.fromarray(image).convert("L").resize(size))[..., None]
    return encoded((0.6 * colours + 0.4 * grey).astype(np.uint8), "jpeg")
