"""What a method gives the training loop."""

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
Figures = dict[str, Any]

_STORED_AS = {"encoder": "vit"}  # its key in format 1


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """All that a model and its step need to know of the data, so that both exist without it.

    `encoder`, an `Encoder.record()`, likewise stands in for a pretrained model's files, and
    `revision` identifies the weights that the run began with.
    `unlabelled_known` lists the known classes of which no label was drawn.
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
        """The clusters that labels tie to a class, with its name."""
        known = enumerate(self.class_names[: self.num_known])
        return {index: name for index, name in known if index not in self.unlabelled_known}

    def steps_per_epoch(self, config: BaseConfig) -> int:
        return max(self.train_size // config.train.batch_size, 1)

    def image_shape(self, *leading: int) -> tuple[int, ...]:
        side = self.preprocessing.image_size
        return (*leading, side, side, 3)


class StepOutput(NamedTuple):
    """What a step reports. `scalars` are logged, and include those of `Optimizer.descend`.

    `details` go to `Task.inspect` at logged steps.
    """

    scalars: dict[str, Array]
    details: Any = None


class Evaluation(NamedTuple):
    """How good some weights are. `fitted` holds arrays that predictions need.

    `score` selects the checkpoint, so it may only use labels that training may see. Without one
    the last checkpoint is kept. `clusters` has each training image's, if the task clusters them,
    and -1 for an unreadable one.
    """

    figures: Figures
    score: float | None = None
    fitted: Mapping[str, np.ndarray] = {}
    clusters: np.ndarray | None = None


class Stage(abc.ABC):
    """One optimisation, as pure functions of a state.

    A state is a dict of arrays. Its "params" are trained, and with any "buffers" they are what a
    selected checkpoint keeps; "frozen" never changes.

    Attributes:
        views: How many augmented views of each image a batch holds. If it is left at 0, that is
            two for a `DiscoveryMethod` and otherwise one.
        extra_images: The batch's other entries that hold one image a row, for `plan`.
        axis_name: The mapped axis over the devices.
    """

    views = 0
    extra_images: tuple[str, ...] = ()
    axis_name = AXIS

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        """The first state, with the variables in `given` in place of random ones.

        If it does not read `given`, they are put in afterwards, wherever their paths match.
        """

    @abc.abstractmethod
    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        """Trains on one device's rows. All devices get the same key.

        A batch holds "images" (uint8 [n, views, side, side, 3]), "labels" and "indices".
        """


class Task(abc.ABC):
    """A method joined to its data. `epochs` names its stages in order."""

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
        """This host's share of the batches for these steps of the run."""

    @abc.abstractmethod
    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        """Measures a state or a selected checkpoint."""

    @abc.abstractmethod
    def describe(self) -> Figures:
        """What the figures of an evaluation were measured on, and how."""

    @functools.cached_property
    def held(self) -> DeviceImages | None:
        """The training images, if the devices hold them. Batches then have no "images"."""
        return None

    @functools.cached_property
    def skipped(self) -> set[int]:
        """The positions of the training images that this host's `batches` could not read."""
        return set()

    def baseline(self, weights: Tree) -> Figures | None:
        """Figures for the weights that training starts from, where those mean something."""
        return None

    def before_epoch(self, stage: str, step: int, state: Tree) -> Tree:
        """Entries of the state to replace before the epoch that begins at this step of the run."""
        return {}

    def inspect(self, details: Any) -> dict[str, float]:
        """Scalars to log that must be computed outside the step."""
        return {}

    def review(self, figures: Figures, baseline: Figures | None) -> list[str]:
        """Warnings about the last evaluation of a stage."""
        return []

    def tuned(self, mapped: Any) -> Callable[..., Any]:
        """A mapped step, compiled with the options that suit the model."""
        return mapped

    @property
    def steps_per_epoch(self) -> int:
        return self.summary.steps_per_epoch(self.config)

    @property
    def total_steps(self) -> int:
        return sum(self.epochs.values()) * self.steps_per_epoch

    def outputs(self, forward: ShardedForward, variables: Tree, examples: Examples) -> Computed:
        """What `forward` gives for each readable example, without augmentation."""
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


def count_unreadable(readable: Iterable[np.ndarray]) -> Figures:
    """The figure that says how many images an evaluation left out, if it left out any."""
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
    """This host's share of the batches of these steps, loaded as the config says."""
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
    """A copy of nested dicts, with the leaves of `changes` added or in place of their own."""
    merged = dict(tree)
    for key, value in changes.items():
        merged[key] = overlay(tree.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged
