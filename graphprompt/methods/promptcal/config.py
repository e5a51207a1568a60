"""PromptCAL's config section."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from graphprompt.config import BaseConfig, Needs, Role
from graphprompt.config.schema import Fraction, Imported, Location, Section, Taps

_SEMIAG = Needs("promptcal.affinity", "semiag")


class PromptCALConfig(Section):
    stage1_epochs: NonNegativeInt = 10
    stage2_epochs: NonNegativeInt = 5
    stage1_from: Annotated[Location | None, Role.EARLIER_RUN] = None
    num_classes: Annotated[PositiveInt | Literal["given", "auto"], Role.EVALUATION] = "given"

    prompts: NonNegativeInt = 5
    supervised_prompts: PositiveInt = 2
    trainable_blocks: NonNegativeInt | Literal["all"] = 1
    rewind: Fraction = 0.0
    head_hidden: PositiveInt = 2048
    head_bottleneck: PositiveInt = 256
    head_outputs: PositiveInt = 65536

    supervised_weight: Fraction = 0.35
    prompt_weight: NonNegativeFloat = 0.35
    affinity_weight: Fraction = 0.6
    affinity_ramp_epochs: NonNegativeFloat = 2.0
    self_temperature: PositiveFloat = 1.0
    supervised_temperature: PositiveFloat = 0.07
    affinity_temperature: PositiveFloat = 0.07

    affinity: Literal["semiag", "neighbours", "ranking"] = "semiag"
    memory_size: PositiveInt | None = None
    neighbours: Annotated[PositiveInt | None, Role.TUNED_TO_DATA] = None
    negatives: PositiveInt | None = None
    teacher_momentum: Fraction | None = None
    quantile: Annotated[Fraction, _SEMIAG, Role.TUNED_TO_DATA] = 0.5
    diffusion_steps: Annotated[NonNegativeInt, _SEMIAG] = 1
    ranking_top: Annotated[PositiveInt, Needs("promptcal.affinity", "ranking")] = 5

    gcr_weight: NonNegativeFloat = 0.0
    gcr_placement: Taps = "late"

    distill_source: str | None = None
    distill_path: Annotated[Location | None, Role.FREE] = None
    distill_epochs: PositiveInt = 5

    clusterer: Annotated[
        Literal["kmeans", "plain_kmeans", "graph"] | Imported, Role.EVALUATION, Role.IMPORTED
    ] = "kmeans"
    kmeans_restarts: Annotated[PositiveInt, Role.EVALUATION] = 10

    @model_validator(mode="after")
    def _prompts_suffice(self) -> Self:
        if 0 < self.prompts < self.supervised_prompts:
            raise ValueError(
                f"supervised_prompts ({self.supervised_prompts}) exceeds prompts ({self.prompts})"
            )
        return self

    @model_validator(mode="after")
    def _gcr_has_a_graph(self) -> Self:
        if self.gcr_weight and (self.affinity != "semiag" or not self.stage2_epochs):
            raise ValueError(
                "gcr_weight aligns blocks with SemiAG's graph, so it needs affinity=semiag and "
                "stage2_epochs above 0"
            )
        return self


class Schema(BaseConfig):
    promptcal: PromptCALConfig = PromptCALConfig()
