"""The base of methods that train a classifier."""

from typing import ClassVar

import numpy as np

from graphprompt.methods.base.classifying.task import ClassificationTask
from graphprompt.methods.base.protocol import Method, MethodTask
from graphprompt.methods.registry import Config
from graphprompt.report.confusion import confusion
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.report.sampling import LocalForward, describe, draw, readable_rows
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import DataSummary

ACCURACY_CHART = Chart(
    "Accuracy",
    "Higher is better. Training accuracy is measured on augmented batches.",
    {"train_accuracy": "training", "accuracy": "test", "validation_accuracy": "validation"},
    percent=True,
    compared=True,
)
DISCOVERY_KEYS = ("split.protocol", "split.setting", "split.known_", "store.")
_BATCH = 50


class ClassificationMethod(Method):
    """The base class of methods that train on labelled images and are scored by test accuracy.

    A subclass defines `stage` and `probabilities`. This class loads the data, evaluates, and adds a
    confusion matrix to the report.
    """

    task: ClassVar[type[ClassificationTask]] = ClassificationTask
    ignored: ClassVar[tuple[str, ...]] = (*DISCOVERY_KEYS, "model.init_from")
    figures: ClassVar[tuple[str, ...]] = ("accuracy",)
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(), ACCURACY_CHART)

    @classmethod
    def create_task(cls, config: Config, stored: DataSummary | None) -> ClassificationTask:
        return cls.task(cls, config, stored)

    def sections(self, task: MethodTask, checkpoint: Checkpoint) -> list[Section]:
        assert isinstance(task, ClassificationTask)
        test, variables = task.split.test, self.labeller.variables(checkpoint.weights())
        forward = LocalForward(task, self.probabilities, variables, _BATCH)
        rows = readable_rows(test, draw(test.labels, forward.affordable()))
        predicted = np.concatenate([x.argmax(1) for _, x in forward(variables, test.take(rows))])
        shown, names = describe(test.labels, rows, "test image"), self.summary.class_names
        matrix = confusion(test.labels[rows], predicted[: len(rows)], names, shown)
        return [Section("Classes", [matrix], compared=True)]
