"""Colours for classes, and scales for magnitudes."""

import colorsys

import numpy as np
from PIL import ImageColor

BLUES = ("#ffffff", "#c3dbef", "#64a6d4", "#1f66ab", "#0a2a5e")
HEAT = ("#05031a", "#5a1370", "#c03a52", "#f88f12", "#fcf9a4")
GREY = "#b4bac2"

_DISTINCT = (
    *("#2a72b8", "#ee7f1b", "#2f9e4a", "#d1342f", "#8a5cc2"),
    *("#8c5a44", "#e06fbe", "#17b3c4", "#b0ae1c", "#39424e"),
)


def colour(index: int) -> str:
    """Returns a class's colour: ten distinct ones first, and then hues a golden angle apart."""
    if index < len(_DISTINCT):
        return _DISTINCT[index]
    lightness = (0.68, 0.3, 0.5)[index % 3]
    return as_hex(255 * np.array(colorsys.hls_to_rgb(index * 0.382 % 1, lightness, 0.7)))


def shade(values: np.ndarray, scale: tuple[str, ...]) -> np.ndarray:
    """Maps values in [0, 1] to uint8 [..., 3] colours on a colour scale."""
    stops, channels = np.linspace(0, 1, len(scale)), np.array([*map(ImageColor.getrgb, scale)]).T
    shaded = [np.interp(np.nan_to_num(values), stops, channel) for channel in channels]
    return np.stack(shaded, -1).round().astype(np.uint8)


def as_hex(rgb: np.ndarray) -> str:
    return "#" + rgb.astype(np.uint8).tobytes().hex()
