"""The training step of a classifier with GCR."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from gcr_jax import gcr_loss
from gcr_jax._internal.collectives import gather_rows
from graphprompt.methods.base.classifying.classifier import Classifier, as_vectors
from graphprompt.methods.base.classifying.pretrained import PretrainedClassifier
from graphprompt.methods.base.graphs import graph_terms
from graphprompt.methods.gcr.mixing import mix
from graphprompt.methods.gcr.pseudo_pairs import Pairs, find_pairs
from graphprompt.methods.registry import Config
from graphprompt.runtime.devices import AXIS
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import (
    Batch,
    Stage,
    StepOutput,
    Tree,
    overlay,
    variables_of,
)
from promptcal_jax import empty_memory

_LOSS_OPTIONS = {
    "weighting",
    "reduction",
    "similarity",
    "stop_target_gradient",
    "stop_weight_gradient",
}


class GCRStage(Stage):
    """Minimises cross-entropy plus GCR. A step's `details` are its pseudo-positives, if any."""

    def __init__(self, config: Config, classifier: Classifier) -> None:
        self.config, self.classifier = config, classifier
        self.summary = summary = classifier.summary
        self.depths = self.classifier.place(config.gcr.placement)
        self.deepest = self.classifier.deepest_tap(config.gcr.placement)
        self._has_memory = bool(config.gcr.weight) and config.gcr.unlabelled == "semiag"
        steps_per_epoch = summary.steps_per_epoch(config)
        self.optimizer = Optimizer(config.optimizer, config.train.epochs, steps_per_epoch)

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """The trainable parameters and the frozen ones."""
        model = self.classifier.network.model
        if isinstance(model, PretrainedClassifier):
            return model.partition(params, self.config.gcr.frozen_blocks)
        return params, {}

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        buffers = overlay(variables := self.classifier.init(key), given)
        trainable, frozen = self.partition(buffers.pop("params"))
        state = self.optimizer.init(trainable) | {"buffers": buffers}
        if frozen:
            state["frozen"] = frozen
        if self._has_memory:
            image = jax.ShapeDtypeStruct(self.summary.image_shape(1), jnp.uint8)
            embed = functools.partial(self.classifier.embed, tap=self.deepest)
            width = jax.eval_shape(embed, variables, image)[1].shape[1]
            state["memory"] = empty_memory(self.config.gcr.memory_size, width)
        return state

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        train, gcr = self.config.train, self.config.gcr
        mix_key, model_key = jax.random.split(key)
        images = self.summary.preprocessing.normalise(batch["images"][:, 0])
        classes = len(self.summary.class_names)
        mixed = mix(mix_key, images, batch["labels"], classes, train.mixup, train.cutmix)
        targets = optax.smooth_labels(mixed.targets, train.label_smoothing)
        network, taps = self.classifier.network, tuple({**self.depths, self.deepest: 1})

        def objective(params: Tree) -> tuple[Array, Any]:
            variables = variables_of(state | {"params": params})
            logits, features, buffers = network.apply(variables, mixed.images, taps, model_key)
            errors = optax.softmax_cross_entropy(logits.astype("float32"), targets)
            hits = logits.argmax(1) == mixed.labels
            loss, accuracy = _labelled_means(jnp.stack([errors, hits]), mixed.labels)
            terms = jax.lax.pmean({"cross_entropy": loss, "train_accuracy": accuracy}, AXIS)
            pairs = Pairs(mixed.labels)
            if gcr.weight:
                embeddings = as_vectors(features[self.deepest])
                pairs = find_pairs(
                    gcr, logits, embeddings, mixed.labels, batch["indices"], state.get("memory")
                )
                graph = gcr_loss(
                    [features[tap] for tap in self.depths],
                    logits,
                    pairs.labels,
                    pseudo_mask=pairs.mask,
                    depths=tuple(self.depths.values()),
                    axis_name=AXIS,
                    **gcr.model_dump(include=_LOSS_OPTIONS),
                )
                loss += gcr.weight * graph.loss
                terms |= graph_terms(graph, self.depths)
            return loss, (terms, buffers, pairs)

        state, scalars, (terms, buffers, pairs) = self.optimizer.descend(state, objective)
        state |= {"buffers": buffers} | ({"memory": pairs.memory} if self._has_memory else {})
        details = None
        if gcr.weight and gcr.unlabelled in ("confident", "semiag"):
            details = pairs.of_all_devices(), gather_rows(batch["indices"], AXIS)
        return state, StepOutput(scalars | terms, details)


def _labelled_means(values: Array, labels: Array) -> Array:
    """Means over labelled rows, scaled so that their mean over devices is the global batch's."""
    count = jax.lax.psum((labels >= 0).sum(), AXIS)
    return values.sum(1, where=labels >= 0) * jax.lax.axis_size(AXIS) / jnp.maximum(count, 1)
