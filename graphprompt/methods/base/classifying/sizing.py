"""Fits a built-in backbone's first layers to the size of a new run's images."""

from gcr_jax.backbones.registry import options_for
from graphprompt.config import with_values
from graphprompt.config.loading import Schema
from graphprompt.methods.registry import stored_config
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import RunFolder


def with_sized_backbone(config: Schema, side: int) -> Schema:
    """Adds the model options that suit images of `side` px, unless the user has set them.

    With `model.init_from`, the options follow those weights instead, since weights fit only the
    layers that they were trained in.
    """
    model = config.model
    if not model.init_from:
        sized = options_for(model.name, side)
    elif (run := RunFolder(model.init_from)).exists():
        theirs, their_side = stored_config(run).model.options, stored_summary(run).image_shape()[0]
        sized = {key: theirs[key] for key in options_for(model.name, their_side) if key in theirs}
    else:  # the authors' checkpoints have the default layers
        sized = {}
    return with_values(config, "model", options=sized | model.options)
