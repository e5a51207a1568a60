"""The config section of masked pre-training."""

from typing import Annotated

from pydantic import Field

from graphprompt.config import BaseConfig
from graphprompt.config.schema import Section


class MAEConfig(Section):
    """Masked pre-training.

    Attributes:
        mask_ratio: The share of the patches that is hidden.
    """

    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75


class Schema(BaseConfig):
    mae: MAEConfig = MAEConfig()
