"""Decoding image files, as people have them, to upright 8-bit RGB."""

import contextlib
import functools
import io
import os
import stat
import warnings
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from graphprompt.runtime.errors import UserError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20

# Named, so that a stray file never reaches one of Pillow's exotic decoders or Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow's own, higher limit only repeats the refusal below.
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

    def load(self, index: int, side: int | None) -> np.ndarray:
        with _opened(self.path(index)) as file:
            return _decode(_identify(file), side)


def decode_image(encoded: bytes, name: str, side: int | None = None) -> np.ndarray:
    """A file's first frame as upright uint8 [H, W, 3], with transparency laid over white.

    The format is read from the content, not the name. Raises a `UserError` that gives the reason
    if the file is damaged, no image, or beyond the limits of 80 million pixels and 256 MiB.
    """
    with _explained(name):
        return _decode(_identify(io.BytesIO(encoded)), side)


def check_image(path: str, thorough: bool = False) -> None:
    """Raises what loading would. Unless `thorough`, trusts a JPEG's or PNG's end marker."""
    with _opened(path) as file:
        picture = _identify(file)
        if not thorough and (ending := _ENDINGS.get(picture.format or "")):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return
        _decode(picture, 1)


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
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            yield file


@functools.cache
def _formats() -> list[str]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _identify(file: BinaryIO) -> Image.Image:
    try:
        picture = Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        file.seek(8)
        if file.read(4) in _HEIC_BRANDS and "HEIF" not in _formats():
            raise ValueError("HEIC needs an extra: pip install 'graphprompt-jax[heic]'") from None
        raise ValueError("it is not an image in a supported format") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    return picture


def _decode(picture: Image.Image, side: int | None) -> np.ndarray:
    if side:
        picture.draft(None, (side, side))
    picture.load()
    with contextlib.suppress(Exception):  # broken metadata does not spoil the pixels
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode[0] in "IF":
        picture = _eight_bit(picture)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Scales deep grey, which Pillow's own conversion would clip at 255."""
    values = np.nan_to_num(np.asarray(picture).astype(np.float32), posinf=0, neginf=0)
    # Floats and 32-bit integers declare no range: widen the usual one to fit the values.
    low, high = min(values.min(), 0), max(values.max(), 1 if picture.mode == "F" else 65535)
    grey = np.rint((values - low) * (255 / (high - low))).astype(np.uint8)
    if "transparency" in picture.info:
        grey[values == picture.info["transparency"]] = 255
    return Image.fromarray(grey)
