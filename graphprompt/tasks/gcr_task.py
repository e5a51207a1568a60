"""Training a classifier with GCR."""

import numpy as np

from graphprompt.config import Config
from graphprompt.data import Examples
from graphprompt.devices import ShardedForward, warn
from graphprompt.tasks.gcr_step import GCRStage
from graphprompt.tasks.labelled_task import LabelledTask
from graphprompt.tasks.warm_start import variables_from_run
from graphprompt.training.task import Evaluation, Tree, variables_of

# CIFAR-100 at the paper's batch of 128 pairs 72% of its images, and Tiny ImageNet 47%.
_FEWEST_PAIRED = 1 / 3


class GCRTask(LabelledTask):
    only_stage: GCRStage

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.only_stage = GCRStage(config, self.summary)
        logits = self.only_stage.classifier.logits
        self._classes = ShardedForward(lambda variables, x: logits(variables, x).argmax(1))

    def first_variables(self) -> Tree:
        self._warn_of_rare_pairs()
        return variables_from_run(self.config, self.summary, self.only_stage.classifier.init)

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        def accuracy(examples: Examples) -> float:
            predicted = self.outputs(self._classes, variables_of(weights), examples)
            return float((predicted == examples.labels).mean())

        figures = {"accuracy": accuracy(self.split.test)}
        if self.split.validation:
            figures["validation_accuracy"] = accuracy(self.split.validation)
        return Evaluation(figures, figures.get("validation_accuracy"))

    def _warn_of_rare_pairs(self) -> None:
        config = self.config
        shares = np.bincount(self.split.train.labels) / len(self.split.train)
        paired = (shares * (1 - (1 - shares) ** (config.train.batch_size - 1))).sum()
        is_rare = config.data.sampler == "shuffle" and paired < _FEWEST_PAIRED
        if config.gcr.weight and is_rare:
            warn(
                f"GCR learns from pairs of one class, but with {len(shares)} classes only "
                f"{paired:.0%} of the images in a batch of {config.train.batch_size} have a "
                "partner. Raise train.batch_size, or set data.sampler=class_balanced."
            )
