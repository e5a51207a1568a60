"""What a method gives the training loop."""

import abc
import dataclasses
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from graphprompt.config import Config
from graphprompt.data import Examples, Preprocessing, eval_batches
from graphprompt.runtime.cpu_compiler import is_large_vit
from graphprompt.runtime.devices import ShardedForward, host_shard
from promptcal_jax import ViTShape

Tree = dict[str, Any]
Batch = Mapping[str, Any]
Figures = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """All that a model and its step need to know of the data, so that both exist without it.

    `vit` likewise stands in for a pretrained model's files. `unlabelled_known` lists the known
    classes of which no label was drawn.
    """

    class_names: tuple[str, ...]
    num_known: int
    train_size: int
    preprocessing: Preprocessing
    fingerprint: str
    vit: ViTShape | None = None
    unlabelled_known: tuple[int, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "preprocessing": self.preprocessing.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        rebuilt = {
            "class_names": tuple(stored["class_names"]),
            "preprocessing": Preprocessing.from_dict(stored["preprocessing"]),
            "vit": stored["vit"] and ViTShape(**stored["vit"]),
            "unlabelled_known": tuple(stored.get("unlabelled_known", ())),
        }
        return cls(**{**stored, **rebuilt})

    @property
    def has_large_vit(self) -> bool:
        if self.vit is None:
            return False
        patches = (self.preprocessing.image_size // self.vit.patch_size) ** 2
        return is_large_vit(self.vit.width, patches)

    def known_clusters(self) -> dict[int, str]:
        """The clusters that labels tie to a class, with its name."""
        known = enumerate(self.class_names[: self.num_known])
        return {index: name for index, name in known if index not in self.unlabelled_known}

    def steps_per_epoch(self, config: Config) -> int:
        return max(self.train_size // config.train.batch_size, 1)

    def image_shape(self, *leading: int) -> tuple[int, ...]:
        side = self.preprocessing.image_size
        return (*leading, side, side, 3)


class StepOutput(NamedTuple):
    """`scalars` are logged and include "loss". `details` go to `Task.inspect` at logged steps."""

    scalars: dict[str, Array]
    details: Any = None


class Evaluation(NamedTuple):
    """`score` selects the checkpoint, so it may only use labels that training may see.

    Without one the last checkpoint is kept. `fitted` holds arrays that predictions need.
    """

    figures: Figures
    score: float | None = None
    fitted: Mapping[str, np.ndarray] = {}


class Stage(abc.ABC):
    """One optimisation, as pure functions of a state.

    A state is a dict of arrays. Its "params" are trained, and with any "buffers" they are what a
    selected checkpoint keeps; "frozen" never changes.
    """

    views = 1
    has_large_vit = False

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        """The first state, with the variables in `given` in place of random ones."""

    @abc.abstractmethod
    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        """Trains on one device's rows, under the axis `AXIS`. All devices get the same key."""


class Task(abc.ABC):
    """A method joined to its data. `epochs` names its stages in order."""

    config: Config
    summary: DataSummary
    epochs: dict[str, int]

    @abc.abstractmethod
    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """The stage `name`, given the weights selected from those before it."""

    @abc.abstractmethod
    def first_variables(self) -> Tree:
        """Pretrained variables for the first stage's `init`."""

    @abc.abstractmethod
    def batches(self, start: int, stop: int) -> Generator[Batch]:
        """This host's share of the batches for these steps of the run."""

    @abc.abstractmethod
    def evaluate(self, stage: str, weights: Tree) -> Evaluation: ...

    @abc.abstractmethod
    def describe(self) -> Figures:
        """What the figures of an evaluation were measured on, and how."""

    def baseline(self, weights: Tree) -> Figures | None:
        """Figures for the weights that training starts from, where those mean something."""
        return None

    def inspect(self, details: Any) -> dict[str, float]:
        """Scalars to log that must be computed outside the step."""
        return {}

    def review(self, figures: Figures, baseline: Figures | None) -> list[str]:
        """Warnings about the last evaluation of a stage."""
        return []

    @property
    def steps_per_epoch(self) -> int:
        return self.summary.steps_per_epoch(self.config)

    def outputs(self, forward: ShardedForward, variables: Tree, examples: Examples) -> Any:
        """What `forward` gives for each example, without augmentation."""
        devices = jax.device_count()  # `evaluate` may run on other devices than training did
        batches = eval_batches(
            examples,
            self.summary.preprocessing,
            -(-self.config.train.batch_size // devices) * devices,
            shard=host_shard(),
            threads=self.config.data.threads,
        )
        return forward(variables, batches, len(examples))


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
