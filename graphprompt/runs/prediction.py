"""Labels for new images, from a trained model."""

import itertools
import os
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gcr_jax.arrays import dot_rows
from graphprompt import data
from graphprompt.config import Config
from graphprompt.runtime.devices import ShardedForward, host_shard
from graphprompt.runtime.errors import UserError
from graphprompt.tasks.classifier import Classifier
from graphprompt.tasks.promptcal_model import Embedder
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Tree, variables_of

_IMAGES_PER_DEVICE = 32
_TEMPERATURE = 0.07  # that of the losses which shaped the embeddings


class Predictions(NamedTuple):
    labels: list[str]
    confidence: Float[np.ndarray, " n"]


def novel_names(taken: Container[str]) -> Iterator[str]:
    """novel_01 and so on, passing over names that are taken."""
    return (name for n in itertools.count(1) if (name := f"novel_{n:02d}") not in taken)


def cluster_names(known: Mapping[int, str], count: int) -> tuple[str, ...]:
    """The `known` clusters' names in their places, and novel names for the others."""
    novel = novel_names({*known.values()})
    return tuple(known[index] if index in known else next(novel) for index in range(count))


def cluster_probabilities(
    embeddings: Float[Array, "n d"], centers: Float[Array, "k d"]
) -> Float[Array, "n k"]:
    """A softmax over closeness to the centres. It ranks images, and is not calibrated."""
    closeness = dot_rows(embeddings, centers) - jnp.square(centers).sum(1) / 2
    return jax.nn.softmax(closeness / _TEMPERATURE)


class Predictor:
    """A classifier, or a backbone with its cluster "centers", and the names of their outputs."""

    def __init__(self, config: Config, summary: DataSummary, variables: Tree) -> None:
        self.config, self.summary, self.variables = config, summary, variables
        self.class_names = summary.class_names
        if config.method == "promptcal":
            self._embed = Embedder(config, summary).embed
            self.class_names = cluster_names(summary.known_clusters(), len(variables["centers"]))
        else:
            self._logits = Classifier(config, summary).logits
        self._forward = ShardedForward(self._most_likely, summary.has_large_vit)

    @classmethod
    def from_run(cls, path: str | os.PathLike[str]) -> Self:
        """The selected checkpoint of a run. Its training data is not needed."""
        run = RunFolder(path)
        config = run.config()
        run.check_standalone()
        if config.method == "mae":
            raise UserError(
                f"{run} only pre-trained an encoder, which names no classes. "
                f"Fine-tune it with `graphprompt train gcr/mae_finetune model.init_from={run}`."
            )
        weights = load_checkpoint(run).weights()
        variables = variables_of(weights)
        if config.method == "promptcal":
            if "fitted" not in weights:
                raise UserError(f"{run} has no cluster centres yet. Resume its training first.")
            params = {"backbone": variables["params"]["backbone"]}
            variables = {"params": params, "centers": weights["fitted"]["centers"]}
        return cls(config, stored_summary(run), variables)

    def probabilities(
        self, variables: Tree, images: UInt8[Array, "n side side 3"]
    ) -> Float[Array, "n classes"]:
        """A pure function of images that `summary.preprocessing` has resized."""
        if self.config.method == "promptcal":
            return cluster_probabilities(self._embed(variables, images), variables["centers"])
        return jax.nn.softmax(self._logits(variables, images))

    def predict(self, examples: data.Examples) -> Predictions:
        batch_size = min(_IMAGES_PER_DEVICE, len(examples)) * jax.device_count()
        batches = data.eval_batches(
            examples, self.summary.preprocessing, batch_size, shard=host_shard()
        )
        classes, confidence = self._forward(self.variables, batches, len(examples))
        return Predictions([self.class_names[index] for index in classes], confidence)

    def _most_likely(self, variables: Tree, images: Array) -> tuple[Array, Array]:
        probabilities = self.probabilities(variables, images)
        return probabilities.argmax(1), probabilities.max(1)
