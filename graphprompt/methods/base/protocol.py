"""`Method`, the interface that the commands use, and `MethodTask`, which gives it its data."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from jaxtyping import Array, Float, UInt8

from graphprompt import data
from graphprompt.methods.base.labeller import Labeller
from graphprompt.methods.registry import Config
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.runtime.devices import ShardedForward, at_precision
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import DataSummary, Stage, Task, Tree


class MethodTask(Task):
    """Connects a method to the data and the evaluation of its kind of problem.

    The class methods answer what the commands need to know about a config before any images are
    read.

    Attributes:
        views: The number of augmented views of each image in a batch, unless the stage sets its
            own.
    """

    config: Config
    split: data.ClassificationSplit | data.DiscoverySplit
    views: ClassVar[int] = 1

    def __init__(self, method: "Method") -> None:
        self.method, self.config, self.summary = method, method.config, method.summary
        self.epochs = method.epochs

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        return stage_of(self.method, name, selected)

    def first_variables(self) -> Tree:
        return self.method.first_variables()

    def compile(self, mapped: Callable[..., Any]) -> Callable[..., Any]:
        return self.method.compile(mapped)

    @classmethod
    def check(cls, config: Config) -> None:
        """Raises `UserError` for a misspelt model or option."""
        return

    @classmethod
    def pipeline(
        cls, dataset: data.Dataset, config: Config, stored: DataSummary | None = None
    ) -> tuple[data.Preprocessing, data.Augment]:
        """The preprocessing for evaluation and the augmentation for training.

        `plan` passes a data set that has a name but no images.
        """
        return data.pipeline(dataset, config.data, pretrained=False)

    @classmethod
    def fit_to_data(cls, config: Config, summary: DataSummary) -> Config:
        """Fills in the model options that depend on the data, for a new run."""
        return config

    @classmethod
    def title(cls, config: Config) -> str | None:
        """The method's name in a report, or None to use the name of its class."""
        return None

    @classmethod
    def why_no_predictions(cls, run: object) -> str | None:
        """The message that explains why this kind of run cannot label images, or None if it can."""
        return None

    @classmethod
    def metrics(cls, config: Config, defaults: Sequence[str]) -> dict[str, str | None]:
        """The metrics that `sweep` can tabulate, which include the method's `defaults`.

        Each maps to None if a run of this config measures it, or else to the missing setting.
        """
        return dict.fromkeys(defaults)


class Method(abc.ABC):
    """A model and its training stages, built from a config and a summary of the data.

    A method never sees the images themselves, which lets `plan` compile it without data. Usually
    you subclass `ClassificationMethod` or `DiscoveryMethod`, which supply the data and the
    evaluation. A direct subclass defines `stage`, `probabilities` and `create_task`.

    Attributes:
        config: The run's config.
        summary: A summary of the data, with `class_names`, `num_known`, `train_size`,
            `preprocessing` and `image_shape(n)`.
        schema: `Config`, or a subclass of it that adds the method's own section of keys.
        ignored: The shared config keys, or prefixes of keys, that the method does not read. A user
            who sets one gets an error.
        instead: Maps an ignored key to the key that this error should suggest.
        figures: The metrics in results.json that `sweep` tabulates by default.
        charts: The training curves of the report. Any other logged scalar gets a chart of its own.
        task: The class that loads the data and evaluates.
    """

    schema: ClassVar[type[Config]] = Config
    ignored: ClassVar[tuple[str, ...]] = ()
    instead: ClassVar[Mapping[str, str]] = {}
    figures: ClassVar[tuple[str, ...]] = ()
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(),)
    task: ClassVar[type[MethodTask]] = MethodTask  # type: ignore[type-abstract]

    def __init__(self, config: Config, summary: DataSummary) -> None:
        self.config, self.summary = config, summary

    @abc.abstractmethod
    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """Builds the stage `name`, which is one of the keys of `epochs`.

        `selected` maps each earlier stage to its selected weights. It is empty under `plan`.
        """

    @abc.abstractmethod
    def probabilities(
        self, variables: Tree, images: UInt8[Array, "n side side 3"]
    ) -> Float[Array, "n classes"]:
        """The class probabilities of resized uint8 images. It must be a pure function."""

    @classmethod
    @abc.abstractmethod
    def create_task(cls, config: Config, stored: DataSummary | None) -> MethodTask:
        """Loads and splits the data, and builds the method for it.

        `stored` is the data summary of an earlier run of this config, or None for a new run.
        """

    @property
    def epochs(self) -> dict[str, int]:
        """Maps the name of each stage, in order, to its number of epochs."""
        return {"train": self.config.train.epochs}

    @property
    def steps_per_epoch(self) -> int:
        """The number of whole batches in the training images."""
        return self.summary.steps_per_epoch(self.config)

    @property
    def labeller(self) -> Labeller:
        """The object that `predict` and `export` use to label images with a checkpoint."""
        return Labeller(self.probabilities, self.summary.class_names)

    def first_variables(self) -> Tree:
        """The pretrained variables to give to the first stage's `init`. By default none."""
        return {}

    def embed(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Float[Array, "n d"]:
        """Unit-length embeddings of resized uint8 images. Define it to let exports embed."""
        raise NotImplementedError

    def sections(self, task: MethodTask, checkpoint: Checkpoint) -> list[Section]:
        """The sections of the report that need the model and its images. By default none."""
        return []

    def compile(self, mapped: Callable[..., Any]) -> Callable[..., Any]:
        """Applies the compiler options that suit this model to a function from `pmap` or `jit`."""
        return mapped

    @classmethod
    def _undefined_members(cls) -> list[str]:
        # What the registry asks a user to define before it accepts their class.
        return sorted(cls.__abstractmethods__)


def stage_of(method: Method, name: str, selected: Mapping[str, Tree]) -> Stage:
    """Builds a method's stage. If it sets no number of views, it gets that of the task."""
    stage = method.stage(name, selected)
    stage.views = stage.views or method.task.views
    return stage


def embeds(method: Method) -> bool:
    """Whether the method defines `embed`."""
    return type(method).embed is not Method.embed


def sharded(method: Method, forward: Callable[[Tree, Array], Any]) -> ShardedForward:
    """Wraps `forward(variables, images)` to run over a whole data set on all devices."""
    forward = at_precision(method.config.train.precision, forward)
    return ShardedForward(forward, method.compile)
