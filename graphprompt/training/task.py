"""The interfaces between a method and the training loop: `Stage`, `Task` and their records."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from graphprompt.config import BaseConfig
from graphprompt.data import Augment, Examples, Preprocessing, Sampler, eval_batches, train_batches
from graphprompt.data.on_device import DeviceImages
from graphprompt.data.prefetching import FEWEST_VIEWS
from graphprompt.data.unreadable import left_out
from graphprompt.runtime.devices import AXIS, Computed, ShardedForward, host_shard, warn_of_skipped

Tree = dict[str, Any]
Batch = Mapping[str, Any]
Metrics = dict[str, Any]  # metrics by name

_STORED_AS = {"encoder": "vit"}  # the field's key in stored runs and exports


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """Everything about the data that is needed to build a model and its training step.

    Attributes:
        fingerprint: A hash that identifies the training images and their labels.
        encoder: The `Encoder.record()` of the encoder, from which it is rebuilt without its files.
        unlabelled_known: The known classes for which the split has no labelled image.
        revision: The revision of the pretrained weights that the run began with.
    """

    class_names: tuple[str, ...]
    num_known: int
    train_size: int
    preprocessing: Preprocessing
    fingerprint: str
    encoder: Mapping[str, Any] | None = None
    unlabelled_known: tuple[int, ...] = ()
    revision: str | None = None

    def to_dict(self) -> dict[str, Any]:
        stored = {**dataclasses.asdict(self), "preprocessing": self.preprocessing.to_dict()}
        return {_STORED_AS.get(key, key): value for key, value in stored.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            tuple(stored["class_names"]),
            stored["num_known"],
            stored["train_size"],
            Preprocessing.from_dict(stored["preprocessing"]),
            stored["fingerprint"],
            stored[_STORED_AS["encoder"]],
            tuple(stored.get("unlabelled_known", ())),
            stored.get("revision"),
        )

    def known_clusters(self) -> dict[int, str]:
        """Maps each cluster that has labelled images to the name of its class."""
        known = enumerate(self.class_names[: self.num_known])
        return {index: name for index, name in known if index not in self.unlabelled_known}

    def steps_per_epoch(self, config: BaseConfig) -> int:
        return max(self.train_size // config.train.batch_size, 1)

    def image_shape(self, *leading: int) -> tuple[int, ...]:
        side = self.preprocessing.image_size
        return (*leading, side, side, 3)


class StepOutput(NamedTuple):
    """What a training step returns besides the new state.

    Attributes:
        scalars: The values to log. They must include the scalars from `Optimizer.descend`.
        details: Optional arrays, which the task's `inspect` receives on the host at logged steps.
    """

    scalars: dict[str, Array]
    details: Any = None


class Evaluation(NamedTuple):
    """The result of evaluating some weights.

    Attributes:
        figures: The metrics to log. Only these may depend on hidden or test labels.
        score: The value that selects the best checkpoint, so it may use only labels that training
            may see. If it is None, the last checkpoint is selected.
        fitted: The arrays that prediction needs besides the weights, such as cluster centres.
        clusters: If the task clusters, each training image's cluster, or -1 if it is unreadable.
    """

    figures: Metrics
    score: float | None = None
    fitted: Mapping[str, np.ndarray] = {}
    clusters: np.ndarray | None = None


class Stage(abc.ABC):
    """One stage of training, defined by two pure functions: `init` and `step`.

    Both return a state, which is a nested dict of arrays. Its "params" are trained. Its optional
    "buffers", such as batch statistics, are kept with them in a selected checkpoint. Its optional
    "frozen" parameters never change.

    Attributes:
        views: The number of augmented views of each image in a batch. The default, 0, means two for
            a `DiscoveryMethod` and otherwise one.
        extra_images: The names of any further batch entries that hold one image per row. `plan`
            needs them to build a batch.
        axis_name: The name of the `pmap` axis over the devices, for collectives and loss kernels.
    """

    views = 0
    extra_images: tuple[str, ...] = ()
    axis_name = AXIS

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        """Returns the initial state, using the variables in `given` instead of random ones.

        `given` holds the pretrained variables, or those of the previous stage. If `init` does not
        read it, its arrays are put into the state afterwards, wherever their paths match.
        """

    @abc.abstractmethod
    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        """Trains on one device's part of a batch, and returns the new state and what to log.

        The batch holds "images" (uint8 [n, views, side, side, 3]), "labels" and "indices". All
        devices get the same key.
        """


class Task(abc.ABC):
    """Everything that the loop trains: stages, batches and evaluation.

    `epochs` maps the name of each stage, in order, to its length.
    """

    config: BaseConfig
    summary: DataSummary
    epochs: dict[str, int]

    @abc.abstractmethod
    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """The stage `name`, given the weights selected from those before it."""

    @abc.abstractmethod
    def first_variables(self) -> Tree:
        """Pretrained variables for the first stage's `init`."""

    @abc.abstractmethod
    def batches(self, start: int, stop: int, views: int = 1) -> Generator[Batch]:
        """Yields this host's part of the batches for these steps of the run."""

    @abc.abstractmethod
    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        """Measures a state or a selected checkpoint."""

    @abc.abstractmethod
    def describe(self) -> Metrics:
        """Says on which images, and how, the metrics of an evaluation are measured."""

    @functools.cached_property
    def held(self) -> DeviceImages | None:
        """The training images, if the devices hold them. Batches then have no "images"."""
        return None

    @functools.cached_property
    def skipped(self) -> set[int]:
        """The positions of the training images that this host's `batches` could not read."""
        return set()

    def baseline(self, weights: Tree) -> Metrics | None:
        """The metrics of the initial weights, or None if those are not worth measuring."""
        return None

    def before_epoch(self, stage: str, step: int, state: Tree) -> Tree:
        """Entries of the state to replace before the epoch that begins at this step of the run."""
        return {}

    def inspect(self, details: Any) -> dict[str, float]:
        """Computes further scalars to log from a step's `details`, on the host."""
        return {}

    def review(self, metrics: Metrics, baseline: Metrics | None) -> list[str]:
        """Warnings about the last evaluation of a stage."""
        return []

    def compile(self, mapped: Callable[..., Any]) -> Callable[..., Any]:
        """Applies the compiler options that suit the model to a step from `pmap`."""
        return mapped

    @property
    def steps_per_epoch(self) -> int:
        return self.summary.steps_per_epoch(self.config)

    @property
    def total_steps(self) -> int:
        return sum(self.epochs.values()) * self.steps_per_epoch

    def outputs(self, forward: ShardedForward, variables: Tree, examples: Examples) -> Computed:
        """Runs `forward` on each readable example, without augmentation."""
        return outputs(self.config, self.summary.preprocessing, forward, variables, examples)


