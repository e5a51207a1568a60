"""Batches for training and evaluation, loaded ahead of the loop by Grain's threads."""

import warnings
from collections.abc import Callable, Generator

import numpy as np

from graphprompt.data.augment import Augment, Warp
from graphprompt.data.examples import Examples, load
from graphprompt.data.images import UnreadableImage
from graphprompt.data.preprocessing import Preprocessing
from graphprompt.data.samplers import Sampler
from graphprompt.runtime.errors import TrainingError, UserError

Batch = dict[str, np.ndarray]

_STREAM = 2  # first word of the generators' seeds; the samplers use another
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
    threads: int = 2,
) -> Generator[Batch, None, None]:
    """The batches of steps `start` to `stop - 1`. Call `close()` to stop early.

    A batch holds `images` (uint8 [b, views, S, S, 3]), `labels` and `indices` (int32 [b]).
    `shard=(index, count)` selects one host's contiguous slice of the global batch, and only that
    slice is read. A row depends only on the seed, the step and its place in the global batch.
    An unreadable image gives way, with a warning, to the next readable example.
    """
    rows = _rows(sampler.batch_size, shard)
    side = _decoded_side(getattr(augment, "preprocessing", None))

    def batch(step: int) -> Batch:
        indices = sampler(step)[rows.start : rows.stop]
        images = []
        for slot, row in enumerate(rows):
            indices[slot], image = _next_readable(examples, int(indices[slot]), side)
            if isinstance(augment, Warp):
                images += [augment.preprocessing(image)] * views
            else:
                rng = np.random.default_rng([_STREAM, seed, step, row])
                images += [augment(image, rng) for _ in range(views)]
        pixels = np.array(images)
        if isinstance(augment, Warp):
            # One stream serves the global batch; skip what the rows of earlier hosts draw from it.
            bits = np.random.PCG64([_STREAM, seed, step])
            rng = np.random.Generator(bits.advance(rows.start * views * augment.draws))
            pixels = augment.apply(pixels, rng.random((len(pixels), augment.draws)))
        pixels = np.ascontiguousarray(pixels).reshape(len(rows), views, *pixels.shape[1:])
        return {"images": pixels, "labels": examples.labels[indices], "indices": indices}

    return _prefetched(batch, range(start, stop), threads)


def eval_batches(
    examples: Examples,
    preprocessing: Preprocessing,
    batch_size: int,
    *,
    shard: tuple[int, int] = (0, 1),
    threads: int = 2,
) -> Generator[Batch, None, None]:
    """All examples in order, as `images` (uint8 [b, S, S, 3]); `shard` as in `train_batches`.

    Black images pad the last global batch, and stand in, with a warning, for unreadable ones.
    """
    rows, size = _rows(batch_size, shard), preprocessing.image_size
    side = _decoded_side(preprocessing)

    def batch(first: int) -> Batch:
        pixels = np.zeros((len(rows), size, size, 3), np.uint8)
        indices = range(first + rows.start, min(first + rows.stop, len(examples)))
        for slot, index in enumerate(indices):
            if (image := _read(examples, index, side, "It is evaluated as black.")) is not None:
                pixels[slot] = preprocessing(image)
        return {"images": pixels}

    return _prefetched(batch, range(0, len(examples), batch_size), threads)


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


def _decoded_side(preprocessing: Preprocessing | None) -> int | None:
    """How far a camera's JPEG may shrink while it is decoded, with room left for crops."""
    return max(512, 2 * preprocessing.image_size) if preprocessing else None


def _read(examples: Examples, index: int, side: int | None, remedy: str) -> np.ndarray | None:
    try:
        return load(examples.images, index, side)
    except UnreadableImage as error:
        warnings.warn(f"{error} {remedy}", stacklevel=1)
        return None


def _next_readable(examples: Examples, index: int, side: int | None) -> tuple[int, np.ndarray]:
    for offset in range(_MAX_UNREADABLE_IN_A_ROW):
        candidate = (index + offset) % len(examples)
        if (image := _read(examples, candidate, side, "Training skips it.")) is not None:
            return candidate, image
    raise TrainingError(
        f"{_MAX_UNREADABLE_IN_A_ROW} images in a row are unreadable, from {examples.names[index]} "
        "on. Check that the data is still in place, then run the same command to resume."
    )


def _prefetched(
    batch: Callable[[int], Batch], keys: range, threads: int
) -> Generator[Batch, None, None]:
    if not keys:
        return
    import grain

    # Grain's elements are whole batches: its cost per element exceeds that of a small image.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    steps = grain.MapDataset.range(keys.start, keys.stop, keys.step)
    batches = iter(steps.map(batch).to_iter_dataset(options))
    try:
        yield from batches
    finally:
        batches.close()
