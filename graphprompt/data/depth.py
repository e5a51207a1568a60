"""Scaling images with more than 8 bits a channel to 8.

Scanners and cameras store 10, 12 or 14 bits in 16-bit files and do not say so. The depth is
therefore read from the values, and from the images beside them.
"""

import collections
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's names for such pixel layouts
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(picture: ImageFile.ImageFile) -> bool:
    """Whether a picture that is not yet loaded has more than 8 bits a channel."""
    layouts = (str(tile.args) for tile in picture.tile[:1])
    return picture.mode[0] in "IF" or any(map(_DEEP_COLOUR.search, layouts))


def has_deep_planes(picture: Image.Image) -> bool:
    """Whether this is an uncompressed TIFF of 16-bit colour planes, which Pillow reads as noise."""
    tags = _tags(picture)
    is_planar = tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.Compression, 1) == 1
    return is_planar and tags.get(Tag.BitsPerSample, ())[:2] == (16, 16)


def select_low_bytes(picture: ImageFile.ImageFile) -> None:
    """Makes 16-bit colour load as its low bytes. Pillow keeps the high ones, so swap the order."""

    def swapped(layout: str) -> str:
        return _DEEP_COLOUR.sub(lambda match: match[1] + _OTHER_ORDER[match[2]], layout)

    picture.tile = [
        tile._replace(
            args=(swapped(tile.args[0]), *tile.args[1:])
            if isinstance(tile.args, tuple)
            else swapped(str(tile.args))
        )
        for tile in picture.tile
    ]


def deep_values(picture: Image.Image, low_bytes: Callable[[], Image.Image]) -> np.ndarray:
    """Returns a deep picture's values as floats from 0 up, without alpha."""
    values = np.asarray(picture)
    if values.ndim == 3:
        return values[..., :3] * np.float32(256) + np.asarray(low_bytes())[..., :3]
    if picture.mode == "I" and _tags(picture).get(Tag.SampleFormat, (1,)) == (1,):
        values = values.view(np.uint32)
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    return values - min(values.min(), 0)


def bits_used(values: np.ndarray) -> int | None:
    """Returns the least even depth from 8 up that holds the values. None if they are no counts."""
    if (values != np.rint(values)).any():
        return None
    bits = max(int(values.max()).bit_length(), 8)
    is_widened = bits < 16 and not (values % 257).any()  # 8 bits made 16, however dark
    return 16 if is_widened else min(bits + bits % 2, 32)


def usual_bits(depths: Iterable[int | None]) -> int | None:
    """Returns the depth of more than half of the images, if there is one."""
    counts = collections.Counter(depths)
    return next((bits for bits, count in counts.items() if 2 * count > counts.total()), None)


def eight_bit(
    picture: Image.Image, values: np.ndarray, usual: Callable[[], int | None]
) -> Image.Image:
    """Scales `values` to 8 bits. An image 2 bits short of the `usual` depth is a dark one of it."""
    if (bits := bits_used(values)) is None or (picture.mode == "F" and values.max() <= 1):
        white = max(values.max(), 1)
    else:
        white = 2 ** (bits + 2 if bits != 16 and usual() == bits + 2 else bits) - 1
    pixels = np.rint(values * (255 / white)).astype(np.uint8)
    if _tags(picture).get(Tag.PhotometricInterpretation) == 0:  # zero is white
        pixels = 255 - pixels
    if (clear := picture.info.get("transparency")) is not None:
        pixels[(np.atleast_3d(values) == clear).all(-1)] = 255
    scaled = Image.fromarray(pixels)
    if picture.mode == "RGBA":
        scaled.putalpha(picture.getchannel("A"))
    return scaled


def _tags(picture: Image.Image) -> Mapping[int, Any]:
    return getattr(picture, "tag_v2", {})
