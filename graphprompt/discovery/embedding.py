"""The user's images, and their embeddings, which are computed once for each file and model."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import time
import timeit
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Self

import numpy as np
from jax.experimental.multihost_utils import process_allgather

from graphprompt import data
from graphprompt.config import dump_config, with_values
from graphprompt.data.examples import load
from graphprompt.data.images import FileImages, UnreadableImage, is_deep_image
from graphprompt.discovery.earlier_encoders import as_in_version_0_1
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.methods import Config, parse_config, stored_config
from graphprompt.methods.discovering.embedder import Embedder
from graphprompt.methods.pretrained import (
    backbone_variables,
    identity,
    load_named,
    pretrained_pipeline,
)
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.devices import host_shard, progress_bar, say
from graphprompt.runtime.errors import Interrupted, TrainingError
from graphprompt.runtime.leading import Job, shared
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.interrupts import StopRequest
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
                # The first release decoded deep images darker, so its cache must not serve them.
                if not name.lower().endswith((".jpg", ".jpeg")):
                    text += b"deep" * is_deep_image(os.path.join(root, name))
                sizes[index] = status.st_size
                stamps[index] = int.from_bytes(hashlib.sha256(text).digest()[:8])
        return cls(root, examples, sizes, stamps)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.root, self.examples.take(rows), self.sizes[rows], self.stamps[rows])

    def to_job(self) -> Job:
        """What another host needs, so that it does not have to look at every file."""
        columns = {"sizes": self.sizes.tolist(), "stamps": self.stamps.tolist()}
        return {"root": str(self.root), "names": list(self.examples.names), **columns}

    @classmethod
    def from_job(cls, job: Job) -> Self:
        root, names = Path(job["root"]), job["names"]
        examples = data.Examples(FileImages(root, names), np.full(len(names), -1), names)
        return cls(root, examples, np.array(job["sizes"]), np.array(job["stamps"], np.uint64))


class Backbone:
    """A model that embeds images. Its weights are loaded only if the cache does not suffice."""

    def __init__(
        self,
        config: Config,
        summary: DataSummary,
        weights: Callable[[], Tree],
        run: RunFolder | None = None,
    ) -> None:
        self.config, self.summary, self._weights, self._run = config, summary, weights, run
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
        # The first release named its caches by these, so the revision is kept inside a cache.
        key = [config.model.name, config.train.precision, preprocessing.to_dict()]
        if as_in_version_0_1(encoder) != encoder:  # whose cache must not serve
            key.append(encoder.record())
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

        return cls(stored_config(run), stored_summary(run), weights, run)

    def to_job(self) -> Job:
        """What another host needs to load the same model."""
        if self._run:
            return {"run": str(self._run)}
        return {"config": dump_config(self.config), "summary": self.summary.to_dict()}

    @classmethod
    def from_job(cls, job: Job) -> Self:
        if "run" in job:
            return cls.trained(RunFolder(job["run"]))
        config = parse_config(job["config"], "the first host's config")
        summary = DataSummary.from_dict(job["summary"])
        return cls.frozen(config, summary.preprocessing, summary.revision)

    @functools.cached_property
    def variables(self) -> Tree:
        return {"params": {"backbone": self._weights()}}

    def seconds_per_image(self, *, as_in_training: bool) -> float:
        """The time of a forward pass, in the precision of training or in that of embedding."""
        embedder = Embedder(self.method) if as_in_training else self._embedder
        pixels = np.zeros(self.summary.image_shape(embedder.batch_size), np.uint8)
        forward = functools.partial(embedder, embedder.place(self.variables), pixels)
        forward()  # compiles
        return min(timeit.repeat(forward, number=1, repeat=2)) / len(pixels)

    def embed(
        self, images: Collection, folder: OutputFolder, cache: Path
    ) -> tuple[np.ndarray, dict[int, str]]:
        """An embedding for each image, and by row, why some could not be decoded."""
        points = np.zeros((len(images.stamps), self.method.encoder.width), np.float32)
        done = np.zeros(len(points), bool)
        stored, revision = folder.read_cache(self._file(cache)), self.summary.revision or ""
        if stored and str(stored.get("revision", revision)) == revision:
            _, here, there = np.intersect1d(images.stamps, stored["stamps"], return_indices=True)
            points[here], done[here] = stored.pop("embeddings")[there], True
        if done.all():
            return points, {}

        def save() -> None:
            self.remember(images.stamps[done], points[done], folder, cache)

        todo, saved_at = np.flatnonzero(~done), time.monotonic()
        side = self.summary.preprocessing.image_size
        cached = f"; {done.sum():,} more are cached" if done.any() else ""
        say(f"embedding {len(todo):,} images at {side} px{cached}")
        size = self._embedder.batch_size
        job = {"backbone": self.to_job(), "batch_size": size}
        with shared(lambda: job | {"images": images.to_job(), "rows": todo.tolist()}) as is_shared:
            batches = self.embedded_batches(images.examples.take(todo), size, is_shared)
            bar = progress_bar(total=len(todo), unit="image", delay=2, leave=False)
            with bar, contextlib.closing(batches):
                try:
                    for embeddings, unreadable in batches:
                        rows, todo = todo[: len(embeddings)], todo[len(embeddings) :]
                        points[rows], done[rows] = embeddings[: len(rows)], ~unreadable[: len(rows)]
                        bar.update(len(rows))
                        if time.monotonic() - saved_at > _SAVE_SECONDS:
                            save()
                            saved_at = time.monotonic()
                finally:
                    save()
        failures = np.flatnonzero(~done).tolist()
        return points, {row: _why_unreadable(images.examples, row) for row in failures}

    def embedded_batches(
        self, examples: data.Examples, batch_size: int, is_shared: bool
    ) -> Generator[tuple[np.ndarray, np.ndarray]]:
        """Each batch's embeddings, and which of its images were unreadable. The last is padded.

        If `is_shared`, every host embeds `batch_size` images of each batch and gets all the
        results, and a signal to any host stops all of them after the same batch.
        """
        variables, settings = self._embedder.place(self.variables), self.config.data
        host, hosts = host_shard() if is_shared else (0, 1)
        batches = data.eval_batches(
            examples,
            self.summary.preprocessing,
            batch_size * hosts,
            shard=(host, hosts),
            threads=settings.threads,
            workers=settings.workers,
            mark_unreadable=True,
        )
        stop = StopRequest()
        with contextlib.closing(batches), stop if is_shared else contextlib.nullcontext():
            for batch in batches:
                found = self._embedder(variables, batch["images"]), batch["unreadable"]
                signals = np.array([stop.signal_number])
                if is_shared:
                    found, signals = process_allgather((found, signals), tiled=True)
                yield found
                if number := int(signals.max()):
                    raise Interrupted("Stopped. The same command goes on from here.", number)

    def remember(
        self, stamps: np.ndarray, points: np.ndarray, folder: OutputFolder, cache: Path
    ) -> None:
        """Replaces the cached embeddings by these."""
        revision = self.summary.revision or ""
        folder.write_cache(self._file(cache), stamps=stamps, embeddings=points, revision=revision)

    def _file(self, cache: Path) -> Path:
        return cache / f"embeddings-{self.summary.fingerprint}.npz"


def _why_unreadable(examples: data.Examples, row: int) -> str:
    """Decodes an image again that failed in a loader, perhaps on another host."""
    try:
        load(examples.images, row)
    except UnreadableImage as error:
        return error.reason
    raise TrainingError(
        f"{examples.names[row]} could not be read, but it is not damaged. Check that every host "
        "has all the images, and run the same command again."
    )
