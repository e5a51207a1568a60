"""Reads how a model's images are prepared, from timm's config or transformers' image processor."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from promptcal_jax.encoders.protocol import ImageFormat

IMAGENET = ImageFormat(224, 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PILLOW_BILINEAR = 2
_LEAST_UNCROPPED = 384  # From this size on, a processor ignores its `crop_pct`.


def from_timm(config: Mapping[str, Any]) -> ImageFormat:
    settings = config.get("pretrained_cfg", config)  # Early configs are flat.
    size = settings.get("input_size", [224])[-1]
    return ImageFormat(
        size,
        max(int(size / settings.get("crop_pct", 0.875)), size),
        _channels(settings.get("mean", IMAGENET.mean)),
        _channels(settings.get("std", IMAGENET.std)),
        "bilinear" if settings.get("interpolation") == "bilinear" else "bicubic",
        stretch=settings.get("crop_mode") == "squash",
    )


def from_processor(config: Mapping[str, Any], usual: ImageFormat) -> ImageFormat:
    """Reads an image processor's config. Missing settings come from `usual`, its defaults."""
    settings = config.get("image_processor", config)
    settings = {key: value for key, value in settings.items() if value is not None}
    given = settings.get("size", usual.resize)
    size = resize = _side(given)
    stretch = "height" in given if isinstance(given, dict) else usual.stretch
    if "crop_pct" in settings:
        stretch = size >= _LEAST_UNCROPPED
        resize = size if stretch else int(size / settings["crop_pct"])
    elif settings.get("do_center_crop", not stretch):
        size = _side(settings.get("crop_size", min(usual.size, resize)))

    mean = _channels(settings.get("image_mean", usual.mean))
    std = _channels(settings.get("image_std", usual.std))
    if not settings.get("do_normalize", True):
        mean, std = _channels(0), _channels(1)
    white = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", 1) else 255
    if abs(white - 1) > 1e-6:
        mean, std = (tuple(x / white for x in values) for values in (mean, std))
    found = ImageFormat(size, max(resize, size), mean, std, usual.interpolation, stretch)
    if "resample" not in settings:
        return found
    is_bilinear = settings["resample"] == _PILLOW_BILINEAR
    return dataclasses.replace(found, interpolation="bilinear" if is_bilinear else "bicubic")


def _side(size: int | Mapping[str, int]) -> int:
    return int(size.get("shortest_edge") or size["height"] if isinstance(size, Mapping) else size)


def _channels(values: Any) -> tuple[float, ...]:
    red, green, blue = [values] * 3 if isinstance(values, int | float) else values
    return float(red), float(green), float(blue)
