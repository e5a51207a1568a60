"""Images scaled for the review page and the report. The small sizes are cached on disk."""

import contextlib
import functools
import io
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from graphprompt.data import Examples
from graphprompt.data.images import (
    DECODING,
    FileImages,
    UnreadableImage,
    decode_image,
    has_new_pixels,
)
from graphprompt.data.prefetching import usable_cores
from graphprompt.discovery.project.contents import FileNotes, file_name, is_same
from graphprompt.discovery.project.folder import OutputFolder

CACHED_SIDES = (160, 320, 640)
FULL_SIDE = 2560


class Thumbnails:
    """Scales and caches images. Each is re-encoded, so a browser never gets a file's own bytes."""

    def __init__(self, folder: OutputFolder) -> None:
        self._cache, self._notes = folder.cache / "thumbnails", FileNotes(folder)
        self._decoders = threading.Semaphore(min(usable_cores(), 4))  # a photo takes 100 MB

    def jpeg(self, root: Path, path: str, content: int, side: int) -> bytes:
        """Returns the image with this path and digest, upright and at most `side` pixels long."""
        name = file_name(root, path)
        with contextlib.suppress(OSError):
            file = self._file(content or self._notes.content(root, name), side)
            earlier = file.with_stem(file.stem.rpartition("-")[0])  # an earlier release's name
            if not file.exists() and earlier.exists() and not has_new_pixels(str(root / name)):
                earlier.replace(file)
            cached = file.read_bytes()
            if cached.endswith(b"\xff\xd9"):  # JPEG's end marker, which a truncated file lacks
                return cached
        if not is_same(found := self._notes.content(root, name), content):
            raise UnreadableImage(path, "it has gone, or is no longer the same image")
        scaled = self._scaled(root, name, side)
        if side in CACHED_SIDES:
            with contextlib.suppress(OSError):  # on a full disk the page still shows its images
                file = self._file(found, side)
                for folder in file.parents[
                    2::-1
                ]:  # never recreates an output folder that has moved
                    folder.mkdir(exist_ok=True)
                file.write_bytes(scaled)
        return scaled

    def examples(self, root: Path, files: Sequence[tuple[str, int]]) -> Examples:
        """Returns the smallest thumbnails of these (path, digest) pairs as `Examples`."""
        images = _Decoded(functools.partial(self.jpeg, root, side=CACHED_SIDES[0]), files)
        return Examples(images, np.full(len(files), -1), [path for path, _ in files])

    def _file(self, content: int, side: int) -> Path:
        key = f"{content % 2**64:016x}"
        return self._cache / key[:2] / f"{key[2:]}-{side}-{DECODING}.jpg"

    def _scaled(self, root: Path, name: str, side: int) -> bytes:
        with self._decoders:
            picture = Image.fromarray(FileImages(root, [name]).load(0, side))
            quality = 85 if max(picture.size) >= side and side in CACHED_SIDES else 95
            picture.thumbnail((side, side))
            picture.save(content := io.BytesIO(), "JPEG", quality=quality)
        return content.getvalue()


class _Decoded:
    def __init__(self, jpeg: Callable[[str, int], bytes], files: Sequence[tuple[str, int]]) -> None:
        self._jpeg, self._files = jpeg, files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> np.ndarray:
        path, content = self._files[index]
        return decode_image(self._jpeg(path, content), path)
