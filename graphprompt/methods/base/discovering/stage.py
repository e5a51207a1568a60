"""The usual stage of a category-discovery method: one model and one loss."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from graphprompt.methods.base.discovering.model import DiscoveryModel
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, Stage, StepOutput, Tree, overlay
from promptcal_jax import Objective

Loss = Callable[[Any, Batch, Tree], Objective]


class LossStage(Stage):
    """Minimises `loss(outputs, batch, state)`, where `model` computes `outputs` from the batch."""

    def __init__(
        self, method: DiscoveryModel, model: nn.Module, loss: Loss, *, decay_vectors: bool = True
    ) -> None:
        self.method, self.model, self.loss = method, model, loss
        config, steps = method.config, method.steps_per_epoch
        self.optimizer = Optimizer(
            config.optimizer, config.train.epochs, steps, decay_vectors=decay_vectors
        )

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        random = self.model.init(key, jnp.zeros(self.method.summary.image_shape(1)))["params"]
        params, frozen = self.method.partition(overlay(random, given.get("params", {})))
        return self.optimizer.init(params) | {"frozen": frozen}

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        def objective(params: Tree) -> Objective:
            variables = {"params": overlay(state["frozen"], params)}
            return self.loss(self.model.apply(variables, self.method.rows(batch)), batch, state)

        new, scalars, terms = self.optimizer.descend(state, objective)
        return new, StepOutput(scalars | terms)
