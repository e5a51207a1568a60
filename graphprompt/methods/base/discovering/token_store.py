"""A disk cache of the output of a ViT's frozen blocks, for a few views of each image."""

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
from graphprompt.data.unreadable import check_most_readable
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
    """Scales tokens and casts them to float16 for storage."""
    return (tokens.astype(np.float32) / _SCALE).astype(DTYPE)


def unpacked(stored: ArrayLike) -> jax.Array:
    return jnp.asarray(stored, np.float32) * _SCALE


class TokenStore:
    """Keeps one file of raw float16 tokens for each view of each image.

    View 0 is the evaluation crop, and the others are augmented. A file's name is a digest of
    everything that determines its content, so a changed image or model never gets stale tokens, and
    runs can share the folder. A missing or truncated file is made again when needed.

    An image that cannot be read gets no file, and its index is added to `unreadable`.

    Args:
        examples: The images.
        views: The preprocessing that makes view 0, and the augmentation that makes the others.
        encode: Maps uint8 images [n, side, side, 3] to their tokens, already `packed`.
        shape: The shape of one view's tokens.
        identity: Returns a string that changes whenever `encode` does.
        settings: The config's `store` section.
        threads: The number of threads that decode the images.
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
        self.unreadable: set[int] = set()
        self._file_size = DTYPE.itemsize * int(np.prod(shape))
        if (needed := len(examples) * self._views * self._file_size) > self._cap:
            raise UserError(
                f"{self._views} views of {len(examples):,} images take {needed / 1e9:.2f} GB as "
                f"tokens, above store.gigabytes={settings.gigabytes:g}. Raise that, lower "
                "data.limit, or set store.views=0 to train on fresh views."
            )

    def missing(self) -> list[tuple[int, int]]:
        """The (image, view) pairs whose file has yet to be made."""
        wanted = {
            file: pair for pair, file in self._files.items() if pair[0] not in self.unreadable
        }
        return [pair for file, pair in wanted.items() if _size(file) != self._file_size]

    def fill(self) -> None:
        """Makes the missing files, first deleting other runs' files if the size cap requires it."""
        with self._filling:  # several readers may find a file missing at once
            while missing := self.missing():
                side, lost = self._preprocessing.image_size, len(self.unreadable)
                say(f"storing the tokens of {len(missing):,} views at {side} px in {self._folder}")
                self._make_room()
                with progress_bar(total=len(missing), unit="view", delay=2, leave=False) as bar:
                    self._make(missing, bar.update)
                # Identical images share a file, so if one has failed its copy must make that file.
                if len(self.unreadable) == lost:
                    break

    def read(self, rows: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        """Reads the tokens of these views of these images. `rows` and `views` are broadcast.

        Raises `UnreadableImage` if one of the images cannot be read.
        """
        rows, views = np.broadcast_arrays(rows, views)
        tokens = np.empty((rows.size, *self._shape), DTYPE)
        for target, row, view in zip(tokens, rows.flat, views.flat, strict=True):
            file = self._files.get((row, view))
            if not (file and _read_whole(file, target)):
                self.fill()
                if not file or row in self.unreadable:
                    raise UnreadableImage(self._examples.names[row], "it has no tokens")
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
            if pixels
            for view, recipe in enumerate(recipes)
        }

    @functools.cached_property
    def _digests(self) -> list[bytes]:
        """The digest of each image's pixels, which is empty for an unreadable image."""

        def digest(row: int) -> bytes:
            return b"" if (image := self._image(row)) is None else _digest(image)

        with concurrent.futures.ThreadPoolExecutor(fitted_threads(self._threads, 1)) as threads:
            return list(threads.map(digest, range(len(self._examples))))

    def _image(self, row: int, digest: bytes | None = None) -> np.ndarray | None:
        """An image's pixels. None if it is unreadable, or no longer has this `digest`."""
        try:
            image = load(self._examples.images, row, max(512, 2 * self._preprocessing.image_size))
            if digest and digest != _digest(image):
                raise UnreadableImage(self._examples.names[row], "it has changed during the run")
        except UnreadableImage as error:
            self.unreadable.add(row)
            check_most_readable(len(self.unreadable), len(self._examples), str(error))
            warn(f"{error} It is left out.")
            return None
        return image

    def _make(self, pairs: Sequence[tuple[int, int]], done: Callable[[int], object]) -> None:
        """Encodes and writes these views, while threads decode the images of the next ones."""

        def views(first: int) -> list[tuple[Path, np.ndarray]]:
            decoded = functools.cache(lambda row: self._image(row, self._digests[row]))
            return [
                (self._files[row, view], self._view(image, row, view))
                for row, view in pairs[first : first + _VIEWS_A_THREAD]
                if (image := decoded(row)) is not None
            ]

        side = self._preprocessing.image_size
        threads = fitted_threads(self._threads, _VIEWS_A_THREAD * side * side * 3)
        made = prefetched(views, range(0, len(pairs), _VIEWS_A_THREAD), threads)
        with contextlib.closing(made):
            waiting = itertools.chain.from_iterable(made)
            while chunk := list(itertools.islice(waiting, _VIEWS_AT_ONCE)):
                tokens = self._encode(np.stack([pixels for _, pixels in chunk]))
                if not np.isfinite(tokens).all():
                    raise UserError(
                        "This model gives tokens beyond two million, which cannot be stored. "
                        "Set store.views=0 to train on fresh views."
                    )
                for (file, _), values in zip(chunk, tokens, strict=True):
                    self._write(file, values)
                done(len(chunk))

    def _view(self, image: np.ndarray, row: int, view: int) -> np.ndarray:
        """Makes one view. Its random numbers depend only on the image's pixels and on `view`."""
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


def _digest(image: np.ndarray) -> bytes:
    found = hashlib.sha256(str(image.shape).encode())
    found.update(np.ascontiguousarray(image).data)  # `tobytes` would copy while holding the GIL
    return found.digest()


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
