"""Batches for training and evaluation, loaded ahead of the loop."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import numpy as np

from graphprompt.data.augment import Augment, Warp
from graphprompt.data.examples import Examples, Loader, load, loaders
from graphprompt.data.images import UnreadableImage
from graphprompt.data.prefetching import Count, fitted_threads, fitted_workers, prefetched
from graphprompt.data.preprocessing import Preprocessing
from graphprompt.data.samplers import Sampler
from graphprompt.data.unreadable import REMEDY, check_most_readable
from graphprompt.runtime.errors import TrainingError, UserError

if TYPE_CHECKING:
    from graphprompt.data.on_device import DeviceImages

Batch = dict[str, np.ndarray]
_Problems = dict[int, str]  # the error of each unreadable example

_STREAM = 2  # the first word of the generators' seeds; the samplers use a different value
_MAX_UNREADABLE_IN_A_ROW = 100


def train_batches(
    examples: Examples,
    sampler: Sampler,
    augment: Augment,
    *,
    seed: int,
    start: int,
    stop: int,
    views: int = 1,
    shard: tuple[int, int] = (0, 1),
    threads: Count = "auto",
    workers: Count = 0,
    held: "DeviceImages | None" = None,
    skipped: set[int] | None = None,
) -> Generator[Batch, None, None]:
    """Yields the batches of steps `start` to `stop - 1`. Call `close()` to stop early.

    A batch holds `images` (uint8 [b, views, S, S, 3]), `labels` and `indices` (int32 [b]).
    `shard=(index, count)` selects one host's contiguous slice of the global batch, and only that
    slice is read. A row depends only on the seed, the step and its place in the global batch.
    An unreadable image is replaced, with a warning, by the next readable example, and its position
    is added to `skipped`. It is an error if more than half of the images are unreadable.

    If `workers` is not 0, that many processes load the images instead of `threads` threads. With
    `held`, a batch has `choices` instead of `images`, from which `held.render` makes the views on
    the devices. Neither option changes a pixel.
    """
    rows = _rows(sampler.batch_size, shard)
    preprocessing = getattr(augment, "preprocessing", None)
    side = preprocessing.decoded_side if preprocessing else None

    def generator(step: int, row: int) -> np.random.Generator:
        return np.random.default_rng([_STREAM, seed, step, row])

    def chosen(step: int) -> Batch:
        assert held
        indices = sampler(step)[rows.start : rows.stop]
        choices = held.choose(np.array([generator(step, row).random((views, 4)) for row in rows]))
        return {"choices": choices, "labels": examples.labels[indices], "indices": indices}

    def batch(step: int, problems: _Problems) -> Batch:
        indices = sampler(step)[rows.start : rows.stop]
        images, fetched = [], loaders(examples.images, indices.tolist())
        for slot, row in enumerate(rows):
            index, loader = int(indices[slot]), fetched[slot]
            indices[slot], image = _next_readable(examples, index, loader, side, problems)
            if isinstance(augment, Warp):
                images += [augment.preprocessing(image)] * views
            else:
                rng = generator(step, row)
                images += [augment(image, rng) for _ in range(views)]
        pixels = np.array(images)
        if isinstance(augment, Warp):
            # One stream serves the global batch; skip what the rows of earlier hosts draw from it.
            bits = np.random.PCG64([_STREAM, seed, step])
            rng = np.random.Generator(bits.advance(rows.start * views * augment.draws))
            pixels = augment.apply(pixels, rng.random((len(pixels), augment.draws)))
        pixels = np.ascontiguousarray(pixels).reshape(len(rows), views, *pixels.shape[1:])
        return {"images": pixels, "labels": examples.labels[indices], "indices": indices}

    lost = set() if skipped is None else skipped

    def skip(index: int, problem: str) -> None:
        if index not in lost:
            lost.add(index)
            check_most_readable(len(lost), len(examples), problem)
            warnings.warn(f"{problem} Training skips it.", stacklevel=1)

    steps = range(start, stop)
    if held:
        return prefetched(chosen, steps, threads=1)
    size = preprocessing.image_size if preprocessing else 224
    return _loaded(batch, skip, steps, threads, workers, len(rows) * views, size)


def eval_batches(
    examples: Examples,
    preprocessing: Preprocessing,
    batch_size: int,
    *,
    shard: tuple[int, int] = (0, 1),
    threads: Count = "auto",
    workers: Count = 0,
    mark_unreadable: bool = False,
) -> Generator[Batch, None, None]:
    """Yields all examples in order, as `images` (uint8 [b, S, S, 3]).

    `shard` is as in `train_batches`. Black images pad the last global batch. An unreadable image is
    an error. With `mark_unreadable` it becomes padding too, and the caller must drop the rows that
    `unreadable` (bool [b]) marks.
    """
    rows, size = _rows(batch_size, shard), preprocessing.image_size

    def batch(first: int, problems: _Problems) -> Batch:
        pixels = np.zeros((len(rows), size, size, 3), np.uint8)
        unreadable = np.zeros(len(rows), bool)
        indices = range(first + rows.start, min(first + rows.stop, len(examples)))
        for slot, loader in enumerate(loaders(examples.images, indices)):
            try:
                pixels[slot] = preprocessing(loader(preprocessing.decoded_side))
            except UnreadableImage as error:
                unreadable[slot], problems[indices[slot]] = True, str(error)
        return {"images": pixels} | ({"unreadable": unreadable} if mark_unreadable else {})

    def refuse(index: int, problem: str) -> None:
        if not mark_unreadable:
            raise UserError(f"{problem} Restore or remove it, and try again.")

    firsts = range(0, len(examples), batch_size)
    return _loaded(batch, refuse, firsts, threads, workers, len(rows), size)


def _rows(batch_size: int, shard: tuple[int, int]) -> range:
    index, count = shard
    if not 0 <= index < count:
        raise ValueError(f"shard must be (index, count) with 0 <= index < count, got {shard}.")
    share, rest = divmod(batch_size, count)
    if rest:
        raise UserError(
            f"{count} hosts cannot share a batch of {batch_size}. "
            f"Use a multiple of {count}, such as {(share + 1) * count}."
        )
    return range(index * share, (index + 1) * share)


def _next_readable(
    examples: Examples, index: int, loader: Loader, side: int | None, problems: _Problems
) -> tuple[int, np.ndarray]:
    """Returns the first readable image from `index` on, with its index. `loader` loads `index`."""
    candidate = index
    for _ in range(_MAX_UNREADABLE_IN_A_ROW):
        try:
            return candidate, loader(side)
        except UnreadableImage as error:
            problems[candidate] = str(error)
        candidate = (candidate + 1) % len(examples)
        loader = functools.partial(load, examples.images, candidate)
    raise TrainingError(
        f"{_MAX_UNREADABLE_IN_A_ROW} images in a row are unreadable, from {examples.names[index]} "
        f"on. {problems[index]} {REMEDY}"
    )


def _loaded(
    batch: Callable[[int, _Problems], Batch],
    on_problem: Callable[[int, str], None],
    keys: range,
    threads: Count,
    workers: Count,
    views: int,
    size: int,
) -> Generator[Batch, None, None]:
    """Prefetches `batch(key)` for each key, and calls `on_problem` for each unreadable image.

    `on_problem` runs in this process, also with workers. A batch has `views` images of `size` px.
    """

    def with_problems(key: int) -> tuple[Batch, _Problems]:
        problems: _Problems = {}
        return batch(key, problems), problems

    batch_bytes = views * size * size * 3
    threads = fitted_threads(threads, batch_bytes)
    if workers == "auto":
        workers = fitted_workers(len(keys) * views, batch_bytes)
    with contextlib.closing(prefetched(with_problems, keys, threads, workers)) as made:
        for found, problems in made:
            for index, problem in problems.items():
                on_problem(index, problem)
            yield found
