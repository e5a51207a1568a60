"""SimGCD's config section."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig, Role
from graphprompt.config.schema import Fraction, Section


class SimGCDConfig(Section):
    """SimGCD, which trains a classifier over known and novel classes by self-distillation.

    Attributes:
        num_classes: The number of classes, known and novel together, or `given` for the data set's
            own count. A partly labelled folder needs a number.
        trainable_blocks: How many of the encoder's last blocks train, or `all`.
        head_hidden: The width of the projection head's hidden layers.
        head_bottleneck: The width of the projection head's output.
        supervised_weight: λ, the weight of the supervised terms, from 0 to 1. The unsupervised
            terms get 1 − λ.
        entropy_weight: ε, the weight of the term that keeps the batch's mean prediction near
            uniform, so that all classes stay in use.
        self_temperature: The temperature of the self-supervised contrastive term.
        supervised_temperature: The temperature of the supervised contrastive term.
        student_temperature: The temperature of the classifier's predictions.
        teacher_temperature: The final temperature of the self-distillation targets.
        first_teacher_temperature: The temperature of those targets in the first epoch.
        teacher_ramp_epochs: The number of epochs over which the targets' temperature moves linearly
            from its first value to its final one.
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
