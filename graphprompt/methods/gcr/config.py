"""GCR's config section."""

from typing import Annotated, Literal, Self

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from graphprompt.config import BaseConfig, Needs
from graphprompt.config.schema import (
    Fraction,
    Section,
    Taps,
    is_path_or_repository,
)

Weighting = Literal[
    "equal", "linear", "sqrt", "squared", "cosine", "arccos", "adaptive", "adaptive_hard"
]
_SEMIAG = Needs("gcr.unlabelled", "semiag")


class GCRConfig(Section):
    """Graph consistency regularisation.

    Attributes:
        weight: λ, the weight of the GCR term. At 0 no graph is computed.
        placement: The active taps: `early`, `mid`, `late`, `early+mid`, `mid+late`, `early+late`,
            `full`, or a list such as `[stage4,pool]`.
        weighting: How the taps are weighted: `equal`, `linear`, `sqrt`, `squared`, `cosine`,
            `arccos`, `adaptive` or `adaptive_hard`.
        reduction: `mean` or `sum` over the pairs. The sum needs a far smaller λ.
        similarity: `cosine` or `rbf`, for the feature graphs.
        stop_target_gradient: Treats the prediction graph as fixed.
        stop_weight_gradient: Treats adaptive weights as fixed.
        frozen_blocks: How many of a pretrained model's first blocks stay as they are, with a ViT's
            patch embedding. `all` trains the head alone.
        unlabelled: `drop` trains without the unlabelled images. `confident` and `semiag` guess
            their pairs. With `unpaired`, the control, they reach only batch norm.
        confidence: With `confident`, the least probability that counts as a label.
        memory_size: With `semiag`, how many earlier embeddings are kept.
        neighbours: SemiAG's K. By default it is the memory's size / (4 · classes).
        quantile: SemiAG's threshold.
    """

    weight: NonNegativeFloat = 1.0
    placement: Taps = "late"
    weighting: Weighting = "adaptive"
    reduction: Literal["mean", "sum"] = "mean"
    similarity: Literal["cosine", "rbf"] = "cosine"
    stop_target_gradient: bool = True
    stop_weight_gradient: bool = True
    frozen_blocks: NonNegativeInt | Literal["all"] = 0

    unlabelled: Literal["drop", "unpaired", "confident", "semiag"] = "drop"
    confidence: Annotated[Fraction, Needs("gcr.unlabelled", "confident")] = 0.95
    memory_size: Annotated[PositiveInt, _SEMIAG] = 512
    neighbours: Annotated[PositiveInt | None, _SEMIAG] = None
    quantile: Annotated[Fraction, _SEMIAG] = 0.5


class Schema(BaseConfig):
    gcr: GCRConfig = GCRConfig()

    @model_validator(mode="after")
    def _frozen_blocks_are_pretrained(self) -> Self:
        is_pretrained = is_path_or_repository(self.model.name)
        if self.method == "gcr" and self.gcr.frozen_blocks and not is_pretrained:
            raise ValueError(
                "gcr.frozen_blocks needs a pretrained model, such as "
                "model.name=timm/resnet18.a1_in1k"
            )
        return self

    @model_validator(mode="after")
    def _unlabelled_images_fit(self) -> Self:
        mode = self.gcr.unlabelled
        if self.method != "gcr" or mode == "drop":
            return self
        if self.train.mixup or self.train.cutmix or self.data.sampler != "shuffle":
            raise ValueError(
                f"gcr.unlabelled={mode} draws half-labelled batches and cannot blend their "
                "targets. Set train.mixup=0 train.cutmix=0 data.sampler=shuffle"
            )
        return self
