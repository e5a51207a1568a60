"""GCR's data and evaluation: partly labelled batches, cohesion, and pseudo-positive quality."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array

from graphprompt import data
from graphprompt.config.schema import is_path_or_repository
from graphprompt.data import Examples
from graphprompt.methods.base.classifying.classifier import build_network
from graphprompt.methods.base.classifying.sizing import with_sized_backbone
from graphprompt.methods.base.classifying.task import ClassificationTask
from graphprompt.methods.base.pair_scores import cohesion, pair_quality
from graphprompt.methods.base.pretrained import (
    identity,
    load_named,
    pretrained_pipeline,
    stored_identity,
)
from graphprompt.methods.base.protocol import Method, sharded
from graphprompt.methods.gcr.step import GCRStage
from graphprompt.methods.registry import Config
from graphprompt.runtime.devices import warn
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary, Evaluation, Tree, count_unreadable, variables_of

# A run warns if a smaller fraction of a batch has a partner of the same class. At the paper's batch
# of 128, that fraction is 72% for CIFAR-100 and 47% for Tiny ImageNet.
_FEWEST_PAIRED = 1 / 3


class GCRTask(ClassificationTask):
    def __init__(self, method: type[Method], config: Config, stored: DataSummary | None) -> None:
        super().__init__(method, config, stored)
        stage = self.method.stage("gcr", {})  # checks the model against the data
        assert isinstance(stage, GCRStage)
        self.only_stage = stage
        self._embed = sharded(self.method, self._classes_and_embeddings)

    @classmethod
    def check(cls, config: Config) -> None:
        build_network(config, 2)

    @classmethod
    def pipeline(
        cls, dataset: data.Dataset, config: Config, stored: DataSummary | None = None
    ) -> tuple[data.Preprocessing, data.Augment]:
        if is_path_or_repository(config.model.name):
            return pretrained_pipeline(dataset, config, stored.preprocessing if stored else None)
        return super().pipeline(dataset, config)

    @classmethod
    def fit_to_data(cls, config: Config, summary: DataSummary) -> Config:
        return with_sized_backbone(config, summary.preprocessing.image_size)

    @classmethod
    def title(cls, config: Config) -> str:
        return "GCR" if config.gcr.weight else "Baseline without GCR"

    @classmethod
    def metrics(cls, config: Config, defaults: Sequence[str]) -> dict[str, str | None]:
        return super().metrics(config, defaults) | dict.fromkeys(["cohesion", "separation"])

    def divide(self, dataset: data.Dataset) -> data.ClassificationSplit:
        config, is_mixed = self.config, self.config.gcr.unlabelled != "drop"
        fraction = config.split.labelled_fraction
        return data.classification_split(dataset, config.data, fraction, is_mixed)

    def with_model(self, summary: DataSummary) -> DataSummary:
        if not is_path_or_repository(self.config.model.name):
            return summary
        own = stored_identity(self.stored) if self.stored else identity(load_named(self.config))
        return dataclasses.replace(summary, **own)

    def sample(self, labels: np.ndarray) -> data.Sampler:
        config = self.config
        if config.gcr.unlabelled == "drop":
            return super().sample(labels)
        if np.all(labels >= 0):
            raise UserError(
                f"gcr.unlabelled={config.gcr.unlabelled}, but every training image has a label. "
                "Add unlabelled images, or hide labels with split.labelled_fraction=0.1."
            )
        return data.half_labelled_sampler(labels, config.train.batch_size, config.seed)

    def first_variables(self) -> Tree:
        self._warn_of_rare_pairs()
        return super().first_variables()

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        readable = []

        def measure(examples: Examples) -> tuple[float, np.ndarray, np.ndarray]:
            found = self.outputs(self._embed, variables_of(weights), examples)
            (predicted, embeddings), labels = found.values, examples.labels[found.readable]
            readable.append(found.readable)
            return float((predicted == labels).mean()), embeddings, labels

        accuracy, embeddings, labels = measure(self.split.test)
        metrics = {"accuracy": accuracy, **cohesion(embeddings, labels)}
        if self.split.validation:
            metrics["validation_accuracy"] = measure(self.split.validation)[0]
        return Evaluation(metrics | count_unreadable(readable), metrics.get("validation_accuracy"))

    def inspect(self, details: tuple[np.ndarray, np.ndarray] | None) -> dict[str, float]:
        """The precision and recall of the pseudo-positives.

        Pairs of two labelled images, and repeats of one image, do not count.
        """
        if details is None:
            return {}
        paired, rows = details
        hidden, truth = self.split.train.labels[rows] < 0, self.split.truth[rows]
        scored = (hidden[:, None] | hidden) & (rows[:, None] != rows)
        return pair_quality("pairs", paired, truth, truth, scored)

    def _classes_and_embeddings(self, variables: Tree, images: Array) -> tuple[Array, Array]:
        stage = self.only_stage
        logits, embeddings = stage.classifier.embed(variables, images, stage.deepest)
        return logits.argmax(1), embeddings

    def _warn_of_rare_pairs(self) -> None:
        config = self.config
        labels = self.split.train.labels[self.split.train.labels >= 0]
        frequencies = np.bincount(labels) / len(labels)
        paired = (frequencies * (1 - (1 - frequencies) ** (config.train.batch_size - 1))).sum()
        is_rare = config.data.sampler == "shuffle" and paired < _FEWEST_PAIRED
        if config.gcr.weight and is_rare:
            warn(
                f"GCR learns from pairs of one class, but with {len(frequencies)} classes only "
                f"{paired:.0%} of the images in a batch of {config.train.batch_size} have a "
                "partner. Raise train.batch_size, or set data.sampler=class_balanced."
            )
