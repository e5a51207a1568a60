"""SelEx's config section."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig, Role
from graphprompt.config.schema import Fraction, Section


class SelExConfig(Section):
    """SelEx.

    Attributes:
        num_classes: A number, or `given` for the data set's own count.
        trainable_blocks: How many of the last blocks train, or `all`.
        head_hidden: The width of the projection's hidden layers.
        head_bottleneck: The width of its bottleneck.
        head_outputs: The width of its output.
        supervised_weight: λ, the supervised terms' share of the loss.
        smoothing: The share of the self-supervised term's targets that does not go to the other
            view.
        self_temperature: The temperature of the self-supervised term.
        supervised_temperature: That of the other terms.
        level_epochs: A coarser level of clusters joins after every so many epochs.
        balance: Whether k-means begins with clusters of equal size.
        kmeans_restarts: The runs of k-means in an evaluation.
    """

    num_classes: PositiveInt | Literal["given"] = "given"
    trainable_blocks: NonNegativeInt | Literal["all"] = 2
    head_hidden: PositiveInt = 2048
    head_bottleneck: PositiveInt = 256
    head_outputs: PositiveInt = 65536

    supervised_weight: Fraction = 0.35
    smoothing: Annotated[Fraction, Role.TUNED_TO_DATA] = 0.75
    self_temperature: Annotated[PositiveFloat, Role.TUNED_TO_DATA] = 0.25
    supervised_temperature: PositiveFloat = 0.07
    level_epochs: PositiveInt = 10
    balance: Annotated[bool, Role.TUNED_TO_DATA] = True
    kmeans_restarts: Annotated[PositiveInt, Role.EVALUATION] = 10


class Schema(BaseConfig):
    selex: SelExConfig = SelExConfig()
