"""What a ViT's frozen blocks give for a few views of each image, kept on disk."""

import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from graphprompt import data
from graphprompt.config import StoreConfig
from graphprompt.data.examples import load
from graphprompt.data.images import UnreadableImage
from graphprompt.data.prefetching import Count, fitted_threads, prefetched
from graphprompt.runtime.devices import progress_bar, say, warn
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import cache_folder

DTYPE = np.dtype(np.float16)
_SUFFIX = ".tokens"
_VIEWS_A_THREAD, _VIEWS_AT_ONCE = 8, 64
# float16 ends at 65,504, and a few channels of large ViTs go beyond that. Dividing by a power of
# two extends the range to two million, and rounds only values below 0.002 differently.
_SCALE = 32


def packed(tokens: jax.Array) -> jax.Array:
    """Tokens as they are stored."""
    return (tokens.astype(np.float32) / _SCALE).astype(DTYPE)


def unpacked(stored: ArrayLike) -> jax.Array:
    return jnp.asarray(stored, np.float32) * _SCALE


class TokenStore:
    """One file of raw float16 tokens for each view of each image.

    View 0 is the evaluation crop, and the others are augmented. A file's name is a digest of all
    that decides its content, so a changed image or model is never served stale tokens, and runs can
    share the folder. A file that is missing or cut short is made again when it is needed.

    Args:
        examples: The images.
        views: The evaluation crop, and the augmentation.
        encode: From uint8 [n, side, side, 3] to each view's tokens, as `packed` gives them.
        shape: That of one view's tokens.
        identity: Gives a text that changes whenever `encode` does.
        settings: The config's `store` section.
        threads: How many decode the images.
    """

    def __init__(
        self,
        examples: data.Examples,
        views: tuple[data.Preprocessing, data.Augment],
        encode: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        identity: Callable[[], str],
        settings: StoreConfig,
        threads: Count = "auto",
    ) -> None:
        self._examples, (self._preprocessing, self._augment) = examples, views
        self._encode, self._shape, self._identity = encode, shape, identity
        self._folder = Path(settings.path or cache_folder() / "tokens")
        self._views, self._cap = settings.views, int(settings.gigabytes * 1e9)
        self._threads, self._filling = threads, threading.Lock()
        self._file_size = DTYPE.itemsize * int(np.prod(shape))
        if (needed := len(examples) * self._views * self._file_size) > self._cap:
            raise UserError(
                f"{self._views} views of {len(examples):,} images take {needed / 1e9:.2f} GB as "
                f"tokens, above store.gigabytes={settings.gigabytes:g}. Raise that, lower "
                "data.limit, or set store.views=0 to train on fresh views."
            )

    def missing(self) -> list[tuple[int, int]]:
        """The image and the view of each file that has yet to be made."""
        wanted = {file: pair for pair, file in self._files.items()}
        return [pair for file, pair in wanted.items() if _size(file) != self._file_size]

    def fill(self) -> None:
        """Makes the missing files, after dropping as many of other runs' as the cap demands."""
        with self._filling:  # several readers may find a file missing at once
            if not (missing := self.missing()):
                return
            side = self._preprocessing.image_size
            say(f"storing the tokens of {len(missing):,} views at {side} px in {self._folder}")
            self._make_room()
            with progress_bar(total=len(missing), unit="view", delay=2, leave=False) as bar:
                self._make(missing, bar.update)

    def read(self, rows: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        """The tokens of these views of these images, whose shapes broadcast together."""
        rows, views = np.broadcast_arrays(rows, views)
        tokens = np.empty((rows.size, *self._shape), DTYPE)
        for target, row, view in zip(tokens, rows.flat, views.flat, strict=True):
            if not _read_whole(file := self._files[row, view], target):
                self.fill()
                target[...] = np.frombuffer(file.read_bytes(), DTYPE).reshape(self._shape)
        return tokens.reshape(*rows.shape, *self._shape)

    @functools.cached_property
    def _files(self) -> dict[tuple[int, int], Path]:
        """The file of each image and view."""
        model = self._identity()
        kinds = [self._preprocessing, *[self._augment] * (self._views - 1)]
        recipes = [f"{model} {kind} {view} {_SCALE}".encode() for view, kind in enumerate(kinds)]
        return {
            (row, view): self._folder / (hashlib.sha256(pixels + recipe).hexdigest()[:32] + _SUFFIX)
            for row, pixels in enumerate(self._digests)
            for view, recipe in enumerate(recipes)
        }

    @functools.cached_property
    def _digests(self) -> list[bytes]:
        """Of each image's pixels."""
        with concurrent.futures.ThreadPoolExecutor(fitted_threads(self._threads, 1)) as threads:
            return list(threads.map(self._digest, range(len(self._examples))))

    def _digest(self, row: int) -> bytes:
        image = self._image(row)
        found = hashlib.sha256(str(image.shape).encode())
        found.update(np.ascontiguousarray(image).data)  # a copy would hold Python's lock
        return found.digest()

    def _image(self, row: int) -> np.ndarray:
        try:
            return load(self._examples.images, row, max(512, 2 * self._preprocessing.image_size))
        except UnreadableImage as error:
            warn(f"{error} It is taken as black.")
            return np.zeros((1, 1, 3), np.uint8)

    def _make(self, pairs: Sequence[tuple[int, int]], done: Callable[[int], object]) -> None:
        """Encodes and writes these views, while threads decode the images of the next ones."""

        def views(first: int) -> list[np.ndarray]:
            decoded = functools.cache(self._image)
            chosen = pairs[first : first + _VIEWS_A_THREAD]
            return [self._view(decoded(row), row, view) for row, view in chosen]

        side = self._preprocessing.image_size
        threads = fitted_threads(self._threads, _VIEWS_A_THREAD * side * side * 3)
        made = prefetched(views, range(0, len(pairs), _VIEWS_A_THREAD), threads)
        with contextlib.closing(made):
            pixels = itertools.chain.from_iterable(made)
            for first in range(0, len(pairs), _VIEWS_AT_ONCE):
                chunk = pairs[first : first + _VIEWS_AT_ONCE]
                tokens = self._encode(np.stack(list(itertools.islice(pixels, len(chunk)))))
                if not np.isfinite(tokens).all():
                    raise UserError(
                        "This model gives tokens beyond two million, which cannot be stored. "
                        "Set store.views=0 to train on fresh views."
                    )
                for pair, values in zip(chunk, tokens, strict=True):
                    self._write(self._files[pair], values)
                done(len(chunk))

    def _view(self, image: np.ndarray, row: int, view: int) -> np.ndarray:
        """Its randomness depends on the image's pixels alone."""
        random = np.random.default_rng([int.from_bytes(self._digests[row]), view])
        return self._augment(image, random) if view else self._preprocessing(image)

    def _write(self, file: Path, tokens: np.ndarray) -> None:
        partial = file.with_stem(uuid.uuid4().hex)  # another run may be making the same file
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(tokens.tobytes())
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
        own = set(self._files.values())
        others = sorted(set(self._folder.glob(f"*{_SUFFIX}")) - own, key=_modified)
        excess = len(own) * self._file_size + sum(map(_size, others)) - self._cap
        for file in others:
            if excess <= 0:
                break
            excess -= _size(file)
            file.unlink(missing_ok=True)


def _read_whole(file: Path, target: np.ndarray) -> bool:
    """Returns False if the file is missing or cut short."""
    try:
        with open(file, "rb", buffering=0) as stored:
            return stored.readinto(target.data) == target.nbytes
    except FileNotFoundError:
        return False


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
