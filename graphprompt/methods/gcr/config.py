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
    """Graph consistency regularisation. A tap is a layer whose activations GCR reads.

    Attributes:
        weight: λ, the weight of the GCR term. 0 trains the plain baseline, and computes no graphs.
        placement: Which taps to regularise: a third of them (`early`, `mid` or `late`), two thirds
            (`early+mid`, `mid+late` or `early+late`), all (`full`), or a list of names such as
            `[stage4,pool]`.
        weighting: How the taps' losses are weighted. `equal` weights them alike. `linear`, `sqrt`,
            `squared`, `cosine` and `arccos` are functions of a tap's depth. `adaptive` favours taps
            with a low loss, and `adaptive_hard` those with a high loss.
        reduction: Whether a tap's loss is the `mean` or the `sum` over pairs of images. The sum
            needs a far smaller λ.
        similarity: The similarity in the feature graphs: `cosine` or `rbf`.
        stop_target_gradient: Whether to stop the gradient through the prediction graph.
        stop_weight_gradient: Whether to stop the gradient through adaptive tap weights.
        frozen_blocks: How many of a pretrained model's first blocks are frozen, together with a
            ViT's patch embedding. `all` trains only the head.
        unlabelled: What to do with unlabelled images. `drop` leaves them out. `confident` pairs
            them by confident predictions, and `semiag` by PromptCAL's SemiAG. `unpaired` is a
            control in which they affect only batch norm. All but `drop` draw half-labelled batches,
            and rule out Mixup, CutMix and the class-balanced sampler.
        confidence: With `unlabelled=confident`, the lowest probability at which a prediction counts
            as a label, from 0 to 1.
        memory_size: With `unlabelled=semiag`, how many embeddings of earlier batches are kept.
        neighbours: With `unlabelled=semiag`, the number of nearest neighbours, K. The default is
            `memory_size` / (4 · classes).
        quantile: With `unlabelled=semiag`, the quantile of the above-average affinities that a pair
            must exceed to be a pseudo-positive, from 0 to 1.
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
