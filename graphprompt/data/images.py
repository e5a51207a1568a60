"""Decoding image files, as people have them, to upright 8-bit RGB."""

import contextlib
import functools
import io
import os
import stat
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from graphprompt.data import depth
from graphprompt.runtime.errors import UserError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20

# Named, so that a stray file never reaches one of Pillow's exotic decoders or Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_JPEG_END = b"\xff\xd9"
_ENDINGS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_DEPTH_SAMPLE = 32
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

    def aspect_ratio(self, index: int) -> float:
        """The long side over the short one, from the file's header."""
        with _opened(self.path(index)) as file:
            size = _identify(file).size
            return max(size) / min(size)

    def load(self, index: int, side: int | None) -> np.ndarray:
        with _opened(self.path(index)) as file:
            return _decode(file, side, lambda: self._usual_bits)

    @functools.cached_property
    def _usual_bits(self) -> int | None:
        """The depth of most deep images, judged from an even sample of the files."""
        depths = []
        for index in range(0, len(self), len(self) // _DEPTH_SAMPLE + 1):
            with contextlib.suppress(UnreadableImage), _opened(self.path(index)) as file:
                if depth.is_deep(_identify(file)):
                    depths.append(depth.bits_used(_load_deep(file)[1]))
        return depth.usual_bits(depths)


def decode_image(encoded: bytes, name: str, side: int | None = None) -> np.ndarray:
    """A file's first frame as upright uint8 [H, W, 3], with transparency laid over white.

    The format is read from the content, not the name. Raises a `UserError` that gives the reason
    if the file is damaged, no image, or beyond the limits of 80 million pixels and 256 MiB.
    """
    with _explained(name):
        return _decode(io.BytesIO(encoded), side)


def check_image(path: str, thorough: bool = False) -> None:
    """Raises what loading would. Unless `thorough`, trusts a JPEG's or PNG's end marker."""
    with _opened(path) as file:
        picture = _identify(file)
        if not thorough and (ending := _ENDINGS.get(picture.format or "")):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return
        _decode(file, 1)


def is_deep_image(path: str) -> bool:
    """Whether a file is an image with more than 8 bits a channel. Reads its header only."""
    with contextlib.suppress(UnreadableImage), _opened(path) as file:
        return depth.is_deep(_identify(file))
    return False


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


def _identify(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        picture = Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        file.seek(8)
        if file.read(4) in _HEIC_BRANDS and "HEIF" not in _formats():
            raise ValueError("HEIC needs an extra: pip install 'graphprompt-jax[heic]'") from None
        raise ValueError("it is not an image in a supported format") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if depth.has_deep_planes(picture):
        raise ValueError("it stores deep colour plane by plane; save it interleaved")
    return picture


def _decode(
    file: BinaryIO, side: int | None, usual_bits: Callable[[], int | None] = lambda: None
) -> np.ndarray:
    if depth.is_deep(found := _identify(file)):
        picture = depth.eight_bit(*_load_deep(file), usual_bits)
    else:
        try:
            picture = _load(found, side)
        except OSError:
            if found.format not in ("JPEG", "MPO") or not (whole := _with_end_marker(file)):
                raise
            picture = _load(_identify(whole), side)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _load(picture: Image.Image, side: int | None = None) -> Image.Image:
    """Decodes a picture and turns it upright. A JPEG may shrink, to no less than `side`."""
    if side:
        picture.draft(None, (side, side))
    picture.load()
    with contextlib.suppress(Exception):  # broken metadata does not spoil the pixels
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _load_deep(file: BinaryIO) -> tuple[Image.Image, np.ndarray]:
    def low_bytes() -> Image.Image:
        depth.select_low_bytes(again := _identify(file))
        return _load(again)

    picture = _load(_identify(file))
    return picture, depth.deep_values(picture, low_bytes)


def _with_end_marker(file: BinaryIO) -> BinaryIO | None:
    """Mends a JPEG that lacks only its end marker. None if pixels are missing too.

    The decoder makes up missing pixels from whatever follows, so a filler tells the cases apart.
    """
    file.seek(0)
    content = file.read().removesuffix(b"\xff")
    ended, filled = (io.BytesIO(content + filler + _JPEG_END) for filler in (b"", b"\xb5" * 64))
    return ended if _identify(ended).tobytes() == _identify(filled).tobytes() else None
