"""The user's images, and their embeddings, which are computed once for each file and model."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from graphprompt import data
from graphprompt.config import with_values
from graphprompt.data.examples import load
from graphprompt.data.images import UnreadableImage, is_deep_image
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.methods import Config, stored_config
from graphprompt.methods.discovering.embedder import Embedder
from graphprompt.methods.pretrained import (
    backbone_variables,
    identity,
    load_named,
    pretrained_pipeline,
)
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.devices import progress_bar, say
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Tree, variables_of

_SAVE_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Collection:
    """Images below `root`. A stamp changes with a file's name, size or time of change."""

    root: Path
    examples: data.Examples
    sizes: np.ndarray
    stamps: np.ndarray

    @classmethod
    def of(cls, root: Path, examples: data.Examples) -> Self:
        sizes, stamps = np.zeros(len(examples), np.int64), np.zeros(len(examples), np.uint64)
        for index, name in enumerate(examples.names):
            with contextlib.suppress(OSError):  # a file that has just gone is skipped later
                status = os.stat(os.path.join(root, name))
                text = ascii((name, status.st_size, status.st_mtime_ns)).encode()
                if not name.lower().endswith((".jpg", ".jpeg")):  # 0.1.0 decoded deep images darker
                    text += b"deep" * is_deep_image(os.path.join(root, name))
                sizes[index] = status.st_size
                stamps[index] = int.from_bytes(hashlib.sha256(text).digest()[:8])
        return cls(root, examples, sizes, stamps)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.root, self.examples.take(rows), self.sizes[rows], self.stamps[rows])


class Backbone:
    """A model that embeds images. Its weights are loaded only if the cache does not suffice."""

    def __init__(self, config: Config, summary: DataSummary, weights: Callable[[], Tree]) -> None:
        self.config, self.summary, self._weights = config, summary, weights
        self.method = PromptCAL(config, summary)
        self._embedder = Embedder.quickest(self.method)

    @classmethod
    def for_images(cls, config: Config, images: Collection) -> Self:
        """The pretrained model, with its own input fitted to the shapes of these images."""
        dataset = data.Dataset("folder", (), images.examples)
        return cls.frozen(config, pretrained_pipeline(dataset, config)[0])

    @classmethod
    def frozen(
        cls, config: Config, preprocessing: data.Preprocessing, revision: str | None = None
    ) -> Self:
        """The pretrained model. With an earlier result's `revision`, other weights are refused."""
        config = with_values(
            config, "promptcal", stage1_epochs=0, stage2_epochs=0, stage1_from=None
        )
        encoder = load_named(config, revision)
        # Version 0.1.0 named its caches by these, so the revision is kept inside a cache.
        key = [config.model.name, config.train.precision, preprocessing.to_dict()]
        if (local := Path(config.model.name)).is_dir():
            files = sorted(file for file in local.iterdir() if file.is_file())
            key += [f"{file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
        fingerprint = digest(json.dumps(key).encode())
        summary = DataSummary((), 0, 0, preprocessing, fingerprint, **identity(encoder))
        return cls(config, summary, lambda: backbone_variables(encoder)["params"]["backbone"])

    @classmethod
    def trained(cls, run: RunFolder) -> Self:
        def weights() -> Tree:
            return variables_of(load_checkpoint(run).weights())["params"]["backbone"]

        return cls(stored_config(run), stored_summary(run), weights)

    @functools.cached_property
    def variables(self) -> Tree:
        return {"params": {"backbone": self._weights()}}

    def seconds_per_image(self) -> float:
        """The time of a forward pass in the precision of training."""
        embedder = Embedder(self.method)
        pixels = np.zeros(self.summary.image_shape(embedder.batch_size), np.uint8)
        forward = functools.partial(embedder, embedder.place(self.variables), pixels)
        forward()  # compiles
        return min(timeit.repeat(forward, number=1, repeat=2)) / len(pixels)

    def embed(
        self, images: Collection, folder: OutputFolder, cache: Path
    ) -> tuple[np.ndarray, dict[int, str]]:
        """An embedding for each image, and by row, why some could not be decoded."""
        file = cache / f"embeddings-{self.summary.fingerprint}.npz"
        points = np.zeros((len(images.stamps), self.method.encoder.width), np.float32)
        done = np.zeros(len(points), bool)
        stored, revision = folder.read_cache(file), self.summary.revision or ""
        if stored and str(stored.get("revision", revision)) == revision:
            _, here, there = np.intersect1d(images.stamps, stored["stamps"], return_indices=True)
            points[here], done[here] = stored.pop("embeddings")[there], True
        if done.all():
            return points, {}

        def save() -> None:
            arrays = {"stamps": images.stamps[done], "embeddings": points[done]}
            folder.write_cache(file, **arrays, revision=revision)

        todo, saved_at = np.flatnonzero(~done), time.monotonic()
        side = self.summary.preprocessing.image_size
        cached = f"; {done.sum():,} more are cached" if done.any() else ""
        say(f"embedding {len(todo):,} images at {side} px{cached}")
        watched = _Watched(images.examples)
        examples = data.Examples(watched, images.examples.labels, images.examples.names)
        variables, size = self._embedder.place(self.variables), self._embedder.batch_size
        batches = data.eval_batches(
            examples.take(todo), self.summary.preprocessing, size, threads=self.config.data.threads
        )
        bar = progress_bar(total=len(todo), unit="image", delay=2, leave=False)
        with bar, contextlib.closing(batches):
            try:
                for first, batch in zip(range(0, len(todo), size), batches, strict=True):
                    rows = todo[first : first + size]
                    points[rows] = self._embedder(variables, batch["images"])[: len(rows)]
                    done[rows] = [row not in watched.failures for row in rows]
                    bar.update(len(rows))
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        save()
                        saved_at = time.monotonic()
            finally:
                save()
        return points, watched.failures


class _Watched:
    """Notes the files whose damage shows only when they are decoded in full."""

    def __init__(self, examples: data.Examples) -> None:
        self._images = examples.images
        self.failures: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.load(index, None)

    def load(self, index: int, side: int | None) -> np.ndarray:
        try:
            return load(self._images, index, side)
        except UnreadableImage as error:
            self.failures[index] = error.reason
            return np.zeros((1, 1, 3), np.uint8)
