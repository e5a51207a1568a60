"""The keys that all methods share, with types, ranges and defaults. `None` fits the data."""

import os
import re
from typing import Annotated, Any, Literal, Self, get_args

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
from pydantic.fields import FieldInfo

from graphprompt.config.keys import Needs, Role

SCRATCH = "tiny_vit"  # the one encoder that is not pretrained

_TFDS_NAMES = {"imagenet2012": "imagenet", "caltech_birds2011": "cub", "cars196": "stanford_cars"}


def data_set_of(source: str) -> str:
    """The data set that a `data.source` reads, by our name for it, also if TFDS holds it."""
    if not source.startswith("tfds:"):
        return source
    name = re.split("[:/]", source)[1].removeprefix("graphprompt_")  # as `prepare` names it
    return _TFDS_NAMES.get(name, name)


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
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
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


def is_location(field: FieldInfo) -> bool:
    """Whether a key holds an optional path or address."""
    return Location in get_args(field.annotation)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    """Where the images come from, and how they are prepared.

    Attributes:
        source: A built-in data set, `folder`, `tfds:NAME`, or your own function as `module:name`.
        path: The folder that holds the data set.
        labels: With `folder`, a label file to read in place of the sub-folders.
        path_column: That file's column of image paths, by name or number.
        label_column: Its column of labels.
        label_level: Which level of nested folders is the class, counted from 1.
        no_label: Labels that mean "unlabelled".
        keep_label: Labels that are classes exactly as written, such as `NA`. With `*`, no
            spellings are joined and no lists are refused.
        path_prefix: The folders that the label file's paths lack, or have in front.
        where: Conditions such as `status=done`, which a row must meet to give a label.
        limit: Trains on a fixed random subset of this size.
        test_limit: The same for the test images.
        hold_out_test: Tests on a fifth of the training images if a benchmark's official test part
            is missing, which is otherwise refused.
        image_size: The side of the model's input in pixels. By default it is the data set's or the
            pretrained model's.
        fit: How an image becomes square: `crop`, `pad` or `stretch`.
        augmentation: `none`, `digits`, `cifar`, `pad_crop`, `resize_crop`, `random_crop`, `rotate`,
            `deit`, or your own function as `module:name`. By default it is the data set's.
        sampler: For a classifier, `shuffle` or `class_balanced`.
        samples_per_class: With `class_balanced`, how many images of each drawn class a batch has.
        validation_fraction: The share of the training images that is held out to select the
            checkpoint.
        threads: How many threads load images, or `auto`.
        workers: How many processes load them in place of threads, or `auto`.
        on_device: Whether the devices hold and augment the images: `true`, `false` or `auto`.
    """

    source: Annotated[str, Role.IMPORTED] = "digits"
    path: Annotated[Location | None, Role.FINDS_DATA] = None
    labels: Annotated[Location | None, Role.FINDS_DATA] = None
    path_column: Annotated[Name | None, Role.FINDS_DATA] = None
    label_column: Annotated[Name | None, Role.FINDS_DATA] = None
    label_level: Annotated[PositiveInt | None, Role.FINDS_DATA] = None
    no_label: Annotated[Names, Role.FINDS_DATA] = ()
    keep_label: Annotated[Names, Role.FINDS_DATA] = ()
    path_prefix: Annotated[Name | None, Role.FINDS_DATA] = None
    where: Annotated[Names, Role.FINDS_DATA] = ()
    limit: PositiveInt | None = None
    test_limit: Annotated[PositiveInt | None, Role.EVALUATION] = None
    hold_out_test: bool = False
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
    """Which classes are known, and which of their images are labelled.

    Attributes:
        protocol: `transductive` scores the unlabelled training images, and `inductive` the test
            images.
        setting: One of CIFAR-100's splits with few labels: `C50-L10`, `C25-L50` or `C10-L50`.
        known_classes: The names of the known classes, such as `[cat,dog]`. By default they are the
            published ones, or the first half.
        known_fraction: The share of the classes that is known, in place of a list.
        labelled_fraction: The share of a known class's images that keeps its label. By default that
            is half in category discovery, and all for a classifier.
    """

    protocol: Literal["transductive", "inductive"] = "transductive"
    setting: Literal["C50-L10", "C25-L50", "C10-L50"] | None = None
    known_classes: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    known_fraction: Fraction | None = None
    labelled_fraction: Fraction | None = None


