"""What a ViT's frozen blocks give for a few views of each image, kept on disk."""

import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from graphprompt import data
from graphprompt.config import StoreConfig
from graphprompt.data.examples import load
from graphprompt.data.images import UnreadableImage
from graphprompt.runtime.devices import progress_bar, say, warn
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import cache_folder

DTYPE = np.dtype(np.float16)
_SUFFIX = ".tokens"
_VIEWS_AT_ONCE = 64


class TokenStore:
    """One file of raw float16 tokens for each view of each image.

    View 0 is the evaluation crop, and the others are augmented. A file's name is a digest of all
    that decides its content, so a changed image or model is never served stale tokens, and runs can
    share the folder. A file that is missing or cut short is made again when it is needed.

    Args:
        examples: The images.
        views: The evaluation crop, and the augmentation.
        encode: From uint8 [n, side, side, 3] to each view's tokens.
        shape: That of one view's tokens.
        identity: Gives a text that changes whenever `encode` does.
        settings: The config's `store` section.
    """

    def __init__(
        self,
        examples: data.Examples,
        views: tuple[data.Preprocessing, data.Augment],
        encode: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        identity: Callable[[], str],
        settings: StoreConfig,
    ) -> None:
        self._examples, (self._preprocessing, self._augment) = examples, views
        self._encode, self._shape, self._identity = encode, shape, identity
        self._folder = Path(settings.path or cache_folder() / "tokens")
        self._views, self._cap = settings.views, int(settings.gigabytes * 1e9)
        self._file_size = DTYPE.itemsize * int(np.prod(shape))
        if (needed := len(examples) * self._views * self._file_size) > self._cap:
            raise UserError(
                f"{self._views} views of {len(examples):,} images take {needed / 1e9:.2f} GB as "
                f"tokens, above store.gigabytes={settings.gigabytes:g}. Raise that, lower "
                "data.limit, or set store.views=0 to train on fresh views."
            )

    def missing(self) -> list[tuple[int, int]]:
        """The image and the view of each file that has yet to be made."""
        wanted = {self._file(*pair): pair for pair in self._pairs()}
        return [pair for file, pair in wanted.items() if _size(file) != self._file_size]

    def fill(self) -> None:
        """Makes the missing files, after dropping as many of other runs' as the cap demands."""
        if missing := self.missing():
            side = self._preprocessing.image_size
            say(f"storing the tokens of {len(missing):,} views at {side} px in {self._folder}")
            self._make_room()
            with progress_bar(total=len(missing), unit="view", delay=2, leave=False) as bar:
                self._make(missing, bar.update)

    def read(self, rows: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        """The tokens of these views of these images, whose shapes broadcast together."""
        rows, views = np.broadcast_arrays(rows, views)
        tokens = np.empty((rows.size, *self._shape), DTYPE)
        for target, pair in zip(tokens, zip(rows.flat, views.flat, strict=True), strict=True):
            if _size(file := self._file(*pair)) != self._file_size:
                self.fill()
            with open(file, "rb", buffering=0) as stored:
                stored.readinto(target)
        return tokens.reshape(*rows.shape, *self._shape)

    def _pairs(self) -> Iterable[tuple[int, int]]:
        return itertools.product(range(len(self._examples)), range(self._views))

    def _file(self, row: int, view: int) -> Path:
        name = hashlib.sha256(self._digests[row] + self._recipes[view]).hexdigest()[:32]
        return self._folder / (name + _SUFFIX)

    @functools.cached_property
    def _recipes(self) -> list[bytes]:
        model = self._identity()
        kinds = [self._preprocessing, *[self._augment] * (self._views - 1)]
        return [f"{model} {kind} {view}".encode() for view, kind in enumerate(kinds)]

    @functools.cached_property
    def _digests(self) -> list[bytes]:
        """Of each image's pixels."""
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            return list(threads.map(self._digest, range(len(self._examples))))

    def _digest(self, row: int) -> bytes:
        image = self._image(row)
        return hashlib.sha256(str(image.shape).encode() + image.tobytes()).digest()

    def _image(self, row: int) -> np.ndarray:
        try:
            return load(self._examples.images, row, max(512, 2 * self._preprocessing.image_size))
        except UnreadableImage as error:
            warn(f"{error} It is taken as black.")
            return np.zeros((1, 1, 3), np.uint8)

    def _make(self, pairs: Sequence[tuple[int, int]], done: Callable[[int], object]) -> None:
        """Encodes and writes these views. Their randomness depends on the image alone."""

        def view(pair: tuple[int, int]) -> np.ndarray:
            image = self._image(pair[0])
            random = np.random.default_rng([int.from_bytes(self._digests[pair[0]]), pair[1]])
            return self._augment(image, random) if pair[1] else self._preprocessing(image)

        for first in range(0, len(pairs), _VIEWS_AT_ONCE):
            chunk = pairs[first : first + _VIEWS_AT_ONCE]
            pixels = np.stack([view(pair) for pair in chunk])
            tokens = self._encode(pixels)
            for pair, values in zip(chunk, tokens, strict=True):
                self._write(self._file(*pair), values)
            done(len(chunk))

    def _write(self, file: Path, tokens: np.ndarray) -> None:
        largest = np.finfo(DTYPE).max
        partial = file.with_stem(uuid.uuid4().hex)  # another run may be making the same file
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(np.clip(tokens, -largest, largest).astype(DTYPE).tobytes())
            partial.replace(file)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise TrainingError(
                f"Could not store tokens in {self._folder}: {error.strerror}. Free some space, or "
                "set store.path to another disk. The same command then goes on from here."
            ) from error

    def _make_room(self) -> None:
        """Deletes the files that this run does not need, oldest first, until all will fit."""
        own = {self._file(*pair) for pair in self._pairs()}
        others = sorted(set(self._folder.glob(f"*{_SUFFIX}")) - own, key=_modified)
        excess = len(own) * self._file_size + sum(map(_size, others)) - self._cap
        for file in others:
            if excess <= 0:
                break
            excess -= _size(file)
            file.unlink(missing_ok=True)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _modified(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:
        return 0
