"""Every config key, with its type, range and default. `None` means "fit it to the data"."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

SCRATCH = "tiny_vit"  # the one PromptCAL model that is not pretrained


def _absolute(path: str) -> str:
    """Makes a stored config mean the same from any working directory."""
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_absolute)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Placement = Literal["early", "mid", "late", "early+mid", "mid+late", "early+late", "full"]
Taps = Placement | Annotated[tuple[str, ...], Field(min_length=1)]
Weighting = Literal[
    "equal", "linear", "sqrt", "squared", "cosine", "arccos", "adaptive", "adaptive_hard"
]
Augmentation = Literal["none", "digits", "cifar", "pad_crop", "resize_crop", "random_crop", "deit"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    source: str = "digits"
    path: Location | None = None
    labels: Location | None = None
    path_column: Name | None = None
    label_column: Name | None = None
    label_level: PositiveInt | None = None
    no_label: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    limit: PositiveInt | None = None
    test_limit: PositiveInt | None = None
    image_size: PositiveInt | None = None
    augmentation: Augmentation | None = None
    sampler: Literal["shuffle", "class_balanced"] = "shuffle"
    samples_per_class: Annotated[int, Field(ge=2)] = 4
    validation_fraction: BelowOne = 0.0
    threads: PositiveInt = 2


class SplitConfig(Section):
    """Which classes are known, and which of their images are labelled."""

    protocol: Literal["transductive", "inductive"] = "transductive"
    setting: Literal["C50-L10", "C25-L50", "C10-L50"] | None = None
    known_fraction: Fraction | None = None
    labelled_fraction: Fraction | None = None


class ModelConfig(Section):
    name: str = "small_cnn"
    options: dict[str, Any] = {}
    remat: bool = False
    init_from: Location | None = None


class TrainConfig(Section):
    batch_size: PositiveInt = 128
    epochs: PositiveInt = 10
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    label_smoothing: BelowOne = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0
    eval_every: PositiveInt = 1
    log_every: PositiveInt = 20
    checkpoint_every: PositiveInt = 1
    checkpoint_minutes: PositiveFloat = 10.0
    report: bool = True


class OptimizerConfig(Section):
    name: Literal["sgd", "adamw"] = "sgd"
    learning_rate: PositiveFloat = 0.1
    prompt_learning_rate: PositiveFloat | None = None
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    final_learning_rate: NonNegativeFloat = 0.0
    warmup_epochs: NonNegativeFloat = 0.0
    milestones: tuple[Fraction, ...] = (0.3, 0.6, 0.8)
    step_factor: PositiveFloat = 0.2
    momentum: BelowOne = 0.9
    beta2: BelowOne = 0.999
    weight_decay: NonNegativeFloat = 5e-4
    clip_norm: PositiveFloat | None = None


class GCRConfig(Section):
    weight: NonNegativeFloat = 1.0
    placement: Taps = "late"
    weighting: Weighting = "adaptive"
    reduction: Literal["mean", "sum"] = "mean"
    similarity: Literal["cosine", "rbf"] = "cosine"
    stop_target_gradient: bool = True
    stop_weight_gradient: bool = True

    unlabelled: Literal["drop", "unpaired", "confident", "semiag"] = "drop"
    confidence: Fraction = 0.95
    memory_size: PositiveInt = 512
    neighbours: PositiveInt | None = None
    quantile: Fraction = 0.5


class PromptCALConfig(Section):
    stage1_epochs: NonNegativeInt = 10
    stage2_epochs: NonNegativeInt = 5
    stage1_from: Location | None = None
    num_classes: PositiveInt | Literal["given", "auto"] = "given"

    prompts: NonNegativeInt = 5
    supervised_prompts: PositiveInt = 2
    trainable_blocks: NonNegativeInt | Literal["all"] = 1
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
    neighbours: PositiveInt | None = None
    negatives: PositiveInt | None = None
    teacher_momentum: Fraction | None = None
    quantile: Fraction = 0.5
    diffusion_steps: NonNegativeInt = 1
    ranking_top: PositiveInt = 5

    gcr_weight: NonNegativeFloat = 0.0
    gcr_placement: Taps = "late"

    distill_source: str | None = None
    distill_path: Location | None = None
    distill_epochs: PositiveInt = 5

    kmeans_restarts: PositiveInt = 10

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


class MAEConfig(Section):
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75


class Config(Section):
    method: Literal["gcr", "promptcal", "mae"] = "gcr"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    split: SplitConfig = SplitConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    gcr: GCRConfig = GCRConfig()
    promptcal: PromptCALConfig = PromptCALConfig()
    mae: MAEConfig = MAEConfig()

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
