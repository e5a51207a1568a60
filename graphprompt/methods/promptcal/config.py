"""PromptCAL's config section."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from graphprompt.config import BaseConfig, Needs, Role
from graphprompt.config.schema import Fraction, Imported, Location, Section, Taps

_SEMIAG = Needs("promptcal.affinity", "semiag")


class PromptCALConfig(Section):
    """PromptCAL's two stages.

    Attributes:
        stage1_epochs: The length of the contrastive warm-up.
        stage2_epochs: The length of contrastive affinity learning.
        stage1_from: A run from which to take stage 1.
        num_classes: A number, `given` for the data set's own count, or `auto` to estimate it. A
            partly labelled folder has no count to give, so there it is estimated.
        prompts: The learned tokens in each block. An encoder that already has prompts keeps its
            own.
        supervised_prompts: How many of them form the prompt branch.
        trainable_blocks: How many of the last blocks train. `all` also trains the embedding and the
            final norm.
        rewind: A stage's last step takes those blocks this share of the way back to their first
            weights. The paper does not do this.
        head_hidden: The width of each head's hidden layers.
        head_bottleneck: The width of its bottleneck.
        head_outputs: The width of its output.
        supervised_weight: α, the supervised term's share of a branch's loss.
        prompt_weight: γ, the weight of the prompt branch beside the class token's.
        affinity_weight: β, the affinity term's share of stage 2's unsupervised loss.
        affinity_ramp_epochs: The epochs over which β rises from 0.
        self_temperature: The temperature of the self-supervised term.
        supervised_temperature: That of the supervised term.
        affinity_temperature: That of the affinity term.
        affinity: How positives are guessed: `semiag`, or the ablations `neighbours` and `ranking`.
        memory_size: By default the power of two nearest to half of the training images, from two
            batches up to 4,096.
        neighbours: SemiAG's K. By default it is the memory's size / (4 · classes), with the count
            that stage 1 used.
        negatives: A row's negatives and guessed positives together. By default a quarter of the
            memory.
        teacher_momentum: By default 1 − 4 / the steps of stage 2, kept between 0.99 and 0.999.
        quantile: SemiAG's threshold.
        diffusion_steps: SemiAG's steps of diffusion.
        ranking_top: With `ranking`, how many of the largest coordinates must agree.
        gcr_weight: λ of a GCR term in stage 2, which aligns blocks with SemiAG's graph.
        gcr_placement: Its blocks: as `gcr.placement`, or a list such as `[block_10,block_11]`,
            counted from 0.
        distill_source: A data source on whose images stage 1 distils the pretrained model (INKD).
        distill_path: That source's folder.
        distill_epochs: How long the distillation lasts.
        clusterer: `kmeans` (semi-supervised), `plain_kmeans`, `graph`, or your own class as
            `module:name`. It serves evaluation and prediction.
        kmeans_restarts: The runs of k-means, of which the best is kept.
    """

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
    memory_size: Annotated[PositiveInt | None, Role.TUNED_TO_DATA] = None
    neighbours: Annotated[PositiveInt | None, Role.TUNED_TO_DATA] = None
    negatives: Annotated[PositiveInt | None, Role.TUNED_TO_DATA] = None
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
