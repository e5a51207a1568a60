"""Scaling images with more than 8 bits a channel to 8.

Scanners and cameras store 10, 12 or 14 bits in 16-bit files and do not say so. The bit depth is
therefore inferred from an image's values, and from the other images of its collection.
"""

import collections
import re
import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from graphprompt.data import tiff
from graphprompt.data.value_range import value_range

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's names for such pixel layouts
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_FEWEST_LEVELS = 32
_VALUES_AT_ONCE = 2**16


def is_deep(picture: ImageFile.ImageFile) -> bool:
    """Whether a picture that is not yet loaded has more than 8 bits a channel."""
    return picture.mode[0] in "IF" or bool(_deep_colour(picture))


def select_low_bytes(picture: ImageFile.ImageFile) -> None:
    """Makes 16-bit colour load as its low bytes, by swapping the byte order that Pillow assumes."""
    if layout := _deep_colour(picture):
        tiff.change_layout(picture, layout[0], layout[1] + _OTHER_ORDER[layout[2]])


class DeepImage:
    """The values of a picture with more than 8 bits a channel, and the range of its content.

    Args:
        load: Loads the picture.
        low_bytes: Loads a colour picture again, after `select_low_bytes`.

    Attributes:
        bits: The smallest even bit depth, from 8 up, that holds the content. None if the values are
            not whole numbers.
        is_adjusted: Whether values are left out of the range, or the range is stretched.
    """

    def __init__(
        self, load: Callable[[], Image.Image], low_bytes: Callable[[], Image.Image]
    ) -> None:
        picture = load()
        self._values, tags = _values(picture, low_bytes), tiff.tags_of(picture)
        self._clear = picture.info.get("transparency")
        self._alpha = picture.getchannel("A") if picture.mode == "RGBA" else None
        del picture  # which is as large as its values
        self._is_inverted = tags.get(Tag.PhotometricInterpretation) == 0  # zero is white
        self._range = found = value_range(self._values, tiff.no_data_value(tags))
        self._black = min(found.low, 0)
        highest = np.float32(found.high - self._black)
        is_widened = highest > 0 and self._are_multiples(257)  # 8-bit values scaled up to 16 bits
        self.bits = None
        if self._are_multiples(1):
            bits = max(int(highest).bit_length(), 8)
            self.bits = 16 if is_widened and bits < 16 else min(bits + bits % 2, 32)
        is_fraction = self._values.dtype.kind == "f" and highest <= 1
        self._depth = None if is_fraction else self.bits
        self._white = np.float32(2**self._depth - 1) if self._depth else max(highest, np.float32(1))
        levels = 255 * (found.high - found.low) / float(self._white)
        is_flat = not levels and found.has_data.all()
        self._is_stretched = levels < _FEWEST_LEVELS and not is_flat and not is_widened
        self.is_adjusted = self._is_stretched or found.is_trimmed

    def eight_bit(self, usual: Callable[[], int | None]) -> Image.Image:
        """Scales the values to 8 bits.

        `usual` returns the collection's usual bit depth. An image that needs 2 bits fewer is taken
        to be a dark image of that depth.
        """
        low, high, has_data, _ = self._range
        black = self._black
        scale: np.floating
        if self._is_stretched:
            black = low if low < high else low - max(abs(low), 1)
            scale = np.float64(255 / (high - black))
        elif bits := self._depth:
            is_dark = bits != 16 and usual() == bits + 2
            scale = np.float32(255 / (2 ** (bits + 2 if is_dark else bits) - 1))
        else:
            scale = 255 / self._white
        pixels = np.zeros(self._values.shape, np.uint8)
        for rows in self._strips():
            values = np.where(has_data[rows], self._values[rows].astype(np.float64), black)
            values = np.clip(values, black, high) - black
            pixels[rows] = np.rint(values.astype(scale.dtype) * scale).clip(0, 255)
        if self._is_inverted:
            np.subtract(255, pixels, out=pixels)
        scaled = Image.fromarray(pixels)
        if self._clear is not None:
            scaled.putalpha(Image.fromarray((np.atleast_3d(self._values) != self._clear).any(-1)))
        elif self._alpha:
            scaled.putalpha(self._alpha)
        return scaled

    def _are_multiples(self, step: int) -> bool:
        if step == 1 and self._values.dtype.kind != "f":
            return True
        low, high, has_data, _ = self._range
        strips = (self._values[rows][has_data[rows]].astype(np.float64) for rows in self._strips())
        steps = ((strip.clip(low, high) - self._black) / step for strip in strips)
        return all((counts == np.rint(counts)).all() for counts in steps)

    def _strips(self) -> Iterator[slice]:
        """Yields slices of a few rows each, since a whole image in float64 can take gigabytes."""
        step = max(_VALUES_AT_ONCE // self._values[0].size, 1)
        return (slice(row, row + step) for row in range(0, len(self._values), step))


def usual_bits(depths: Iterable[int | None]) -> int | None:
    """Returns the depth of more than half of the images, if there is one."""
    counts = collections.Counter(depths)
    return next((bits for bits, count in counts.items() if 2 * count > counts.total()), None)


def _deep_colour(picture: ImageFile.ImageFile) -> re.Match[str] | None:
    return _DEEP_COLOUR.search(str(picture.tile[0].args)) if picture.tile else None


def _values(picture: Image.Image, low_bytes: Callable[[], Image.Image]) -> np.ndarray:
    """Returns a picture's values without alpha."""
    values = np.asarray(picture)
    if values.ndim == 3:
        values = values[..., :3] * np.uint16(256)
        values += np.asarray(low_bytes())[..., :3]
    elif picture.mode == "I" and tiff.tags_of(picture).get(Tag.SampleFormat, (1,)) == (1,):
        return values.view(np.uint32)
    return values
