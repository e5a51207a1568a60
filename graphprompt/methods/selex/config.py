"""SelEx's config section."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from graphprompt.config import BaseConfig, Role
from graphprompt.config.schema import Fraction, Section


class SelExConfig(Section):
    """SelEx, which uses a hierarchy of clusters as labels for contrastive learning.

    Attributes:
        num_classes: The number of classes, known and novel together, or `given` for the data set's
            own count. A partly labelled folder needs a number.
        trainable_blocks: How many of the encoder's last blocks train, or `all`.
        head_hidden: The width of the projection head's hidden layers.
        head_bottleneck: The width of the projection head's bottleneck.
        head_outputs: The width of the projection head's output.
        supervised_weight: λ, the weight of the terms that use labels or clusters, from 0 to 1. The
            self-supervised term gets 1 − λ.
        smoothing: The fraction of the self-supervised target that is spread over other images
            instead of the image's other view, from 0 to 1.
        self_temperature: The temperature of the self-supervised term.
        supervised_temperature: The temperature of the terms that use labels or clusters.
        level_epochs: The number of epochs after which each next, coarser level of clusters joins
            the loss.
        balance: Whether the first phase of k-means pushes the clusters towards equal sizes.
        kmeans_restarts: How many times k-means runs in an evaluation. The best result is kept.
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
