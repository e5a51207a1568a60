"""What a method gives the commands, and the task that joins it to its data."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from jaxtyping import Array, Float, UInt8

from graphprompt import data
from graphprompt.config import BaseConfig
from graphprompt.methods.labeller import Labeller
from graphprompt.methods.registry import Config
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.runtime.devices import ShardedForward, at_precision
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import DataSummary, Stage, Task, Tree


class MethodTask(Task):
    """A method joined to the data and the evaluation of its kind of problem.

    Its class methods answer what the commands must know before any data is read.

    Attributes:
        views: How many augmented views of each image a batch holds, unless the stage says.
    """

    split: data.ClassificationSplit | data.DiscoverySplit
    views: ClassVar[int] = 1

    def __init__(self, method: "Method") -> None:
        self.method, self.config, self.summary = method, method.config, method.summary
        self.epochs = method.epochs

    @classmethod
    def load(cls, method: Any, config: Any, stored: DataSummary | None) -> "MethodTask":
        """Loads and splits the data, and makes an instance of the class `method` for it."""
        raise UserError(f"{method.__name__} is incomplete. Define its create_task.")

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        return stage_of(self.method, name, selected)

    def first_variables(self) -> Tree:
        return self.method.first_variables()

    def tuned(self, mapped: Any) -> Callable[..., Any]:
        return self.tuned_for(self.method, mapped)

    @classmethod
    def tuned_for(cls, method: Any, mapped: Any) -> Callable[..., Any]:
        """A function from `pmap` or `jit`, compiled with the options that suit the model."""
        return mapped

    @classmethod
    def check(cls, method: Any, config: Any) -> None:
        """Refuses a misspelt model or option."""
        return

    @classmethod
    def fitted(cls, config: Any, summary: DataSummary) -> Any:
        """A new run's config, with the model options that depend on the data filled in."""
        return config

    @classmethod
    def title(cls, method: Any, config: Any) -> str:
        """What a report calls the method."""
        return method.__name__

    @classmethod
    def why_no_predictions(cls, run: object) -> str | None:
        """If the runs name no classes, what to tell a user who asks one to."""
        return None

    @classmethod
    def measures(cls, method: Any, config: Any) -> dict[str, str | None]:
        """The figures that `sweep` can tabulate, each with what the config lacks for it."""
        return dict.fromkeys(method.figures)

    @classmethod
    def planned_input(cls, config: Any, dataset: data.Dataset) -> data.Preprocessing:
        """The model's input on a data set of which `plan` knows only the name."""
        return data.pipeline(dataset, config.data, pretrained=False)[0]

    @classmethod
    def planned_classes(cls, method: Any, config: Any) -> tuple[str | None, int | None]:
        """The key that sets the number of classes, if there is one, and its number, if set."""
        return None, None


class Method(abc.ABC):
    """A model and its training stages, built from a config and a summary of the data alone.

    Subclass `ClassificationMethod` or `DiscoveryMethod`, which bring the data and the evaluation.

    Attributes:
        config: The run's config.
        summary: What is known of the data: its `class_names`, `num_known`, `train_size`,
            `preprocessing` and `image_shape(n)`.
        schema: `Config`, or a subclass with the method's own section.
        ignored: The shared keys, or beginnings of keys, that the method does not read.
        instead: For an ignored key, what to set in its place.
        figures: The keys of results.json that `sweep` tabulates by default.
        charts: The report's curves. Any other logged scalar gets a chart of its own.
        task: The class that loads the data and evaluates.
    """

    schema: ClassVar[type[Config]] = Config
    ignored: ClassVar[tuple[str, ...]] = ()
    instead: ClassVar[Mapping[str, str]] = {}
    figures: ClassVar[tuple[str, ...]] = ()
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(),)
    task: ClassVar[type[MethodTask]] = MethodTask  # type: ignore[type-abstract]

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        self.config, self.summary = config, summary

    @abc.abstractmethod
    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """The stage `name`, given the weights selected from earlier ones. `plan` gives none."""

    @abc.abstractmethod
    def probabilities(
        self, variables: Tree, images: UInt8[Array, "n side side 3"]
    ) -> Float[Array, "n classes"]:
        """Predicts, as a pure function of the model's variables and of resized images."""

    @classmethod
    def create_task(cls, config: Any, stored: DataSummary | None) -> MethodTask:
        """Loads and splits the data. `stored` is the summary of an earlier run of this config."""
        return cls.task.load(cls, config, stored)

    @property
    def epochs(self) -> dict[str, int]:
        """The stages in order, with their lengths."""
        return {"train": self.config.train.epochs}

    @property
    def steps_per_epoch(self) -> int:
        """The number of whole batches in the training images."""
        return self.summary.steps_per_epoch(self.config)

    @property
    def labeller(self) -> Labeller:
        """Turns a checkpoint into labels, for `predict` and `export`."""
        return Labeller(self.probabilities, self.summary.class_names)

    def first_variables(self) -> Tree:
        """Pretrained variables for the first stage's `init`."""
        return {}

    def embed(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Float[Array, "n d"]:
        """Embeds at unit length, from the same arguments as `probabilities`. Optional."""
        raise NotImplementedError

    def sections(self, task: Any, checkpoint: Checkpoint) -> list[Section]:
        """The parts of a report that need the model and its images."""
        return []


def stage_of(method: Method, name: str, selected: Mapping[str, Tree]) -> Stage:
    """The method's stage, with its task's number of views unless it has its own."""
    stage = method.stage(name, selected)
    stage.views = stage.views or method.task.views
    return stage


def embeds(method: Method) -> bool:
    """Whether the method defines `embed`."""
    return type(method).embed is not Method.embed


def sharded(method: Method, forward: Callable[[Tree, Array], Any]) -> ShardedForward:
    """`forward(variables, images)` over a data set, on all devices."""
    forward = at_precision(method.config.train.precision, forward)
    return ShardedForward(forward, lambda mapped: method.task.tuned_for(method, mapped))
