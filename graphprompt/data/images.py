"""Decoding image files of all common kinds to upright 8-bit RGB."""

import contextlib
import functools
import io
import os
import stat
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from graphprompt.data import depth, pages, tiff
from graphprompt.data.other_formats import READABLE, other_format
from graphprompt.data.transparency import Backdrop, backdrop_for
from graphprompt.runtime.errors import UserError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20
DECODING = 2  # the decoder's version, which caches record; see `has_new_pixels`

# Only these formats are tried, so that a stray file never reaches one of Pillow's exotic decoders
# or Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_JPEG_END = b"\xff\xd9"
_ENDINGS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_DEPTH_SAMPLE = 32
_STRIP_PIXELS = 2**20
# A larger image is shrunk towards the requested size, and only two are decoded at a time.
_LARGE_PIXELS = 2**25
_LARGE_DECODES = threading.Semaphore(2)
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow's warning would only repeat our own refusal of images above `MAX_PIXELS`.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(UserError):
    """A file that cannot be decoded; `reason` says why."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Cannot read the image {name}: {reason}.")
        self.reason = reason


class FileImages:
    """Images that are decoded from their files on access."""

    def __init__(self, root: str | os.PathLike[str], names: Sequence[str]) -> None:
        self._root, self._names = os.path.abspath(root), names

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.load(index, None)

    def path(self, index: int) -> str:
        return os.path.join(self._root, self._names[index])

    def encoded(self, index: int) -> bytes:
        with _opened(self.path(index)) as file:
            return file.read()

    def aspect_ratio(self, index: int) -> float:
        """The long side over the short one, from the file's header."""
        with _opened(self.path(index)) as file:
            size = _identify(file).size
            return max(size) / min(size)

    def load(self, index: int, side: int | None) -> np.ndarray:
        with _opened(self.path(index)) as file:
            return _decode(file, side, lambda: self._usual_bits).pixels

    @functools.cached_property
    def _usual_bits(self) -> int | None:
        """The bit depth of most of the images with over 8 bits, from an evenly spaced sample."""
        depths = []
        for index in range(0, len(self), len(self) // _DEPTH_SAMPLE + 1):
            with contextlib.suppress(UnreadableImage), _opened(self.path(index)) as file:
                if depth.is_deep(_identify(file)):
                    depths.append(_load_deep(file, _pages(file)[0]).bits)
        return depth.usual_bits(depths)


def decode_image(encoded: bytes, name: str, side: int | None = None) -> np.ndarray:
    """A file's picture as upright uint8 [H, W, 3], with transparency laid over white or grey.

    The format is read from the content, not the name. Raises a `UserError` that gives the reason
    if the file is damaged, is no image, holds more than one picture or more bands than a colour
    has, or is beyond the limits of 80 million pixels and 256 MiB.
    """
    with _explained(name):
        return _decode(io.BytesIO(encoded), side).pixels


def check_image(path: str, thorough: bool = False) -> None:
    """Raises `UnreadableImage` if the file cannot be loaded.

    Unless `thorough`, a JPEG or PNG with an intact end marker is accepted without being decoded.
    """
    with _opened(path) as file:
        picture = _identify(file)
        ending = _ENDINGS.get(picture.format or "")
        if ending and not thorough and not pages.has_pages(picture):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return
        _decode(file, 1)


def is_deep_image(path: str) -> bool:
    """Whether a file is an image with more than 8 bits a channel. Reads its header only."""
    with contextlib.suppress(UnreadableImage), _opened(path) as file:
        return depth.is_deep(_identify(file))
    return False


def has_new_pixels(path: str) -> bool:
    """Whether this file decodes to other pixels than it did before `DECODING` became 2.

    Version 1 read every file's first page, laid it over white, and scaled it by all of its values.
    """
    with contextlib.suppress(UnreadableImage), _opened(path) as file:
        picture = _identify(file)
        is_simple = not (picture.has_transparency_data or pages.has_pages(picture))
        if is_simple and not depth.is_deep(picture) and picture.format != "TIFF":
            return False
        return _decode(file, 1).is_adjusted
    return True


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise UnreadableImage(name, _TOO_LARGE) from error
    except Exception as error:  # decoders raise nearly every type on damaged input
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(name, reason) from error


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    with _explained(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise ValueError("it is not a regular file")
        if not status.st_size:
            raise ValueError("the file is empty")
        with open(path, "rb") as file:
            if status.st_size > MAX_FILE_BYTES:
                too_large = f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
                raise ValueError(other_format(file) or too_large)
            yield file


@functools.cache
def _formats() -> list[str]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _identify(file: BinaryIO) -> ImageFile.ImageFile:
    if first_page := next(tiff.directories(file), None):
        tiff.check_layout(first_page)
    try:
        picture = Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        file.seek(8)
        if file.read(4) in _HEIC_BRANDS and "HEIF" not in _formats():
            raise ValueError("HEIC needs an extra: pip install 'graphprompt-jax[heic]'") from None
        if first_page:
            raise ValueError("it is a kind of TIFF that is not read; convert it to PNG") from None
        unknown = f"it is not an image in a supported format ({READABLE})"
        raise ValueError(other_format(file) or unknown) from None
    return _within_limit(picture)


def _within_limit(picture: ImageFile.ImageFile) -> ImageFile.ImageFile:
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    return picture


def _pages(file: BinaryIO) -> list[int]:
    """Returns the page to read, or a page for each channel. A file opens at page 0."""
    picture = _identify(file)
    return pages.chosen_pages(file, picture, MAX_PIXELS) if pages.has_pages(picture) else [0]


def _open_page(file: BinaryIO, page: int) -> ImageFile.ImageFile:
    picture = _identify(file)
    if page:
        picture.seek(page)
    return _within_limit(picture)


class _Decoded(NamedTuple):
    """The pixels, and whether version 1 of the decoder would have given other pixels."""

    pixels: np.ndarray
    is_adjusted: bool


def _decode(
    file: BinaryIO, side: int | None, usual_bits: Callable[[], int | None] = lambda: None
) -> _Decoded:
    found = _identify(file)
    chosen = [0]
    if pages.has_pages(found):
        with _turn_to_decode(found):
            chosen = _pages(file)
    if is_adjusted := chosen != [0]:
        found = _open_page(file, chosen[0])
    if side:
        found.draft(None, (side, side))  # a JPEG then shrinks while it is decoded
    with _turn_to_decode(found):
        if len(chosen) > 1:
            picture = _load_channels(file, chosen, usual_bits)
        elif depth.is_deep(found):
            deep = _load_deep(file, chosen[0])
            picture = deep.eight_bit(usual_bits)
            is_adjusted |= deep.is_adjusted or tiff.mend_byte_order(found)
            del deep
        else:
            _check_padding(file, found, chosen[0])
            picture = _load_mended(file, found, side)
        backdrop = backdrop_for(picture, found.format == "TIFF")
        factor = min(picture.size) // side if side and _is_large(picture) else 1
        pixels = _rgb(picture, backdrop, max(factor, 1))
    return _Decoded(pixels, is_adjusted or backdrop != Backdrop())


def _is_large(picture: Image.Image) -> bool:
    return picture.width * picture.height > _LARGE_PIXELS


def _turn_to_decode(picture: Image.Image) -> contextlib.AbstractContextManager[object]:
    return _LARGE_DECODES if _is_large(picture) else contextlib.nullcontext()


def _rgb(picture: Image.Image, backdrop: Backdrop, factor: int) -> np.ndarray:
    """Converts a picture to RGB and shrinks it by `factor`, in strips to avoid a full-size copy."""
    width, height = picture.size
    if factor == 1 and width * height <= _STRIP_PIXELS:
        return np.asarray(backdrop.behind(picture))
    pixels = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
    rows = max(_STRIP_PIXELS // (width * factor), 1)
    for row in range(0, len(pixels), rows):
        strip = picture.crop((0, row * factor, width, min((row + rows) * factor, height)))
        pixels[row : row + rows] = np.asarray(backdrop.behind(strip).reduce(factor))
    return pixels


def _load(picture: ImageFile.ImageFile) -> Image.Image:
    """Decodes a picture and turns it upright."""
    tiff.mend_byte_order(picture)
    picture.load()
    with contextlib.suppress(Exception):  # broken metadata does not spoil the pixels
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _load_mended(file: BinaryIO, picture: ImageFile.ImageFile, side: int | None) -> Image.Image:
    try:
        return _load(picture)
    except OSError:
        if picture.format not in ("JPEG", "MPO") or not (whole := _with_end_marker(file)):
            raise
    picture = _identify(whole)
    if side:
        picture.draft(None, (side, side))
    return _load(picture)


def _load_channels(
    file: BinaryIO, chosen: list[int], usual_bits: Callable[[], int | None]
) -> Image.Image:
    """Makes two or three pages red, green and blue. Each is scaled alone, as one may be dim."""

    def channel(page: int) -> Image.Image:
        if depth.is_deep(picture := _open_page(file, page)):
            return _load_deep(file, page).eight_bit(usual_bits)
        return Image.fromarray(np.asarray(_load(picture)))  # a palette only tints a channel

    channels = [*map(channel, chosen)]
    return Image.merge("RGB", [*channels, Image.new("L", channels[0].size)][:3])


def _load_deep(file: BinaryIO, page: int) -> depth.DeepImage:
    def low_bytes() -> Image.Image:
        depth.select_low_bytes(again := _open_page(file, page))
        return _load(again)

    return depth.DeepImage(lambda: _load(_open_page(file, page)), low_bytes)


def _check_padding(file: BinaryIO, picture: Image.Image, page: int) -> None:
    """Refuses a TIFF whose unnamed fourth band is not constant, and so is more than padding."""
    if tiff.may_be_padded(tiff.tags_of(picture)):
        tiff.change_layout(again := _open_page(file, page), "RGBX", "XRGB")
        if np.ptp(again.getchannel("B").getextrema()):
            raise ValueError(tiff.too_many_bands(4))


def _with_end_marker(file: BinaryIO) -> BinaryIO | None:
    """Adds the end marker to a JPEG that lacks only that. Returns None if pixels are missing too.

    The decoder makes up missing pixels from whatever bytes follow, so the file is complete if
    adding filler bytes changes no pixel.
    """
    file.seek(0)
    content = file.read().removesuffix(b"\xff")
    ended, filled = (io.BytesIO(content + filler + _JPEG_END) for filler in (b"", b"\xb5" * 64))
    return ended if _identify(ended).tobytes() == _identify(filled).tobytes() else None
