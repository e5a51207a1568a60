"""A config's real training steps, with shapes in place of their state and batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphprompt.config import Config
from graphprompt.runtime.devices import check_batch_size
from graphprompt.runtime.errors import UserError
from graphprompt.tasks.gcr_step import GCRStage
from graphprompt.tasks.mae import MAEStage
from graphprompt.tasks.promptcal_affinity import AffinityStage
from graphprompt.tasks.promptcal_model import Embedder, stage_epochs
from graphprompt.tasks.promptcal_warmup import WarmupStage
from graphprompt.training.loop import mapped_step
from graphprompt.training.task import DataSummary, Stage


def stage_names(config: Config) -> list[str]:
    """The stages that take training steps."""
    if config.method != "promptcal":
        return [config.method]
    epochs = stage_epochs(config)
    if not any(epochs.values()):
        raise UserError(
            "This config trains nothing, so it has no step to plan. "
            "Set promptcal.stage1_epochs or promptcal.stage2_epochs above 0."
        )
    return [name for name, count in epochs.items() if count]


def abstract_step(
    config: Config, summary: DataSummary, name: str, devices: Sequence[Any]
) -> tuple[Any, tuple[Any, ...]]:
    """The function that the loop calls in stage `name`, and the shapes of its arguments."""
    check_batch_size(config.train.batch_size, len(devices))
    stage, shaped = _stage(config, summary, name), jax.ShapeDtypeStruct
    rows = (len(devices), config.train.batch_size // len(devices))
    batch = {
        "images": shaped(summary.image_shape(*rows, stage.views), np.uint8),
        "labels": shaped(rows, np.int32),
        "indices": shaped(rows, np.int32),
    }
    if name == "stage1" and config.promptcal.distill_source:  # the first epochs are the larger
        batch["distill"] = shaped(summary.image_shape(*rows), np.uint8)
    state = jax.eval_shape(lambda: stage.init(jax.random.key(0), {}))
    return mapped_step(stage, devices), (state, batch, shaped((len(devices), 4), np.uint32))


def _stage(config: Config, summary: DataSummary, name: str) -> Stage:
    if name == "gcr":
        return GCRStage(config, summary)
    if name == "mae":
        return MAEStage(config, summary)
    embedder = Embedder(config, summary)
    if name == "stage1":
        return WarmupStage(config, embedder, config.promptcal.stage1_epochs)
    return AffinityStage(config, embedder, len(summary.class_names))
