"""SimGCD's config section."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig
from graphprompt.config.schema import Fraction, Section


class SimGCDConfig(Section):
    num_classes: PositiveInt | Literal["given"] = "given"
    trainable_blocks: NonNegativeInt | Literal["all"] = 1
    head_hidden: PositiveInt = 2048
    head_bottleneck: PositiveInt = 256

    supervised_weight: Fraction = 0.35
    entropy_weight: NonNegativeFloat = 2.0
    self_temperature: PositiveFloat = 1.0
    supervised_temperature: PositiveFloat = 0.07
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: PositiveFloat = 0.04
    first_teacher_temperature: PositiveFloat = 0.07
    teacher_ramp_epochs: PositiveInt = 30


class Schema(BaseConfig):
    simgcd: SimGCDConfig = SimGCDConfig()