class ModelConfig(Section):
    """The network, and its first weights.

    Attributes:
        name: A pretrained encoder's name or folder, or an export. GCR also takes a backbone or
            `module:factory`, and category discovery takes `tiny_vit`.
        options: The model's own options, as in `model.options.width=16`. A new run gives a built-in
            backbone the `stem` or `patch_size` that suits its images.
        remat: Recomputes blocks in the backward pass, to save memory. A run that does not fit turns
            it on.
        init_from: A PyTorch checkpoint of either paper's authors, or for GCR, MAE and PromptCAL a
            finished run. In category discovery, a checkpoint or an export takes the place of
            `model.name`.
    """

    name: str = "small_cnn"
    options: dict[str, Any] = {}
    remat: Annotated[bool, Role.FREE] = False
    init_from: Annotated[Location | None, Role.EARLIER_RUN] = None


class TrainConfig(Section):
    """The length of a run, and what it records.

    Attributes:
        batch_size: The images of one step, over all devices.
        epochs: For every method but PromptCAL. With `model.init_from`, 0 only evaluates.
        precision: `float32`, `bfloat16`, or `auto`, which is bfloat16 on a TPU and on GPUs that
            have it. `float32` also makes an accelerator's products true float32, which is several
            times slower. Weights and losses always stay float32.
        label_smoothing: For GCR, the share of a target that is spread over all classes.
        mixup: For GCR, the α of Mixup's Beta distribution. 0 turns it off.
        cutmix: The same for CutMix.
        eval_every: The epochs between evaluations. The end of a stage always has one.
        log_every: The steps between logged rows, which hold their mean.
        checkpoint_every: The epochs between checkpoints. The end of a stage always has one.
        checkpoint_minutes: The longest training time between checkpoints.
        report: Whether to write report.html at the end.
        max_steps: Stops a trial at this step. Without it, the run resumes.
        profile_steps: The first and last step to trace, such as `[20,25]`.
        continue_from: A finished run to train for longer.
    """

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
    """The optimiser and its schedule. Each stage starts them anew.

    Attributes:
        name: `sgd` or `adamw`.
        learning_rate: The peak rate.
        prompt_learning_rate: Another peak rate for the prompts.
        backbone_learning_rate: Another peak rate for a pretrained encoder, and for any parameters
            under "backbone".
        schedule: `cosine`, `step` or `constant`.
        final_learning_rate: Where the cosine ends.
        warmup_epochs: The length of a linear warm-up, which takes half of the run at most.
        milestones: With `step`, the shares of the run at which the rate drops.
        step_factor: What the rate is multiplied by at each milestone.
        momentum: SGD's momentum, or AdamW's β₁.
        beta2: AdamW's β₂.
        weight_decay: SGD decays every parameter, and AdamW spares biases and other vectors.
        clip_norm: The largest global norm of the gradient.
    """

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
    """Training from the stored output of a ViT's frozen blocks.

    Attributes:
        views: How many views of each image to store: the evaluation crop, and then augmented ones.
            0 trains on fresh views.
        path: A local folder, which runs may share. By default it is `tokens` in the cache.
        gigabytes: The folder's cap. Other runs' tokens are dropped to keep it, and a run that needs
            more is refused.
    """

    views: NonNegativeInt = 0
    path: Annotated[Location | None, Role.FREE] = None
    gigabytes: Annotated[PositiveFloat, Role.FREE] = 2.0


class BaseConfig(Section):
    """The sections that every method has. A method's schema adds its own.

    Attributes:
        method: `gcr`, `promptcal`, `simgcd`, `selex`, `mae`, or your own class as `module:name`.
        seed: Decides the first weights, the batches, the augmentation and k-means, but not the
            split.
    """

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
