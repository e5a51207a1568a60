"""What the schemas of the category-discovery methods share."""

from typing import Any

from pydantic import ValidationInfo, field_validator

from graphprompt.config.schema import SCRATCH, ModelConfig, with_absolute_folders


def resolving_model_folder(method: str) -> Any:
    """A validator that, for this method, makes a folder in `model.name` an absolute path."""

    def resolve(model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        if info.data.get("method") != method or model.name == SCRATCH:
            return model
        return model.model_copy(update={"name": with_absolute_folders(model.name)})

    return field_validator("model")(resolve)
