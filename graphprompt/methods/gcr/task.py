"""GCR's data and evaluation: partly labelled batches, cohesion, and the quality of guesses."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array

from graphprompt import data
from graphprompt.config.schema import is_path_or_repository
from graphprompt.data import Examples
from graphprompt.methods.classifying.classifier import build_network
from graphprompt.methods.classifying.sizing import with_sized_backbone
from graphprompt.methods.classifying.task import ClassificationTask
from graphprompt.methods.gcr.config import Schema
from graphprompt.methods.gcr.step import GCRStage
from graphprompt.methods.pair_scores import cohesion, pair_quality
from graphprompt.methods.pretrained import (
    identity,
    load_named,
    pretrained_pipeline,
    stored_identity,
)
from graphprompt.methods.protocol import Method, sharded
from graphprompt.runtime.devices import warn
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary, Evaluation, Tree, count_unreadable, variables_of

# CIFAR-100 at the paper's batch of 128 pairs 72% of its images, and Tiny ImageNet 47%.
_FEWEST_PAIRED = 1 / 3


class GCRTask(ClassificationTask):
    config: Schema

    def __init__(self, method: type[Method], config: Schema, stored: DataSummary | None) -> None:
        self._is_pretrained = is_path_or_repository(config.model.name)
        super().__init__(method, config, stored)
        stage = self.method.stage("gcr", {})  # checks the model against the data
        assert isinstance(stage, GCRStage)
        self.only_stage = stage
        self._embed = sharded(self.method, self._classes_and_embeddings)

    @classmethod
    def check(cls, method: Any, config: Schema) -> None:
        build_network(config, 2)

    @classmethod
    def planned_input(cls, config: Schema, dataset: data.Dataset) -> data.Preprocessing:
        if is_path_or_repository(config.model.name):
            return pretrained_pipeline(dataset, config)[0]
        return super().planned_input(config, dataset)

    @classmethod
    def fitted(cls, config: Schema, summary: DataSummary) -> Schema:
        return with_sized_backbone(config, summary.preprocessing.image_size)

    @classmethod
    def title(cls, method: Any, config: Schema) -> str:
        return "GCR" if config.gcr.weight else "Baseline without GCR"

    @classmethod
    def measures(cls, method: Any, config: Schema) -> dict[str, str | None]:
        return super().measures(method, config) | dict.fromkeys(["cohesion", "separation"])

    def divide(self, dataset: data.Dataset) -> data.ClassificationSplit:
        config, is_mixed = self.config, self.config.gcr.unlabelled != "drop"
        fraction = config.split.labelled_fraction
        return data.classification_split(dataset, config.data, fraction, is_mixed)

    def pipeline(self, dataset: data.Dataset) -> tuple[data.Preprocessing, data.Augment]:
        if not self._is_pretrained:
            return super().pipeline(dataset)
        stored = self.stored.preprocessing if self.stored else None
        return pretrained_pipeline(dataset, self.config, stored)

    def with_model(self, summary: DataSummary) -> DataSummary:
        if not self._is_pretrained:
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
        figures = {"accuracy": accuracy, **cohesion(embeddings, labels)}
        if self.split.validation:
            figures["validation_accuracy"] = measure(self.split.validation)[0]
        return Evaluation(figures | count_unreadable(readable), figures.get("validation_accuracy"))

    def inspect(self, details: tuple[np.ndarray, np.ndarray] | None) -> dict[str, float]:
        """How good the guesses are. Labelled pairs and an image's repeats are not guesses."""
        if details is None:
            return {}
        paired, rows = details
        hidden, truth = self.split.train.labels[rows] < 0, self.split.truth[rows]
        guessed = (hidden[:, None] | hidden) & (rows[:, None] != rows)
        return pair_quality("pairs", paired, truth, truth, guessed)

    def _classes_and_embeddings(self, variables: Tree, images: Array) -> tuple[Array, Array]:
        stage = self.only_stage
        logits, embeddings = stage.classifier.embed(variables, images, stage.deepest)
        return logits.argmax(1), embeddings

    def _warn_of_rare_pairs(self) -> None:
        config = self.config
        labels = self.split.train.labels[self.split.train.labels >= 0]
        shares = np.bincount(labels) / len(labels)
        paired = (shares * (1 - (1 - shares) ** (config.train.batch_size - 1))).sum()
        is_rare = config.data.sampler == "shuffle" and paired < _FEWEST_PAIRED
        if config.gcr.weight and is_rare:
            warn(
                f"GCR learns from pairs of one class, but with {len(shares)} classes only "
                f"{paired:.0%} of the images in a batch of {config.train.batch_size} have a "
                "partner. Raise train.batch_size, or set data.sampler=class_balanced."
            )
