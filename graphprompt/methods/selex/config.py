"""SelEx's config section."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig, Role
from graphprompt.config.schema import Fraction, Section


class SelExConfig(Section):
    num_classes: PositiveInt | Literal["given"] = "given"
    trainable_blocks: NonNegativeInt | Literal["all"] = 2
    head_hidden: PositiveInt = 2048
    head_bottleneck: PositiveInt = 256
    head_outputs: PositiveInt = 65536

    supervised_weight: Fraction = 0.35
    smoothing: Fraction = 0.75
    self_temperature: PositiveFloat = 0.25
    supervised_temperature: PositiveFloat = 0.07
    level_epochs: PositiveInt = 10
    balance: bool = True
    kmeans_restarts: Annotated[PositiveInt, Role.EVALUATION] = 10


class Schema(BaseConfig):
    selex: SelExConfig = SelExConfig()
