"""The `Method` that trains a classifier with GCR."""

import functools
from collections.abc import Mapping

import jax
from jaxtyping import Array

from gcr_jax._internal.arrays import unit_rows
from graphprompt.methods.base.classifying.classifier import Classifier
from graphprompt.methods.base.classifying.method import (
    ACCURACY_CHART,
    DISCOVERY_KEYS,
    ClassificationMethod,
)
from graphprompt.methods.base.classifying.pretrained import PretrainedClassifier
from graphprompt.methods.base.classifying.warm_start import given_variables
from graphprompt.methods.base.graphs import LAYER_CHARTS, pair_chart
from graphprompt.methods.base.pretrained import backbone_variables, say_what_trains
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.methods.gcr.sections import gcr_sections
from graphprompt.methods.gcr.step import GCRStage
from graphprompt.methods.gcr.task import GCRTask
from graphprompt.methods.registry import Config
from graphprompt.report.curves import loss_chart
from graphprompt.report.page import Section
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import DataSummary, Tree


class GCR(ClassificationMethod):
    task = GCRTask
    ignored = DISCOVERY_KEYS
    charts = (
        loss_chart(cross_entropy="cross-entropy", gcr="GCR term"),
        ACCURACY_CHART,
        *LAYER_CHARTS,
        pair_chart("pairs"),
    )

    def __init__(self, config: Config, summary: DataSummary) -> None:
        super().__init__(config, summary)
        self.classifier = Classifier(config, summary)

    @property
    def epochs(self) -> dict[str, int]:
        return {"gcr": self.config.train.epochs}

    def stage(self, name: str, selected: Mapping[str, Tree]) -> GCRStage:
        return self._stage

    def first_variables(self) -> Tree:
        classifier, model = self.classifier, self.classifier.network.model
        if isinstance(model, PretrainedClassifier):
            params = jax.eval_shape(classifier.init, jax.random.key(0))["params"]
            say_what_trains(*self._stage.partition(params))
            if self.config.model.init_from is None:
                return backbone_variables(model.encoder)
        elif self.config.train.epochs:
            classifier.check_mode()
        return given_variables(self.config, self.summary, classifier.init)

    def probabilities(self, variables: Tree, images: Array) -> Array:
        return jax.nn.softmax(self.classifier.logits(variables, images))

    def embed(self, variables: Tree, images: Array) -> Array:
        """The deepest tap's mean over positions, at unit length."""
        tap = self.classifier.deepest_tap(self.config.gcr.placement)
        return unit_rows(self.classifier.embed(variables, images, tap)[1])

    def sections(self, task: MethodTask, checkpoint: Checkpoint) -> list[Section]:
        assert isinstance(task, GCRTask)
        return gcr_sections(task, checkpoint)

    @functools.cached_property
    def _stage(self) -> GCRStage:
        return GCRStage(self.config, self.classifier)
