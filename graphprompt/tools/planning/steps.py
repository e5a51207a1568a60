"""A config's real training steps, with shapes in place of their state and batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphprompt.methods import Config, method_class
from graphprompt.methods.base.protocol import stage_of
from graphprompt.runtime.devices import check_batch_size
from graphprompt.runtime.errors import UserError
from graphprompt.training.loop import mapped_step
from graphprompt.training.task import DataSummary


def stage_names(config: Config, summary: DataSummary) -> list[str]:
    """The stages that take training steps."""
    method = method_class(config.method)(config, summary)
    if not any(method.epochs.values()):
        keys = method.instead.get("train.epochs", "train.epochs")
        raise UserError(f"This config trains nothing, so it has no step to plan. Raise {keys}.")
    return [name for name, count in method.epochs.items() if count]


def abstract_step(
    config: Config, summary: DataSummary, name: str, devices: Sequence[Any]
) -> tuple[Any, tuple[Any, ...]]:
    """The function that the loop calls in stage `name`, and the shapes of its arguments."""
    check_batch_size(config.train.batch_size, len(devices))
    stage = stage_of(method_class(config.method)(config, summary), name, {})
    shaped = jax.ShapeDtypeStruct
    rows = (len(devices), config.train.batch_size // len(devices))
    batch = {
        "images": shaped(summary.image_shape(*rows, stage.views), np.uint8),
        "labels": shaped(rows, np.int32),
        "indices": shaped(rows, np.int32),
    }
    batch |= dict.fromkeys(stage.extra_images, shaped(summary.image_shape(*rows), np.uint8))
    state = jax.eval_shape(lambda: stage.init(jax.random.key(0), {}))
    step = mapped_step(stage, devices, config.train.precision)
    return step, (state, batch, shaped((len(devices), 4), np.uint32))
