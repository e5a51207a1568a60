"""SimGCD's config section."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig, Role
from graphprompt.config.schema import Fraction, Section


class SimGCDConfig(Section):
    """SimGCD.

    Attributes:
        num_classes: A number, or `given` for the data set's own count.
        trainable_blocks: How many of the last blocks train, or `all`.
        head_hidden: The width of the projection's hidden layers.
        head_bottleneck: The width of its output.
        supervised_weight: λ, the supervised terms' share of the loss.
        entropy_weight: ε, the weight of the term that keeps all classes in use.
        self_temperature: The temperature of the self-supervised term.
        supervised_temperature: That of the supervised contrastive term.
        student_temperature: That of the predictions.
        teacher_temperature: That of the targets, at the end of their ramp.
        first_teacher_temperature: That of the targets at the start.
        teacher_ramp_epochs: The length of the ramp.
    """

    num_classes: PositiveInt | Literal["given"] = "given"
    trainable_blocks: NonNegativeInt | Literal["all"] = 1
    head_hidden: PositiveInt = 2048
    head_bottleneck: PositiveInt = 256

    supervised_weight: Fraction = 0.35
    entropy_weight: Annotated[NonNegativeFloat, Role.TUNED_TO_DATA] = 2.0
    self_temperature: PositiveFloat = 1.0
    supervised_temperature: PositiveFloat = 0.07
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: PositiveFloat = 0.04
    first_teacher_temperature: PositiveFloat = 0.07
    teacher_ramp_epochs: PositiveInt = 30


class Schema(BaseConfig):
    simgcd: SimGCDConfig = SimGCDConfig()
