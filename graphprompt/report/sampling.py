"""Which images a report looks at, and running a model over them on one local device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from graphprompt import data
from graphprompt.data.unreadable import left_out, readable_mask
from graphprompt.report.page import counted
from graphprompt.runtime.devices import at_precision, warn_of_skipped
from graphprompt.training.task import Task, Tree

_CPU_FLOPS = 2e12  # for all of a report's passes: about 80 images through DINOv2-small twice
_MOST_ON_CPU, _MOST_ON_ACCELERATOR = 2_000, 10_000
_FEWEST = 50


def draw(labels: np.ndarray, size: int, most_classes: int | None = None) -> np.ndarray:
    """At most `size` rows in a seeded random order, from at most `most_classes` classes.

    The seed is fixed, so runs on the same data show the same images.
    """
    random = np.random.default_rng(0)
    rows, classes = random.permutation(len(labels)), np.unique(labels)
    if most_classes is not None and len(classes) > most_classes:
        rows = rows[np.isin(labels[rows], random.permutation(classes)[:most_classes])]
    return rows[:size]


def readable_rows(examples: data.Examples, rows: np.ndarray) -> np.ndarray:
    """Returns these rows without those whose images cannot be decoded."""
    readable = readable_mask(sample := examples.take(rows))
    warn_of_skipped(left_out(sample, readable))
    return rows[readable]


def in_turns(labels: np.ndarray) -> np.ndarray:
    """Orders the rows round-robin: the first of each class, then the second of each, and so on."""
    order = np.argsort(labels, kind="stable")
    rank = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(rank, kind="stable")]


def describe(labels: np.ndarray, rows: np.ndarray, noun: str, group: str = "class") -> str:
    """Describes a sample in words.

    Such as "a seeded sample of 400 of the 5,794 test images, from 40 of the 200 classes".
    """
    whole = counted(len(labels), noun)
    if len(rows) == len(labels):
        return f"all {whole}"
    shown, classes = (len(np.unique(x[x >= 0])) for x in (labels[rows], labels))
    some = f", from {shown:,} of the {counted(classes, group)}" if shown < classes else ""
    return f"a seeded sample of {len(rows):,} of the {whole}{some}"


class LocalForward:
    """Runs `forward(variables, images)` on one local device. Other hosts take no part."""

    def __init__(
        self, task: Task, forward: Callable[..., Any], variables: Tree, batch_size: int
    ) -> None:
        self._task, self._batch_size = task, batch_size
        forward = at_precision(task.config.train.precision, forward)
        self._forward, self._device = jax.jit(forward), jax.local_devices()[0]
        self._example = variables, np.zeros(task.summary.image_shape(batch_size), np.uint8)

    def affordable(self, passes: int = 1) -> int:
        """How many images a report can afford. It counts FLOPs, not seconds, to be repeatable."""
        if self._device.platform != "cpu":
            return _MOST_ON_ACCELERATOR
        cost: Any = self._forward.lower(
            *jax.device_put(self._example, self._device)
        ).cost_analysis()
        per_image = max((cost or {}).get("flops", 0), 1) / self._batch_size
        return int(np.clip(_CPU_FLOPS / (passes * per_image), _FEWEST, _MOST_ON_CPU))

    def __call__(
        self, variables: Tree, examples: data.Examples
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Each batch's images and outputs. The last batch is padded."""
        task, variables = self._task, jax.device_put(variables, self._device)
        batches = data.eval_batches(
            examples, task.summary.preprocessing, self._batch_size, threads=task.config.data.threads
        )
        with contextlib.closing(batches):
            for batch in batches:
                images = jax.device_put(batch["images"], self._device)
                yield batch["images"], jax.device_get(self._forward(variables, images))
