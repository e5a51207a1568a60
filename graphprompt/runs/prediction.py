"""Labels for new images, from a trained model."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from graphprompt import data
from graphprompt.methods import Config, method_class, stored_config
from graphprompt.methods.base.protocol import sharded
from graphprompt.runtime.devices import at_precision, host_shard
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Tree

_IMAGES_PER_DEVICE = 32


class _Answers(NamedTuple):
    labels: list[str]
    confidence: Float[np.ndarray, " n"]
    unfamiliar: Bool[np.ndarray, " n"] | None


class Predictions(_Answers):
    """Each image's label, its confidence, and whether it is `unfamiliar` (it fits no class).

    Attributes:
        novelty: How far each image is from every class. `unfamiliar` is true where this exceeds 1.
            Both are None if the model cannot tell.
    """

    novelty: Float[np.ndarray, " n"] | None = None

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        classes: np.ndarray,
        confidence: np.ndarray,
        novelty: np.ndarray | None,
    ) -> Self:
        unfamiliar = None if novelty is None else novelty > 1
        found = cls([names[index] for index in classes], confidence, unfamiliar)
        found.novelty = novelty
        return found


class Predictor:
    """A method's model with its variables, and the names of its outputs."""

    def __init__(self, config: Config, summary: DataSummary, variables: Tree) -> None:
        self.config, self.summary, self.variables = config, summary, variables
        self.method = method_class(config.method)(config, summary)
        self.class_names = self.method.labeller.names(variables)
        self.probabilities = at_precision(config.train.precision, self.method.probabilities)
        self._forward = sharded(self.method, self._most_likely)

    @classmethod
    def from_run(cls, path: str | os.PathLike[str]) -> Self:
        """Loads a run's selected checkpoint. The training data is not needed."""
        run = RunFolder(path)
        config, summary = stored_config(run), stored_summary(run)
        run.check_standalone()
        method = method_class(config.method)
        if refusal := method.task.why_no_predictions(run):
            raise UserError(refusal)
        weights = load_checkpoint(run).weights()
        return cls(config, summary, method(config, summary).labeller.variables(weights))

    def predict(self, examples: data.Examples) -> Predictions:
        batch_size = min(_IMAGES_PER_DEVICE, len(examples)) * jax.device_count()
        batches = data.eval_batches(
            examples, self.summary.preprocessing, batch_size, shard=host_shard()
        )
        outputs = self._forward(self.variables, batches, len(examples)).values
        return Predictions.of(self.class_names, *outputs)

    def _most_likely(self, variables: Tree, images: Array) -> tuple[Array, Array, Array | None]:
        probabilities, novelty = self.method.labeller.predict(variables, images)
        return probabilities.argmax(1), probabilities.max(1), novelty
