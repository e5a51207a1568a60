"""Training a classifier with GCR."""

import numpy as np
from jaxtyping import Array

from graphprompt.config import Config
from graphprompt.data import Examples
from graphprompt.runtime.devices import ShardedForward, warn
from graphprompt.tasks.gcr_step import GCRStage
from graphprompt.tasks.labelled_task import LabelledTask
from graphprompt.tasks.pair_scores import cohesion, pair_quality
from graphprompt.tasks.warm_start import variables_from_run
from graphprompt.training.task import Evaluation, Tree, variables_of

# CIFAR-100 at the paper's batch of 128 pairs 72% of its images, and Tiny ImageNet 47%.
_FEWEST_PAIRED = 1 / 3


class GCRTask(LabelledTask):
    only_stage: GCRStage

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.only_stage = GCRStage(config, self.summary)
        self._embed = ShardedForward(self._classes_and_embeddings)

    def first_variables(self) -> Tree:
        self._warn_of_rare_pairs()
        return variables_from_run(self.config, self.summary, self.only_stage.classifier.init)

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        def measure(examples: Examples) -> tuple[float, np.ndarray]:
            predicted, embeddings = self.outputs(self._embed, variables_of(weights), examples)
            return float((predicted == examples.labels).mean()), embeddings

        accuracy, embeddings = measure(self.split.test)
        figures = {"accuracy": accuracy, **cohesion(embeddings, self.split.test.labels)}
        if self.split.validation:
            figures["validation_accuracy"], _ = measure(self.split.validation)
        return Evaluation(figures, figures.get("validation_accuracy"))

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
