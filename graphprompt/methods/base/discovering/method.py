"""The base of methods that find known and novel categories."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn

from graphprompt.methods.base.discovering.benchmark import load_split
from graphprompt.methods.base.discovering.model import DiscoveryModel
from graphprompt.methods.base.discovering.sections import sampled_clusters
from graphprompt.methods.base.discovering.stage import LossStage
from graphprompt.methods.base.discovering.task import DiscoveryTask
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.methods.registry import Config
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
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
    """The base class of methods that train an encoder on partly labelled images and cluster them.

    A subclass defines `loss`, and also `model` if it has a head. For more control it defines
    `stage` instead, and keeps the encoder's parameters under "backbone". This class supplies the
    split, batches with two views of each image, the clustering and its metrics.

    Attributes:
        encoder: The `Encoder` that `model.name` names.
        backbone: The encoder's Linen module, which maps images to `Embeddings`.
        dtype: The dtype to compute in, as set by `train.precision`.
        count_key: The config key that holds the number of classes, whose value is a number, "given"
            or "auto". If it is None, the data set's own count is used where there is one.
        needs_count: Whether to refuse a run in which the number of classes would have to be
            estimated.
        blocks_key: The config key that holds how many of the last blocks train, whose value is a
            number or "all". If it is None, everything trains. A method with such a key can train
            from stored tokens, provided that its stages get their input from `rows`.
    """

    task: ClassVar[type[DiscoveryTask]] = DiscoveryTask
    ignored: ClassVar[tuple[str, ...]] = (
        "data.sample",
        "train.label_smoothing",
        "train.mixup",
        "train.cutmix",
    )
    figures: ClassVar[tuple[str, ...]] = ("all", "known", "new")
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(), CLUSTERING_CHART)

    @classmethod
    def create_task(cls, config: Config, stored: DataSummary | None) -> DiscoveryTask:
        return cls.task(cls, config, *load_split(config, stored), stored)

    @functools.cached_property
    def model(self) -> nn.Module:
        """The module that trains. It must hold `self.backbone` in a field named `backbone`."""
        return _ClassToken(self.backbone)

    def loss(self, outputs: Any, batch: Batch, state: Tree) -> Objective:
        """Computes the loss on one device's part of a batch.

        Pass `Stage.axis_name` to the loss kernels, so that they see the batch of all devices.

        Args:
            outputs: The outputs of `model` for the 2B views of B images, with an image's two views
                in adjacent rows. By default these are the class tokens, [2B, d], not normalised.
            batch: The batch. Its "labels" have shape [B], with -1 for an unlabelled image.
            state: The training state. Its "step" counts from 0.
        """
        raise NotImplementedError

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        """Returns a stage that minimises `loss` with the config's optimiser."""
        return LossStage(self, self.model, self.loss)

    @classmethod
    def _undefined_members(cls) -> list[str]:
        has_neither = (cls.loss, cls.stage) == (DiscoveryMethod.loss, DiscoveryMethod.stage)
        return super()._undefined_members() + (["loss or stage"] if has_neither else [])

    def sections(self, task: MethodTask, checkpoint: Checkpoint) -> list[Section]:
        assert isinstance(task, DiscoveryTask)
        return sampled_clusters(task, checkpoint.weights())


class _ClassToken(nn.Module):
    backbone: nn.Module

    def __call__(self, images: Any) -> Any:
        return self.backbone(images).cls
