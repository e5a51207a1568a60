"""Identifies images by a digest of their bytes, and finds them again after they have moved."""

import collections
import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from graphprompt.data.images import FileImages, UnreadableImage
from graphprompt.data.prefetching import usable_cores
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.state import NONE, UNKNOWN_CONTENT, State
from graphprompt.runtime.devices import progress_bar
from graphprompt.runtime.errors import UserError

_FILES_AT_ONCE = 256  # each waiting task takes memory
_ROOT_SAMPLE = 20


class FileNotes:
    """Caches each file's digest and aspect ratio, until its size or modification time changes."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder, self._file = folder, folder.cache / "files.json"
        self._has_news = False
        self._notes: dict[str, list] = {}
        with contextlib.suppress(UserError):
            self._notes = folder.read_json(self._file).get("files", {})

    def is_known(self, root: str | os.PathLike[str], name: str) -> bool:
        return name in self._notes and self._notes[name][:2] == _stamp(os.path.join(root, name))

    def content(self, root: Path, name: str) -> int:
        """Returns the digest of the file's bytes, or UNKNOWN_CONTENT if it cannot be read."""
        if not self.is_known(root, name):
            stamp, image = _stamp(root / name), FileImages(root, [name])
            try:
                self._notes[name] = [*stamp, content_of(image.encoded(0)), image.aspect_ratio(0)]
            except UnreadableImage:
                return UNKNOWN_CONTENT
            self._has_news = True
        return self._notes[name][2]

    def contents(self, root: Path, names: Sequence[str]) -> np.ndarray:
        """Returns the digests of many files. The cache is saved even if this is interrupted."""
        found: list[int] = []
        bar = progress_bar(total=len(names), desc="reading images", delay=2, leave=False)
        try:
            with bar, ThreadPoolExecutor(usable_cores()) as pool:
                for first in range(0, len(names), _FILES_AT_ONCE):
                    chunk = names[first : first + _FILES_AT_ONCE]
                    found += pool.map(functools.partial(self.content, root), chunk)
                    bar.update(len(chunk))
        finally:
            if self._has_news:
                self._has_news = False
                with contextlib.suppress(OSError, UserError):  # it is only a cache
                    self._folder.write_json(self._file, {"files": dict(self._notes)})
        return np.array(found, np.int64)

    def aspect_ratio(self, name: str) -> float:
        """Returns the long side divided by the short side, for a file that `content` has read."""
        return self._notes[name][3] if name in self._notes else 1.0


def content_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def row_contents(points: np.ndarray) -> np.ndarray:
    """Returns a digest of each ready-made embedding, which identifies it as a file's would."""
    return np.fromiter((content_of(row.tobytes()) for row in points), np.int64, len(points))


def match(old: Sequence[tuple[str, int]], new: Sequence[tuple[str, int]]) -> np.ndarray:
    """For each new (path, digest), returns the index of the same image in `old`, or NONE.

    Identical files are matched one to one, each to the old file with the most similar path. An old
    image whose digest is unknown is matched only by its exact path.
    """

    def ending(parts: int) -> Callable[[str, int], object]:
        return lambda path, content: (content or object(), *path.split("/")[::-1][:parts])

    def own(path: str, content: int) -> object:
        return path, content

    rounds = [(own, own), (own, lambda path, _: (path, UNKNOWN_CONTENT))]
    rounds += [(ending(parts), ending(parts)) for parts in (2, 1, 0)]  # type: ignore[misc]
    places, is_free = np.full(len(new), NONE), np.ones(len(old), bool)
    for old_key, new_key in rounds:
        if not len(left := np.flatnonzero(places == NONE)) or not is_free.any():
            break
        waiting = collections.defaultdict(list)
        for place in np.flatnonzero(is_free)[::-1].tolist():
            waiting[old_key(*old[place])].append(place)
        for row in left.tolist():
            if candidates := waiting.get(new_key(*new[row])):
                places[row] = candidates.pop()
                is_free[places[row]] = False
    return places


def file_name(root: Path, path: str) -> str:
    """Returns the name on disk of a stored path, in which non-UTF-8 bytes are written as %XX."""
    if "%" not in path or (root / path).exists():
        return path
    return re.sub("%([89A-F][0-9A-F])", lambda x: chr(0xDC00 + int(x[1], 16)), path)


def set_root(draft: State, folder: OutputFolder, root: Path | None) -> None:
    """Stores the path of the images' folder, both relative to the output folder and absolute."""
    draft.facts.roots = [str(root)] if root else []
    with contextlib.suppress(ValueError):  # on Windows, no path leads to another drive
        if root:
            draft.facts.roots.insert(0, os.path.relpath(root.resolve(), folder.path.resolve()))


def find_root(state: State, folder: OutputFolder) -> Path | None:
    """Returns the images' folder. The relative path is preferred if the images are there."""
    roots = [Path(os.path.normpath(folder.path.resolve() / root)) for root in state.facts.roots]
    if not roots or roots[0] == roots[-1].resolve():
        return roots[-1] if roots else None
    return roots[0] if holds_images(state, folder, roots[0]) else roots[-1]


def holds_images(state: State, folder: OutputFolder, root: Path) -> bool:
    """Whether most of a sample of the images are below `root`."""
    present, notes = state.present(), FileNotes(folder)
    sample = state.files(present[:: len(present) // _ROOT_SAMPLE + 1])
    found = ((notes.content(root, file_name(root, path)), known) for path, known in sample)
    return 2 * sum(is_same(*pair) for pair in found) > len(sample)


def is_same(found: int, known: int) -> bool:
    """Whether a file with the digest `found` can be the stored image with the digest `known`."""
    return found != UNKNOWN_CONTENT and known in (found, UNKNOWN_CONTENT)


def _stamp(file: str | Path) -> list[int]:
    try:
        status = os.stat(file)
    except OSError:
        return [NONE, NONE]
    return [status.st_size, status.st_mtime_ns]
