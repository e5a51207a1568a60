"""The base of methods that find known and novel categories."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn

from graphprompt.methods.discovering.model import DiscoveryModel
from graphprompt.methods.discovering.sections import sampled_clusters
from graphprompt.methods.discovering.stage import LossStage
from graphprompt.methods.discovering.task import DiscoveryTask
from graphprompt.methods.protocol import MethodTask
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import Batch, DataSummary, Stage, Tree
from promptcal_jax import Objective

CLUSTERING_CHART = Chart(
    "Clustering accuracy",
    "Higher is better. Known and New split All by whether a class had any labels.",
    {"all": "All", "known": "Known", "new": "New", "labelled_accuracy": "labelled images"},
    percent=True,
    compared=True,
)


class DiscoveryMethod(DiscoveryModel):
    """A method that trains an encoder on partly labelled images, and is scored by its clusters.

    A subclass defines `loss`, and `model` if it has a head. One that needs more defines `stage`,
    and keeps the encoder's parameters under "backbone".

    Attributes:
        encoder: The one that `model.name` names.
        backbone: Its Linen module, from images to `Embeddings`.
        dtype: The type in which to compute, as `train.precision` asks.
        count_key: The key, if any, that holds the number of classes, "given" or "auto".
        needs_count: Whether a run is refused if the number of classes would have to be estimated.
        blocks_key: The key, if any, that holds how many of the last blocks train, or "all". With
            one, the method can train from stored tokens, if its stages read `rows`.
    """

    task: ClassVar[type[MethodTask]] = DiscoveryTask
    ignored: ClassVar[tuple[str, ...]] = (
        "data.sample",
        "train.label_smoothing",
        "train.mixup",
        "train.cutmix",
    )
    figures: ClassVar[tuple[str, ...]] = ("all", "known", "new")
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(), CLUSTERING_CHART)

    @classmethod
    def create_task(cls, config: Any, stored: DataSummary | None) -> MethodTask:
        if (cls.loss, cls.stage) == (DiscoveryMethod.loss, DiscoveryMethod.stage):
            raise UserError(f"{cls.__name__} is incomplete. Define its loss, or its stage.")
        return super().create_task(config, stored)

    @functools.cached_property
    def model(self) -> nn.Module:
        """The module that trains. It must hold `self.backbone` in a field named `backbone`."""
        return _ClassToken(self.backbone)

    def loss(self, outputs: Any, batch: Batch, state: Tree) -> Objective:
        """The loss on one device's share of a batch. Pass `Stage.axis_name` to the kernels.

        Args:
            outputs: Those of `model` for 2B rows, an image's two views side by side. By default
                they are the class tokens, [2B, d], and not of unit length.
            batch: Its "labels" are [B], with -1 for unlabelled.
            state: Its "step" counts from 0.
        """
        raise NotImplementedError

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """By default, minimises `loss` with the config's optimiser."""
        return LossStage(self, self.model, self.loss)

    def sections(self, task: Any, checkpoint: Checkpoint) -> list[Section]:
        return sampled_clusters(task, checkpoint.weights())


class _ClassToken(nn.Module):
    backbone: nn.Module

    def __call__(self, images: Any) -> Any:
        return self.backbone(images).cls
