"""Our side of each case: the steps that `graphprompt train` runs, and the public kernels."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import promptcal_jax
from benchmarks import inputs
from benchmarks.harness import Work
from graphprompt.config import flatten
from graphprompt.data import Preprocessing
from graphprompt.methods import load_config
from graphprompt.methods.base.discovering.embedder import Embedder
from graphprompt.methods.base.protocol import Method
from graphprompt.methods.gcr.method import GCR
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.devices import replicate
from graphprompt.training.loop import mapped_step
from graphprompt.training.task import DataSummary, Stage, Tree, variables_of

_RECIPE = [
    "train.precision=float32",
    "optimizer.schedule=constant",
    "optimizer.warmup_epochs=0",
    f"optimizer.learning_rate={inputs.LEARNING_RATE}",
    f"optimizer.momentum={inputs.MOMENTUM}",
    f"optimizer.weight_decay={inputs.WEIGHT_DECAY}",
]


def gcr(folder: Path, model: str, batch: int, side: int, taps: str | None = "full") -> Work:
    settings = [f"model.name={model}", f"gcr.placement={taps}" if taps else "gcr.weight=0"]
    method = GCR(load_config("gcr/cifar100", [*_RECIPE, *settings]), _summary(side))
    stage = method.stage("gcr", {})
    state = jax.device_get(jax.jit(stage.init)(jax.random.key(0), {}))
    np.savez(folder / "weights.npz", **flatten(state["params"]))
    return _training(method, stage, state, inputs.images(batch, side), inputs.labels(batch))


def promptcal(
    folder: Path, batch: int, side: int, vit: Sequence[Any], sizes: dict[str, int]
) -> Work:
    settings = [f"promptcal.{key}={value}" for key, value in sizes.items()]
    settings.append("promptcal.affinity_ramp_epochs=0")
    config = load_config("promptcal/cifar100", [*_RECIPE, *settings])
    shape = promptcal_jax.ViTShape(*vit)
    method = PromptCAL(config, _summary(side, shape))
    stage = method.stage("stage2", {})
    state = jax.device_get(jax.jit(stage.init)(jax.random.key(0), {}))
    np.savez(folder / "weights.npz", **flatten(variables_of(state)["params"]))
    size = sizes["memory_size"]
    for name, memory in state["memory"].items():
        stored: Any = inputs.embeddings(size, shape.width), inputs.labels(size, 0.5)
        state["memory"][name] = promptcal_jax.Memory(
            stored[0], stored[1], ~memory.filled, memory.cursor
        )
    return _training(method, stage, state, inputs.images(batch, side, 2), inputs.labels(batch, 0.5))


def embed(folder: Path, model: str, batch: int, side: int, precision: str) -> Work:
    """Embeds a batch of images as `discover` does."""
    encoder, images = promptcal_jax.load_encoder(model), inputs.images(batch, side)[:, 0]
    frozen = ["promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0"]
    config = load_config("promptcal/dinov2", [*frozen, f"train.precision={precision}"])
    summary = dataclasses.replace(_summary(side), encoder=encoder.record())
    embedder = Embedder(PromptCAL(config, summary))
    placed = embedder.place({"params": {"backbone": encoder.variables()["params"]}})
    size = math.gcd(batch, embedder.batch_size)
    return lambda: np.concatenate([embedder(placed, x) for x in np.split(images, batch // size)])


def semiag(folder: Path, batch: int, memory: int, width: int, k: int) -> Work:
    nodes, labels = inputs.embeddings(batch + memory, width), inputs.labels(batch + memory, 0.5)
    arguments = jax.device_put((nodes[:batch], labels[:batch], nodes[batch:], labels[batch:]))
    run = jax.jit(functools.partial(promptcal_jax.semiag, k=k, quantile=0.5))
    return lambda: int(np.asarray(run(*arguments)).sum())


def kmeans(folder: Path, count: int, width: int) -> Work:
    points, labels = inputs.embeddings(count, width), np.full(count, -1)
    run = functools.partial(promptcal_jax.semi_supervised_kmeans, jax.random.key(0), restarts=10)
    trials = 2 + int(np.log(inputs.CLASSES))  # scikit-learn's candidates for each centre
    return lambda: float(run(points, labels, inputs.CLASSES, seeding_trials=trials).inertia)


def _summary(side: int, vit: Any = None) -> DataSummary:
    names = tuple(map(str, range(inputs.CLASSES)))
    pixels = Preprocessing(side, inputs.MEAN, inputs.STD)
    return DataSummary(
        names, len(names), 50_000, pixels, "", vit and promptcal_jax.ViTEncoder(vit).record()
    )


def _training(
    method: Method, stage: Stage, state: Tree, images: np.ndarray, labels: np.ndarray
) -> Work:
    """Returns the work of one training step, on a single device like the peer's."""
    step = method.compile(mapped_step(stage, jax.local_devices()[:1]))
    steps = itertools.count()
    rows = {"images": images, "labels": labels, "indices": np.arange(len(labels), dtype=np.int32)}
    batch = {name: x[None] for name, x in rows.items()}
    state = replicate(state) if jax.device_count() == 1 else state

    def work() -> float:
        nonlocal state
        state, output, _ = step(state, batch, np.array([[0, next(steps), 0, 0]], np.uint32))
        jax.block_until_ready(state)
        return float(output.scalars["loss"])

    return work
