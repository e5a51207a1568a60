"""What a method gives the commands."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from jaxtyping import Array, Float, UInt8

from graphprompt import data
from graphprompt.config import BaseConfig
from graphprompt.methods.registry import Config
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.runtime.devices import ShardedForward, at_precision
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import DataSummary, Stage, Task, Tree, variables_of


class Method(abc.ABC):
    """A model and its training stages, built from a config and a summary of the data alone.

    Subclass `ClassificationMethod` or `DiscoveryMethod`, which bring the data and the evaluation.

    Attributes:
        schema: `Config`, or a subclass with the method's own section.
        ignored: The shared keys, or beginnings of keys, that the method does not read.
        instead: For an ignored key, what to set in its place.
        figures: The keys of results.json that `sweep` tabulates by default.
        charts: The report's curves. Any other logged scalar gets a chart of its own.
    """

    schema: ClassVar[type[Config]] = Config
    ignored: ClassVar[tuple[str, ...]] = ()
    instead: ClassVar[Mapping[str, str]] = {}
    figures: ClassVar[tuple[str, ...]] = ()
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(),)

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        self.config, self.summary = config, summary

    @abc.abstractmethod
    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """The stage `name`, given the weights selected from earlier ones. `plan` gives none."""

    @abc.abstractmethod
    def probabilities(
        self, variables: Tree, images: UInt8[Array, "n side side 3"]
    ) -> Float[Array, "n classes"]:
        """Predicts, as a pure function of `prediction_variables` and of resized images."""

    @classmethod
    @abc.abstractmethod
    def create_task(cls, config: Any, stored: DataSummary | None) -> "MethodTask":
        """Loads and splits the data. `stored` is the summary of an earlier run of this config."""

    @property
    def epochs(self) -> dict[str, int]:
        """The stages in order, with their lengths."""
        return {"train": self.config.train.epochs}

    @property
    def steps_per_epoch(self) -> int:
        return self.summary.steps_per_epoch(self.config)

    def first_variables(self) -> Tree:
        """Pretrained variables for the first stage's `init`."""
        return {}

    def prediction_variables(self, weights: Tree) -> Tree:
        """What `probabilities` and an export need of a selected checkpoint."""
        return variables_of(weights)

    def embed(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Float[Array, "n d"]:
        """Embeds at unit length, from the same arguments as `probabilities`. Optional."""
        raise NotImplementedError

    @property
    def embeds(self) -> bool:
        """Whether the method defines `embed`."""
        return type(self).embed is not Method.embed

    def tells_novelty(self, variables: Tree) -> bool:
        """Whether `predictions` says how far an image is from every class."""
        return False

    def predictions(self, variables: Tree, images: Array) -> tuple[Array, Array | None]:
        """`probabilities`, and each image's `Clusterer.novelty` or else None."""
        return self.probabilities(variables, images), None

    def output_names(self, variables: Tree) -> tuple[str, ...]:
        """The names of the columns of `probabilities`."""
        return self.summary.class_names

    def sections(self, task: Any, checkpoint: Checkpoint) -> list[Section]:
        """The parts of a report that need the model and its images."""
        return []

    def tuned(self, mapped: Any) -> Callable[..., Any]:
        """A function from `pmap` or `jit`, compiled with the options that suit this model."""
        return mapped

    def sharded(self, forward: Callable[[Tree, Array], Any]) -> ShardedForward:
        """`forward(variables, images)` over a data set, on all devices."""
        return ShardedForward(at_precision(self.config.train.precision, forward), self.tuned)

    @classmethod
    def check(cls, config: Any) -> None:
        """Refuses a misspelt model or option without reading any data."""
        return

    @classmethod
    def title(cls, config: Any) -> str:
        """What a report calls the method."""
        return cls.__name__

    @classmethod
    def why_no_predictions(cls, run: object) -> str | None:
        """For a method whose runs name no classes, what to tell a user who asks one to."""
        return None

    @classmethod
    def measures(cls, config: Any) -> dict[str, str | None]:
        """The figures that `sweep` can tabulate, each with what the config lacks for it."""
        return dict.fromkeys(cls.figures)

    @classmethod
    def planned_input(cls, config: Any, dataset: data.Dataset) -> data.Preprocessing:
        """The model's input on a data set of which `plan` knows only the name."""
        return data.pipeline(dataset, config.data, pretrained=False)[0]

    @classmethod
    def planned_classes(cls, config: Any) -> tuple[str | None, int | None]:
        """The key that sets the number of classes, if there is one, and its number, if set."""
        return None, None


class MethodTask(Task):
    """A task whose stages are those of `method`."""

    split: data.ClassificationSplit | data.DiscoverySplit

    def __init__(self, method: Method) -> None:
        self.method, self.config, self.summary = method, method.config, method.summary
        self.epochs = method.epochs

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        return self.method.stage(name, selected)

    def first_variables(self) -> Tree:
        return self.method.first_variables()

    def tuned(self, mapped: Any) -> Callable[..., Any]:
        return self.method.tuned(mapped)
