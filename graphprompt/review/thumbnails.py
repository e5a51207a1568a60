"""Images scaled for the page. The small sizes are cached on disk."""

import contextlib
import hashlib
import io
import os
import threading
from pathlib import Path

from PIL import Image

from graphprompt.data.images import FileImages

CACHED_SIDES = (160, 320, 640)
FULL_SIDE = 2560


class Thumbnails:
    """Every image is decoded and written anew, so a browser never gets the bytes of a file."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._decoders = threading.Semaphore(min(os.cpu_count() or 1, 4))  # a photo takes 100 MB

    def key(self, file: Path, side: int) -> str:
        """Changes with the file's name, size or time of change."""
        status = file.stat()
        identity = ascii((str(file), status.st_size, status.st_mtime_ns, side))
        return hashlib.sha256(identity.encode()).hexdigest()[:24]

    def jpeg(self, file: Path, side: int) -> bytes:
        """The image, upright and at most `side` pixels wide and high."""
        if side not in CACHED_SIDES:
            return self._scaled(file, side)
        key = self.key(file, side)
        cached = self._cache / key[:2] / f"{key[2:]}.jpg"
        with contextlib.suppress(OSError):
            if (content := cached.read_bytes()).endswith(b"\xff\xd9"):  # else it was cut short
                return content
        content = self._scaled(file, side)
        with contextlib.suppress(OSError):  # on a full disk the page still shows its images
            cached.parent.mkdir(parents=True, exist_ok=True)
            cached.write_bytes(content)
        return content

    def _scaled(self, file: Path, side: int) -> bytes:
        with self._decoders:
            picture = Image.fromarray(FileImages(file.parent, [file.name]).load(0, side))
            picture.thumbnail((side, side))
            quality = 85 if side in CACHED_SIDES else 95
            picture.save(content := io.BytesIO(), "JPEG", quality=quality)
        return content.getvalue()
