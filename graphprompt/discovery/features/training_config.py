"""The config values that `discover` trains with, chosen for the model and the amount of data."""

import math
from collections.abc import Sequence

import jax

from graphprompt.config.loading import read_values
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods import Config
from graphprompt.methods.base.discovering.token_store import DTYPE
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary

_STORED_PRESET = "promptcal/stored"
_STORED_STEPS, _MOST_EPOCHS = 300, 30
_FRESH_STAGE1_STEPS = 120  # what promptcal/dinov2 takes on 2,000 images


def stored_recipe(overrides: Sequence[str], summary: DataSummary) -> list[str]:
    """Returns the overrides that train from stored tokens, or [] if that is not possible.

    They also limit the number of training images to what fits in `store.gigabytes`.
    """
    values = read_values(_STORED_PRESET)
    own = ("method", "data.source", "model.name", "promptcal.clusterer")
    recipe = [f"{key}={value}" for key, value in values.items() if key not in own]
    try:
        config = discovery_config(overrides, recipe)
        method = PromptCAL(config, summary)
    except UserError:  # for example, the model is a ResNet, or every block is trainable
        return []
    if not method.encoding.plain_blocks or config.promptcal.stage1_from or jax.process_count() > 1:
        return []
    view = DTYPE.itemsize * math.prod(method.encoding.token_shape)
    room = int(config.store.gigabytes * 1e9) // (config.store.views * view)
    limit = min(room, config.data.limit or room)
    return [*recipe, f"data.limit={max(limit, config.train.batch_size)}"]


def fitted_overrides(config: Config, train_size: int, classes: int) -> list[str]:
    """Fits the batch size and the epochs to the data. Fewer images get more epochs."""
    devices = jax.device_count()
    batch_size = max(min(config.train.batch_size, train_size // 2) // devices, 1) * devices
    steps = max(train_size // batch_size, 1)
    fitted = [f"train.batch_size={batch_size}", f"promptcal.num_classes={min(classes, train_size)}"]
    if not config.store.views:
        epochs = min(max(math.ceil(_FRESH_STAGE1_STEPS / steps), 4), 10)
        return [
            *fitted,
            f"promptcal.stage1_epochs={epochs}",
            f"promptcal.stage2_epochs={epochs // 2}",
        ]
    epochs = min(max(round(_STORED_STEPS / steps), 1), _MOST_EPOCHS)
    memory = min(config.promptcal.memory_size or train_size, max(train_size, 2 * batch_size))
    return [
        *fitted,
        f"promptcal.stage{2 if config.promptcal.stage2_epochs else 1}_epochs={epochs}",
        f"promptcal.affinity_ramp_epochs={epochs / 8}",
        f"promptcal.memory_size={memory}",
    ]
