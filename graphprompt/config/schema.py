"""The keys that all methods share, with types, ranges and defaults. `None` fits the data."""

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

from graphprompt.config.keys import Needs, Role

SCRATCH = "tiny_vit"  # the one encoder that is not pretrained


def _absolute(path: str) -> str:
    """Makes a stored config mean the same from any working directory."""
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def is_path_or_repository(model: str) -> bool:
    """Whether a classifier's name is a pretrained encoder's, not a backbone's or a factory's."""
    return "/" in model or os.sep in model


def with_absolute_paths(model: str) -> str:
    """Resolves a model's name if it is a path, or else each path among those that + joins."""
    if os.path.exists(path := os.path.expanduser(model)):
        return os.path.realpath(path)
    return "+".join(map(with_absolute_paths, model.split("+"))) if "+" in model else model


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _first_and_last(steps: tuple[int, ...]) -> tuple[int, int]:
    if not 1 <= len(steps) <= 2 or steps[0] > steps[-1]:
        raise ValueError("give one step, or the first and the last, such as [20,25]")
    return steps[0], steps[-1]


StepRange = Annotated[
    tuple[PositiveInt, ...], BeforeValidator(_listed), AfterValidator(_first_and_last)
]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_absolute)]
Imported = Annotated[str, Field(pattern=r"^[\w.-]+:\w+$")]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Placement = Literal["early", "mid", "late", "early+mid", "mid+late", "early+late", "full"]
Taps = Placement | Annotated[tuple[str, ...], Field(min_length=1)]
Fit = Literal["crop", "pad", "stretch"]
Augmentation = Literal[
    "none", "digits", "cifar", "pad_crop", "resize_crop", "random_crop", "rotate", "deit"
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    source: Annotated[str, Role.IMPORTED] = "digits"
    path: Annotated[Location | None, Role.FREE] = None  # moved data is known by its fingerprint
    labels: Location | None = None
    path_column: Name | None = None
    label_column: Name | None = None
    label_level: PositiveInt | None = None
    no_label: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    limit: PositiveInt | None = None
    test_limit: Annotated[PositiveInt | None, Role.EVALUATION] = None
    image_size: PositiveInt | None = None
    fit: Fit | None = None
    augmentation: Annotated[Augmentation | Imported | None, Role.IMPORTED] = None
    sampler: Literal["shuffle", "class_balanced"] = "shuffle"
    samples_per_class: Annotated[int, Field(ge=2), Needs("data.sampler", "class_balanced")] = 4
    validation_fraction: BelowOne = 0.0
    threads: Annotated[PositiveInt | Literal["auto"], Role.FREE] = "auto"
    workers: Annotated[NonNegativeInt | Literal["auto"], Role.FREE] = "auto"
    on_device: Annotated[bool | Literal["auto"], Role.FREE] = "auto"


class SplitConfig(Section):
    """Which classes are known, and which of their images are labelled."""

    protocol: Literal["transductive", "inductive"] = "transductive"
    setting: Literal["C50-L10", "C25-L50", "C10-L50"] | None = None
    known_classes: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    known_fraction: Fraction | None = None
    labelled_fraction: Fraction | None = None


class ModelConfig(Section):
    name: str = "small_cnn"
    options: dict[str, Any] = {}
    remat: Annotated[bool, Role.FREE] = False
    init_from: Annotated[Location | None, Role.EARLIER_RUN] = None


class TrainConfig(Section):
    batch_size: Annotated[PositiveInt, Role.EVALUATION] = 128
    epochs: NonNegativeInt = 10
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Role.EVALUATION] = "auto"
    label_smoothing: BelowOne = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0
    eval_every: PositiveInt = 1
    log_every: Annotated[PositiveInt, Role.FREE] = 20
    checkpoint_every: Annotated[PositiveInt, Role.FREE] = 1
    checkpoint_minutes: Annotated[PositiveFloat, Role.FREE] = 10.0
    report: Annotated[bool, Role.FREE] = True
    max_steps: Annotated[PositiveInt | None, Role.FREE] = None
    profile_steps: Annotated[StepRange | None, Role.FREE] = None
    continue_from: Annotated[Location | None, Role.EARLIER_RUN] = None


class OptimizerConfig(Section):
    name: Literal["sgd", "adamw"] = "sgd"
    learning_rate: PositiveFloat = 0.1
    prompt_learning_rate: PositiveFloat | None = None
    backbone_learning_rate: PositiveFloat | None = None
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    final_learning_rate: NonNegativeFloat = 0.0
    warmup_epochs: NonNegativeFloat = 0.0
    milestones: Annotated[tuple[Fraction, ...], Needs("optimizer.schedule", "step")] = (
        0.3,
        0.6,
        0.8,
    )
    step_factor: Annotated[PositiveFloat, Needs("optimizer.schedule", "step")] = 0.2
    momentum: BelowOne = 0.9
    beta2: Annotated[BelowOne, Needs("optimizer.name", "adamw")] = 0.999
    weight_decay: NonNegativeFloat = 5e-4
    clip_norm: PositiveFloat | None = None


class StoreConfig(Section):
    """Training from the stored output of a ViT's frozen blocks. With no views it is off."""

    views: NonNegativeInt = 0
    path: Annotated[Location | None, Role.FREE] = None
    gigabytes: Annotated[PositiveFloat, Role.FREE] = 2.0


class BaseConfig(Section):
    """The sections that every method has. A method's schema adds its own."""

    method: Annotated[str, Role.IMPORTED]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    split: SplitConfig = SplitConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    store: StoreConfig = StoreConfig()

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if not self.train.epochs and not self.model.init_from:
            raise ValueError("train.epochs=0 trains nothing. Raise it, or give model.init_from")
        return self
