"""The training step of a classifier with GCR."""

from typing import Any

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from gcr_jax import gcr_loss, global_batch, with_taps
from graphprompt.config import Config
from graphprompt.devices import AXIS
from graphprompt.tasks.classifier import Classifier
from graphprompt.tasks.mixing import mix
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Stage,
    StepOutput,
    Tree,
    overlay,
    variables_of,
)


class GCRStage(Stage):
    def __init__(self, config: Config, summary: DataSummary) -> None:
        self.config, self.summary = config, summary
        self.classifier = Classifier(config, summary)
        self.depths = self.classifier.place(config.gcr.placement)
        steps_per_epoch = summary.steps_per_epoch(config)
        self.optimizer = Optimizer(config.optimizer, config.train.epochs, steps_per_epoch)

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        buffers = overlay(self.classifier.init(key), given)
        return self.optimizer.init(buffers.pop("params")) | {"buffers": buffers}

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        train, gcr = self.config.train, self.config.gcr
        mix_key, model_key = jax.random.split(key)
        images = self.summary.preprocessing.normalise(batch["images"][:, 0])
        classes = len(self.summary.class_names)
        mixed = mix(mix_key, images, batch["labels"], classes, train.mixup, train.cutmix)
        targets = optax.smooth_labels(mixed.targets, train.label_smoothing)

        def objective(params: Tree) -> tuple[Array, Any]:
            with global_batch(AXIS):
                (logits, features), buffers = with_taps(
                    self.classifier.model, tuple(self.depths)
                ).apply(
                    variables_of(state | {"params": params}),
                    mixed.images,
                    **self.classifier.mode(True),
                    mutable=list(state["buffers"]),
                    rngs={"params": model_key, "dropout": model_key},  # other streams use "params"
                )
            loss = optax.softmax_cross_entropy(logits.astype("float32"), targets).mean()
            accuracy = (logits.argmax(1) == mixed.labels).mean()
            terms = jax.lax.pmean({"cross_entropy": loss, "train_accuracy": accuracy}, AXIS)
            if gcr.weight:
                graph = gcr_loss(
                    features,
                    logits,
                    mixed.labels,
                    depths=tuple(self.depths.values()),
                    axis_name=AXIS,
                    **gcr.model_dump(exclude={"weight", "placement"}),
                )
                loss += gcr.weight * graph.loss
                terms["gcr"] = graph.loss
                for place, tap in enumerate(features):
                    terms[f"layer_loss/{tap}"] = graph.per_layer[place]
                    terms[f"layer_weight/{tap}"] = graph.weights[place]
            return loss, (terms, buffers)

        state, scalars, (terms, buffers) = self.optimizer.descend(state, objective)
        return state | {"buffers": buffers}, StepOutput(scalars | terms)
