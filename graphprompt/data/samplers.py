"""Which examples make up each step's global batch: a pure function of the seed and the step."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from graphprompt.runtime.errors import UserError

# The first word of the generators' seeds. `batches` uses a different value, so the streams never
# coincide.
_STREAM = 1


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws the examples of each step.

    `sampler(step)` gives the int32 [batch_size] positions of that step's examples.
    """

    batch_size: int
    steps_per_epoch: int
    draw: Callable[[int], np.ndarray]

    def __call__(self, step: int) -> np.ndarray:
        return self.draw(step).astype(np.int32)


def _steps_per_epoch(count: int, batch_size: int) -> int:
    if batch_size > count:
        raise UserError(
            f"A batch of {batch_size} is more than the {count} training images. "
            f"Set train.batch_size to at most {count}, or use more images."
        )
    return count // batch_size


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([_STREAM, seed, epoch]).permutation(count)


def shuffle_sampler(labels: np.ndarray, batch_size: int, seed: int) -> Sampler:
    """Visits the examples once an epoch, in a fresh order each time."""
    steps = _steps_per_epoch(len(labels), batch_size)

    def draw(step: int) -> np.ndarray:
        epoch, batch = divmod(step, steps)
        return _order(seed, epoch, len(labels))[batch * batch_size : (batch + 1) * batch_size]

    return Sampler(batch_size, steps, draw)


def class_balanced_sampler(
    labels: np.ndarray, batch_size: int, seed: int, samples_per_class: int
) -> Sampler:
    """Fills a batch with `samples_per_class` images each of uniformly drawn classes.

    If there are too few classes for that, every class gets an equal, larger count. An image repeats
    within a batch only if its class has fewer images than that count. Unlabelled images are not
    drawn.
    """
    labels = np.asarray(labels)
    steps = _steps_per_epoch(int(np.sum(labels >= 0)), batch_size)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    groups = min(max(batch_size // samples_per_class, 1), len(members))
    shares = [len(part) for part in np.array_split(np.arange(batch_size), groups)]

    def draw(step: int) -> np.ndarray:
        rng = np.random.default_rng([_STREAM, seed, step])
        pools = [members[i] for i in rng.choice(len(members), groups, replace=False)]
        parts = [
            np.resize(rng.choice(pool, min(share, len(pool)), replace=False), share)
            for pool, share in zip(pools, shares, strict=True)
        ]
        return rng.permutation(np.concatenate(parts))

    return Sampler(batch_size, steps, draw)


def half_labelled_sampler(
    labels: np.ndarray, batch_size: int, seed: int, share: float = 0.5
) -> Sampler:
    """Draws with replacement, so that on average the fraction `share` of a batch is labelled.

    If all images are labelled, or none, this is `shuffle_sampler`.
    """
    labels = np.asarray(labels)
    labelled, unlabelled = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    if not len(labelled) or not len(unlabelled):
        return shuffle_sampler(labels, batch_size, seed)

    def draw(step: int) -> np.ndarray:
        rng = np.random.default_rng([_STREAM, seed, step])
        heads = rng.random(batch_size) < share
        return np.where(heads, rng.choice(labelled, batch_size), rng.choice(unlabelled, batch_size))

    return Sampler(batch_size, _steps_per_epoch(len(labels), batch_size), draw)
