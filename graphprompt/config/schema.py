"""The config keys that all methods share, with their types, ranges and defaults.

A default of `None` usually means that the value is chosen to suit the data or the model.
"""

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

SCRATCH = "tiny_vit"  # the only category-discovery encoder that is not pretrained

_TFDS_NAMES = {"imagenet2012": "imagenet", "caltech_birds2011": "cub", "cars196": "stanford_cars"}


def data_set_of(source: str) -> str:
    """Returns our name for the data set that a `data.source` reads, also for a `tfds:` source."""
    if not source.startswith("tfds:"):
        return source
    name = re.split("[:/]", source)[1].removeprefix("graphprompt_")  # as `prepare` names it
    return _TFDS_NAMES.get(name, name)


def _absolute(path: str) -> str:
    """Makes a stored config mean the same from any working directory."""
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def is_path_or_repository(model: str) -> bool:
    """Whether `model.name` is a pretrained encoder, as opposed to a backbone or a factory."""
    return "/" in model or os.sep in model


def with_absolute_paths(model: str) -> str:
    """Makes a model's name absolute if it is a path. In a joined name `A+B`, each part is tried."""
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
        source: The data set. Built in are `digits`, `cifar10`, `cifar100`, `fashion_mnist`,
            `tiny_imagenet`, `cats_vs_dogs`, `imagenet`, `imagenet100`, `cub`, `stanford_cars`,
            `aircraft` and `herbarium19`. `folder` reads your own images,
            `tfds:NAME[/CONFIG][:VERSION]` a prepared TFDS data set, and `module:name` calls your
            own function.
        path: The folder that holds the data set. For a built-in source it may be up to three levels
            above that folder. Without it, CIFAR is downloaded, and `tfds:` data is read from
            `TFDS_DATA_DIR` or `~/tensorflow_datasets`. Only `tfds:` data can be in a bucket.
        labels: A label file (CSV, `.xlsx`, Parquet, JSON or JSON Lines) of up to 128 MiB. Without
            it, each sub-folder is a class. This key and the next seven need `data.source=folder`.
        path_column: The label file's column of image paths, by name or by number from 1.
            `site,camera,file` joins several columns into a path. By default it is detected.
        label_column: The label file's column of labels, by name or by number from 1. `fox,deer`
            names one-hot columns, and `genus,species` joins several columns into a label. By
            default it is detected.
        label_level: Takes the class from the Nth folder below `data.path`, counted from 1. Images
            in fewer folders have no label. By default it is the first folder that can be a class.
        no_label: Cells or folder names that mean "unlabelled", ignoring case, such as
            `[unknown,todo]`.
        keep_label: Cells or folder names that are classes exactly as written, such as `[NA]`. `*`
            keeps similar spellings apart, and accepts labels that look like lists.
        path_prefix: The folders that the label file's paths lack, such as `train`, or have in front
            of the images' paths, such as `/old/siteA`.
        where: Conditions that a row of the label file must meet to give a label, such as
            `[status=done]`. In a quoted condition, commas separate several accepted values, and `*`
            accepts any.
        limit: Trains on a fixed random subset of at most this many images. The subset depends on
            neither the labels nor `seed`.
        test_limit: Tests on a fixed random subset of at most this many test images.
        hold_out_test: If a benchmark's official test part is missing, `true` tests on a fifth of
            the training images instead. With `false`, a run that needs the test part is refused.
        image_size: The side of the model's square input, in pixels. By default it is the pretrained
            model's size, or else the data set's.
        fit: How an image becomes square. `crop` takes its centre, `pad` fills the margins with its
            border's colour, and `stretch` distorts it. The default is `crop`. A pretrained model
            uses its own fit, or `pad` instead of `crop` if a tenth of a folder's images are at
            least twice as long as wide.
        augmentation: How training views are made; the default depends on the data set. `none` is
            the evaluation crop. `digits` is a small affine warp with noise, and no flip. `pad_crop`
            pads by an eighth, crops and flips, and `cifar` adds a rotation of up to 15°.
            `random_crop` resizes to 256/224 of the size, crops and flips, and `rotate` adds a
            rotation by any angle. `resize_crop` is `random_crop` with bilinear resizing and padding
            by a fourteenth. `deit` is a random-resized crop, a flip, RandAugment and random
            erasing. `module:name` calls your own function.
        sampler: How a classifier's batches are drawn. `shuffle` visits the images in a new order
            each epoch. `class_balanced` draws classes uniformly, and then images of each.
        samples_per_class: With `data.sampler=class_balanced`, the number of images of each drawn
            class in a batch; at least 2.
        validation_fraction: The fraction of each class's training images that is held out to select
            the best checkpoint; at least 0 and below 1. With 0 the last checkpoint is used, except
            under `split.protocol=inductive`, which then holds out a tenth.
        threads: The number of threads that load images. `auto` is one for each usable core, as long
            as the waiting batches fit in 2 GiB. It does not change the batches.
        workers: The number of processes that load images in place of the threads, or 0 for none.
            `auto` is 0 on a CPU, outside Linux and for a stage of under 20,000 views. Otherwise it
            is the number of cores less two, at most 32, and no more than `/dev/shm` has room for.
            It does not change the batches.
        on_device: Whether every device holds the training images and augments them inside the step:
            `true`, `false` or `auto`. It needs images of one size, no `data.fit=pad`, and a
            built-in augmentation other than `deit` or `digits`. `auto` does so on an accelerator,
            for up to 512 MiB of images of up to 128 px. It does not change the batches.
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
        protocol: Which images category discovery is scored on. `transductive` scores the unlabelled
            training images. `inductive` scores the test images, and holds out some training images
            for validation.
        setting: One of CIFAR-100's published splits with few labels: `C50-L10`, `C25-L50` or
            `C10-L50`. `C50-L10` has 50 known classes, with 10% of their images labelled. It cannot
            be combined with the three keys below.
        known_classes: The names of the known classes, such as `[cat,dog]`. By default they are the
            benchmark's published known classes, or else the first half. If some images have no
            label, all labelled classes are known by default.
        known_fraction: The fraction of the classes that is known, from 0 to 1, counted from the
            start of the published list or of the class names. It cannot be combined with
            `split.known_classes`.
        labelled_fraction: The fraction of the known classes' training images that keep their
            labels, from 0 to 1. The default is 0.5 in category discovery. It is 1 for a classifier,
            and for data in which some images have no label.
    """

    protocol: Literal["transductive", "inductive"] = "transductive"
    setting: Literal["C50-L10", "C25-L50", "C10-L50"] | None = None
    known_classes: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    known_fraction: Fraction | None = None
    labelled_fraction: Fraction | None = None


class ModelConfig(Section):
    """The network and its initial weights.

    Attributes:
        name: A pretrained encoder, as a Hugging Face name, a folder of weights or an export; `A+B`
            joins several. For a classifier, write a folder with a slash, as in `./mine`. GCR also
            takes a name from `gcr_jax.list_models()`, such as `resnet18`, or your own factory as
            `module:name`. Category discovery also takes `tiny_vit`, which trains from scratch.
        options: Arguments for the model's constructor, as in `model.options.width=16`; `null`
            removes an option. By default, a new run gives a built-in backbone the `stem` or
            `patch_size` that suits the image size.
        remat: Recomputes each block in the backward pass. This saves memory and keeps the result,
            but adds about a third to the computation. A run that runs out of memory turns it on by
            itself.
        init_from: The weights to start from: a PyTorch checkpoint from the GCR or PromptCAL
            authors' code or, for GCR, MAE and PromptCAL, a finished run. `sweep` also takes an
            earlier sweep's folder, and uses its run with the same seed. In category discovery, a
            checkpoint or an export given here replaces `model.name`.
    """

    name: str = "small_cnn"
    options: dict[str, Any] = {}
    remat: Annotated[bool, Role.FREE] = False
    init_from: Annotated[Location | None, Role.EARLIER_RUN] = None


class TrainConfig(Section):
    """The length of a run, and what it records.

    Attributes:
        batch_size: The number of images in one step, over all devices. It must be a multiple of the
            number of devices.
        epochs: The number of epochs, for every method but PromptCAL, which has
            `promptcal.stage1_epochs` and `promptcal.stage2_epochs`. 0 needs `model.init_from`, and
            only evaluates those weights.
        precision: The type that the model computes in: `float32`, `bfloat16` or `auto`. `auto` is
            bfloat16 on a TPU and on NVIDIA GPUs from Ampere on, and otherwise float32. `float32`
            also turns off an accelerator's reduced-precision matrix products, which makes them
            several times slower. Weights and losses always stay float32.
        label_smoothing: For GCR, the probability that each target spreads evenly over all classes;
            at least 0 and below 1.
        mixup: For GCR, the α of Mixup's Beta distribution. 0 turns Mixup off.
        cutmix: For GCR, the α of CutMix's Beta distribution. 0 turns CutMix off.
        eval_every: The number of epochs between evaluations. Every stage also ends with one.
        log_every: The number of steps between rows of `metrics.jsonl`. Each row holds the mean over
            its steps.
        checkpoint_every: The number of epochs between checkpoints. Every stage also ends with one.
        checkpoint_minutes: Also saves a checkpoint after this many minutes of training without one.
        report: Whether to write `report.html` into the run folder at the end.
        max_steps: For a trial: saves and stops at this step, and prints one evaluation and, after
            enough steps, the speed. The schedule stays that of the whole run, so the same command
            without this key resumes it.
        profile_steps: The first and last step to trace, such as `[20,25]`, or a single step. The
            trace goes into the run's `tensorboard` folder, for XProf.
        continue_from: A finished run to train for longer, from its last checkpoint and optimiser
            state. The two configs may differ only in the epochs, the learning rate and its
            schedule, and `train.eval_every`.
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
    """The optimiser and its learning-rate schedule. Both restart in each stage.

    Attributes:
        name: `sgd` (with momentum) or `adamw`.
        learning_rate: The peak learning rate, which is reached at the end of the warm-up.
        prompt_learning_rate: A separate peak learning rate for the prompts. By default they use
            `optimizer.learning_rate`.
        backbone_learning_rate: A separate peak learning rate for a pretrained encoder, and for any
            other parameters under the key "backbone". By default they use
            `optimizer.learning_rate`.
        schedule: How the learning rate changes after the warm-up: `cosine` decay, `step` decay at
            the milestones, or `constant`.
        final_learning_rate: The learning rate at the end of the `cosine` schedule.
        warmup_epochs: The length of a linear warm-up, in epochs. It is cut to half of the stage if
            it is longer.
        milestones: With `optimizer.schedule=step`, the fractions of the stage at which the learning
            rate drops, each from 0 to 1.
        step_factor: With `optimizer.schedule=step`, the factor by which each milestone multiplies
            the learning rate.
        momentum: SGD's momentum, or AdamW's β₁; at least 0 and below 1.
        beta2: AdamW's β₂; at least 0 and below 1.
        weight_decay: The weight decay. AdamW does not apply it to biases and other vectors. SGD
            does, except where a method opts out.
        clip_norm: Clips the gradient to this global norm. By default it is not clipped.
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
    """Training from stored tokens: the output of a ViT's frozen blocks is computed only once.

    Attributes:
        views: The number of views of each image to store: the evaluation crop first, and then
            augmented views. 0 stores nothing, and trains on fresh views. Storing needs a
            category-discovery method, a pretrained ViT and a single host.
        path: The local folder for the tokens. Runs may share it, and it may be deleted at any time.
            By default it is `tokens` in `~/.cache/graphprompt`, or in `GRAPHPROMPT_CACHE`.
        gigabytes: The folder's size limit. Other runs' tokens are deleted to stay within it, and a
            run that needs more by itself is refused. A view of DINOv2-small at 224 px takes 0.2 MB.
    """

    views: NonNegativeInt = 0
    path: Annotated[Location | None, Role.FREE] = None
    gigabytes: Annotated[PositiveFloat, Role.FREE] = 2.0


class BaseConfig(Section):
    """The sections that every method has. A method's schema adds its own.

    Attributes:
        method: The training method: `gcr`, `promptcal`, `simgcd`, `selex`, `mae`, or your own class
            as `module:name`.
        seed: Seeds the initial weights, the batches, the augmentation and k-means; from 0 to 2³² −
            1. The split of the data does not depend on it.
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
