"""The config section of masked pre-training."""

from typing import Annotated

from pydantic import Field

from graphprompt.config import BaseConfig
from graphprompt.config.schema import Section


class MAEConfig(Section):
    """Pre-training with a masked autoencoder.

    Attributes:
        mask_ratio: The fraction of each image's patches that is hidden, strictly between 0 and 1.
    """

    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75


class Schema(BaseConfig):
    mae: MAEConfig = MAEConfig()
