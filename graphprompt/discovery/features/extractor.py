"""Embeds the user's images, and caches the embeddings for each file and model."""

import contextlib
import dataclasses
import functools
import json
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
from graphprompt.data.files import map_in_threads
from graphprompt.data.images import DECODING, FileImages, UnreadableImage, has_new_pixels
from graphprompt.discovery.features.earlier_encoders import as_in_version_0_1
from graphprompt.discovery.features.host_jobs import EmbeddingJob, FrozenModel, TrainedModel
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.project.folder import OutputFolder, digest
from graphprompt.discovery.project.migration import format_1_stamps
from graphprompt.discovery.project.state import UNKNOWN_CONTENT
from graphprompt.methods import Config, parse_config, stored_config
from graphprompt.methods.base.discovering.embedder import Embedder
from graphprompt.methods.base.pretrained import (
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


class _ImagesOfKnownShape(FileImages):
    """Image files whose aspect ratios are already known, so that no file has to be opened."""

    def __init__(self, images: ImageSet) -> None:
        super().__init__(images.root, images.examples.names)
        self._ratios = images.aspect_ratios

    def aspect_ratio(self, index: int) -> float:
        return float(self._ratios[index])


class Extractor:
    """A model that embeds images. It loads its weights only if some image is not in the cache."""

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
    def for_images(cls, config: Config, images: ImageSet) -> Self:
        """Returns the pretrained model, with preprocessing that suits these images' shapes."""
        examples = dataclasses.replace(images.examples, images=_ImagesOfKnownShape(images))
        dataset = data.Dataset("folder", (), examples)
        return cls.frozen(config, pretrained_pipeline(dataset, config)[0])

    @classmethod
    def frozen(
        cls, config: Config, preprocessing: data.Preprocessing, revision: str | None = None
    ) -> Self:
        """Returns the pretrained model. If `revision` is given, other weights are refused."""
        config = with_values(
            config, "promptcal", stage1_epochs=0, stage2_epochs=0, stage1_from=None
        )
        encoder = load_named(config, revision)
        # If version 0.1 built this model differently, its cache must not be reused.
        changes = [encoder.record()] if as_in_version_0_1(encoder) != encoder else []
        name = fingerprint(config, preprocessing, *changes)
        summary = DataSummary((), 0, 0, preprocessing, name, **identity(encoder))
        return cls(config, summary, lambda: backbone_variables(encoder)["params"]["backbone"])

    @classmethod
    def trained(cls, run: RunFolder) -> Self:
        def weights() -> Tree:
            return variables_of(load_checkpoint(run).weights())["params"]["backbone"]

        return cls(stored_config(run), stored_summary(run), weights, run)

    def to_job(self) -> FrozenModel | TrainedModel:
        """Describes this model, so that another host can load it."""
        if self._run:
            return TrainedModel(run=str(self._run))
        return FrozenModel(config=dump_config(self.config), summary=self.summary.to_dict())

    @classmethod
    def from_job(cls, model: FrozenModel | TrainedModel) -> Self:
        if isinstance(model, TrainedModel):
            return cls.trained(RunFolder(model.run))
        config = parse_config(model.config, "the first host's config")
        summary = DataSummary.from_dict(model.summary)
        return cls.frozen(config, summary.preprocessing, summary.revision)

    @functools.cached_property
    def variables(self) -> Tree:
        return {"params": {"backbone": self._weights()}}

    def seconds_per_image(self, *, as_in_training: bool) -> float:
        """Measures a forward pass, in the numerical precision of training or of embedding."""
        embedder = Embedder(self.method) if as_in_training else self._embedder
        pixels = np.zeros(self.summary.image_shape(embedder.batch_size), np.uint8)
        forward = functools.partial(embedder, embedder.place(self.variables), pixels)
        forward()  # compiles
        return min(timeit.repeat(forward, number=1, repeat=2)) / len(pixels)

    def embed(
        self, images: ImageSet, folder: OutputFolder, cache: Path
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Returns an embedding for each image, and the error of each unreadable image by row.

        Cached embeddings are reused. New ones are saved every minute, so a stopped run can resume.
        """
        points = np.zeros((len(images.contents), self.method.encoder.width), np.float32)
        done = np.zeros(len(points), bool)

        def save() -> None:
            self.remember(images.contents[done], points[done], folder, cache)

        stored, revision = folder.read_cache(self._file(cache)), self.summary.revision or ""
        if stored and str(stored.get("revision", revision)) == revision:
            is_old = "stamps" in stored
            keys = (
                format_1_stamps(images.root, images.examples.names) if is_old else images.contents
            )
            cached = stored["stamps" if is_old else "contents"].tolist()
            places = {key: place for place, key in enumerate(cached) if key != UNKNOWN_CONTENT}
            there = np.array([places.get(key, -1) for key in keys.tolist()])
            if is_outdated := "decoding" not in stored:
                there[_with_new_pixels(images, np.flatnonzero(there >= 0))] = -1
            points[there >= 0], done[there >= 0] = stored.pop("embeddings")[there[there >= 0]], True
            if is_old or is_outdated:
                save()
        if done.all():
            return points, {}
        todo, saved_at = np.flatnonzero(~done), time.monotonic()
        side = self.summary.preprocessing.image_size
        others = f"; {done.sum():,} more are cached" if done.any() else ""
        say(f"embedding {len(todo):,} images at {side} px{others}")
        size = self._embedder.batch_size

        def job() -> Job:
            listing, model, rows = images.to_job(), self.to_job(), todo.tolist()
            return EmbeddingJob(
                images=listing, model=model, rows=rows, batch_size=size
            ).model_dump()

        with shared(job) as is_shared:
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
        """Yields each batch's embeddings and a mask of its unreadable images.

        The last batch is padded. If `is_shared`, every host embeds `batch_size` images of each
        batch and gets all the results, and a signal to any host stops all of them after the same
        batch.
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
        self, contents: np.ndarray, points: np.ndarray, folder: OutputFolder, cache: Path
    ) -> None:
        """Replaces this model's cache with these embeddings, keyed by their files' digests."""
        file, revision = self._file(cache), self.summary.revision or ""
        arrays = {"contents": contents, "embeddings": points}
        folder.write_cache(file, **arrays, revision=revision, decoding=DECODING)

    def _file(self, cache: Path) -> Path:
        return cache / f"embeddings-{self.summary.fingerprint}.npz"


def fingerprint(config: Config, preprocessing: data.Preprocessing, *extras: object) -> str:
    """Returns the name of a frozen model's cache.

    The name must stay as the first release computed it, so the weights' revision is stored inside
    the cache instead.
    """
    key = [config.model.name, config.train.precision, preprocessing.to_dict(), *extras]
    if (local := Path(config.model.name)).is_dir():
        files = sorted(file for file in local.iterdir() if file.is_file())
        key += [f"{file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    return digest(json.dumps(key).encode())


def _with_new_pixels(images: ImageSet, rows: np.ndarray) -> np.ndarray:
    """Returns those `rows` whose files an earlier release decoded to different pixels."""
    paths = [str(images.root / images.examples.names[row]) for row in rows]
    answers = map_in_threads(has_new_pixels, paths)
    bar = progress_bar(
        iterable=answers, total=len(paths), desc="checking the cache", delay=2, leave=False
    )
    return rows[np.array(list(bar), bool)]


def _why_unreadable(examples: data.Examples, row: int) -> str:
    """Finds out why a loader, perhaps on another host, failed on an image, by decoding it again."""
    try:
        load(examples.images, row)
    except UnreadableImage as error:
        return error.reason
    raise TrainingError(
        f"{examples.names[row]} could not be read, but it is not damaged. Check that every host "
        "has all the images, and run the same command again."
    )