def outputs(
    config: BaseConfig,
    preprocessing: Preprocessing,
    forward: ShardedForward,
    variables: Tree,
    examples: Examples,
) -> Computed:
    """Runs `forward` over the readable examples, in batches of about the config's size."""
    devices = jax.device_count()  # `evaluate` may run on other devices than training did
    batch_size = -(-config.train.batch_size // devices) * devices
    options = _loading(config)
    if len(examples) < FEWEST_VIEWS * jax.process_count():  # each evaluation starts workers anew
        options["workers"] = 0
    batches = eval_batches(examples, preprocessing, batch_size, mark_unreadable=True, **options)
    found = forward(variables, batches, len(examples))
    warn_of_skipped(left_out(examples, found.readable))
    return found


def count_unreadable(readable: Iterable[np.ndarray]) -> Metrics:
    """A metric that counts the images which an evaluation left out, if there were any."""
    count = sum(int(np.sum(~marks)) for marks in readable)
    return {"unreadable": count} if count else {}


def training_batches(
    config: BaseConfig,
    examples: Examples,
    sampler: Sampler,
    augment: Augment,
    steps: range,
    views: int = 1,
    held: DeviceImages | None = None,
    skipped: set[int] | None = None,
) -> Generator[Batch]:
    """Yields this host's part of the batches for these steps, loaded as the config says."""
    options: dict[str, Any] = {
        "start": steps.start,
        "stop": steps.stop,
        "held": held,
        "skipped": skipped,
    }
    options |= _loading(config)
    return train_batches(examples, sampler, augment, seed=config.seed, views=views, **options)


def _loading(config: BaseConfig) -> dict[str, Any]:
    return {"shard": host_shard(), "threads": config.data.threads, "workers": config.data.workers}


def variables_of(weights: Tree) -> Tree:
    """Flax variables from a state or a selected checkpoint."""
    params = overlay(weights.get("frozen", {}), weights["params"])
    return {"params": params, **weights.get("buffers", {})}


def overlay(tree: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """Merges two nested dicts into a new one. Where both have a leaf, `changes` wins."""
    merged = dict(tree)
    for key, value in changes.items():
        merged[key] = overlay(tree.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged
