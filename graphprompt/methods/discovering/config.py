"""What the schemas of the category-discovery methods share."""

import os
from typing import Any

from pydantic import ValidationInfo, field_validator

from graphprompt.config.schema import SCRATCH, ModelConfig


def resolving_model_folder(method: str) -> Any:
    """A validator that, for this method, makes a folder in `model.name` an absolute path."""

    def resolve(model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        folder = os.path.expanduser(model.name)
        if info.data.get("method") == method and folder != SCRATCH and os.path.isdir(folder):
            return model.model_copy(update={"name": os.path.realpath(folder)})
        return model

    return field_validator("model")(resolve)
