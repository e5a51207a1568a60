"""The base of methods that train a classifier."""

from typing import Any, ClassVar

import numpy as np

from graphprompt.methods.classifying.task import ClassificationTask
from graphprompt.methods.protocol import Method, MethodTask
from graphprompt.report.confusion import confusion
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.report.sampling import LocalForward, describe, draw, readable_rows
from graphprompt.training.checkpoints import Checkpoint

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
    """A method that trains on labelled images, and is scored by its accuracy on the test part.

    A subclass defines `stage` and `probabilities`.
    """

    task: ClassVar[type[MethodTask]] = ClassificationTask
    ignored: ClassVar[tuple[str, ...]] = (*DISCOVERY_KEYS, "model.init_from")
    figures: ClassVar[tuple[str, ...]] = ("accuracy",)
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(), ACCURACY_CHART)

    def sections(self, task: Any, checkpoint: Checkpoint) -> list[Section]:
        test, variables = task.split.test, self.labeller.variables(checkpoint.weights())
        forward = LocalForward(task, self.probabilities, variables, _BATCH)
        rows = readable_rows(test, draw(test.labels, forward.affordable()))
        guesses = np.concatenate([x.argmax(1) for _, x in forward(variables, test.take(rows))])
        shown, names = describe(test.labels, rows, "test image"), self.summary.class_names
        matrix = confusion(test.labels[rows], guesses[: len(rows)], names, shown)
        return [Section("Classes", [matrix], compared=True)]
