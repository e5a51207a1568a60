"""RandAugment (Cubuk et al., 2020) at DeiT's settings: two operations of magnitude 9 ± 0.5."""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_ENHANCERS = {
    "colour": ImageEnhance.Color,
    "contrast": ImageEnhance.Contrast,
    "brightness": ImageEnhance.Brightness,
    "sharpness": ImageEnhance.Sharpness,
}
OPERATIONS = (
    *_ENHANCERS,
    *("autocontrast", "equalise", "invert", "posterise", "solarise", "solarise_add"),
    *("rotate", "shear_x", "shear_y", "shift_x", "shift_y"),
)


def rand_augment(
    picture: Image.Image, rng: np.random.Generator, fill: tuple[int, ...]
) -> Image.Image:
    """Draws two operations, and applies each with probability one half."""
    for index in rng.integers(len(OPERATIONS), size=2):
        if rng.random() < 0.5:
            strength = min(max(rng.normal(0.9, 0.05), 0.0), 1.0)
            sign = 1 if rng.random() < 0.5 else -1
            picture = distort(picture, OPERATIONS[index], sign * strength, fill)
    return picture


def distort(picture: Image.Image, name: str, level: float, fill: tuple[int, ...]) -> Image.Image:
    """Applies one operation at a `level` in [-1, 1]; uncovered pixels take the colour `fill`."""
    strength, bicubic = abs(level), Image.Resampling.BICUBIC
    match name:
        case _ if name in _ENHANCERS:
            return _ENHANCERS[name](picture).enhance(1 + 0.9 * level)
        case "autocontrast":
            return ImageOps.autocontrast(picture)
        case "equalise":
            return ImageOps.equalize(picture)
        case "invert":
            return ImageOps.invert(picture)
        case "posterise":
            return ImageOps.posterize(picture, max(4 - int(4 * strength), 1))
        case "solarise":
            return ImageOps.solarize(picture, 256 - int(256 * strength))
        case "solarise_add":
            return picture.point(lambda value: value + int(110 * strength) * (value < 128))
        case "rotate":
            return picture.rotate(30 * level, bicubic, fillcolor=fill)
    matrix = {
        "shear_x": (1, 0.3 * level, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, 0.3 * level, 1, 0),
        "shift_x": (1, 0, 0.45 * level * picture.width, 0, 1, 0),
        "shift_y": (1, 0, 0, 0, 1, 0.45 * level * picture.height),
    }[name]
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix, bicubic, fillcolor=fill)
