"""PromptCAL's config section."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from graphprompt.config import BaseConfig, Needs, Role
from graphprompt.config.schema import Fraction, Location, Section, Taps

_SEMIAG = Needs("promptcal.affinity", "semiag")


class PromptCALConfig(Section):
    """PromptCAL: a contrastive warm-up (stage 1), then contrastive affinity learning (stage 2).

    Attributes:
        stage1_epochs: The number of epochs of stage 1. With 0, the starting weights are only
            evaluated.
        stage2_epochs: The number of epochs of stage 2. 0 skips it.
        stage1_from: The folder of a run whose stage 1 is used instead of training one. It must have
            the same split and architecture.
        num_classes: The number of classes, known and novel together: a number, `given` for the data
            set's own count, or `auto` to estimate it. A partly labelled folder has no count of its
            own, so there `given` also estimates it.
        prompts: The number of learned prompt tokens in each block of a ViT, or 0 for none. An
            encoder that already has prompts keeps its own.
        supervised_prompts: How many of the prompts are averaged to form the prompt branch, which
            has its own losses. At most `prompts`.
        trainable_blocks: How many of the encoder's last blocks train. `all` also trains the patch
            embedding and the final norm.
        rewind: At the end of each stage, the trainable blocks move this fraction of the way back to
            their weights at its start, from 0 to 1. The paper does not do this.
        head_hidden: The width of the hidden layers of each projection head.
        head_bottleneck: The width of each projection head's bottleneck.
        head_outputs: The width of each projection head's output.
        supervised_weight: α, the weight of the supervised term in a branch's loss, from 0 to 1. The
            unsupervised terms get 1 − α.
        prompt_weight: γ, the weight of the prompt branch's loss. The class token's has weight 1.
        affinity_weight: β, the weight of the affinity term in stage 2's unsupervised loss, from 0
            to 1. The self-supervised term gets 1 − β.
        affinity_ramp_epochs: The number of epochs over which β rises linearly from 0.
        self_temperature: The temperature of the self-supervised term.
        supervised_temperature: The temperature of the supervised term.
        affinity_temperature: The temperature of the affinity term.
        affinity: How stage 2 finds pseudo-positives: `semiag` (semi-supervised affinity
            generation), or the paper's ablations `neighbours` (nearest neighbours) and `ranking`
            (ranking statistics).
        memory_size: How many of the teacher's past embeddings stage 2 keeps. The default is the
            power of two nearest to half of the training images, but at least two batches and at
            most 4,096.
        neighbours: The number of nearest neighbours, K, for `semiag` and `neighbours`. The default
            is `memory_size` / (4 · classes), with the number of clusters from stage 1.
        negatives: How many pseudo-positives and sampled negatives, together, each embedding is
            contrasted with. The default is a quarter of `memory_size`.
        teacher_momentum: The momentum of the teacher's moving average, from 0 to 1. The default is
            1 − 4 / (the steps of stage 2), clipped to between 0.99 and 0.999.
        quantile: With `affinity=semiag`, the quantile of the above-average affinities that a pair
            must exceed to be a pseudo-positive, from 0 to 1. The paper uses 0.5 for generic data
            sets and 0.8 for fine-grained ones.
        diffusion_steps: With `affinity=semiag`, the number of diffusion steps on the neighbour
            graph.
        ranking_top: With `affinity=ranking`, how many of their largest coordinates two embeddings
            must share to be a pseudo-positive.
        gcr_weight: λ, the weight of a GCR term in stage 2, which aligns the blocks' feature graphs
            with SemiAG's graph. 0 turns it off. It needs `affinity=semiag`.
        gcr_placement: The blocks that the GCR term reads: a name as for `gcr.placement`, or a list
            such as `[block_10,block_11]`, counted from 0.
        distill_source: A data source, named as in `data.source`. Stage 1 then keeps the embeddings
            of its images close to the pretrained model's, as in the paper's ImageNet knowledge
            distillation (INKD). It cannot be combined with stored tokens.
        distill_path: The folder that holds `distill_source`.
        distill_epochs: The number of epochs, at the start of stage 1, in which to distil.
        clusterer: The clusterer for evaluation and prediction: `kmeans` (semi-supervised),
            `plain_kmeans` (which ignores labels), `graph`, or your own class as `module:name`.
        kmeans_restarts: How many times k-means runs. The best result is kept.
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

    clusterer: Annotated[str, Role.EVALUATION, Role.IMPORTED] = "kmeans"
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
