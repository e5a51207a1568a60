"""SelEx's model and its training step."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from graphprompt.methods.discovering.method import DiscoveryMethod
from graphprompt.methods.selex.config import SelExConfig
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, Stage, StepOutput, Tree, overlay
from promptcal_jax import Objective, selex_objective
from promptcal_jax.heads import ProjectionHead


class SelExModel(nn.Module):
    """Maps images to the projection `z`, and to the class token that it was made from."""

    backbone: nn.Module
    head: ProjectionHead

    def __call__(self, images: Array) -> tuple[Any, Float[Array, "n d"]]:
        tokens = self.backbone(images).cls
        return self.head(tokens), tokens


class SelExStage(Stage):
    """Minimises `selex_objective`, with the clusters that the task puts in the state's "levels"."""

    views = 2

    def __init__(self, method: DiscoveryMethod, settings: SelExConfig, levels: int) -> None:
        self.method, self.settings, self.levels = method, settings, levels
        sizes = settings.head_hidden, settings.head_bottleneck, settings.head_outputs
        self.model = SelExModel(method.backbone, ProjectionHead(*sizes, method.dtype))
        config = method.config
        self.optimizer = Optimizer(config.optimizer, config.train.epochs, method.steps_per_epoch)

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        summary = self.method.summary
        random = self.model.init(key, jnp.zeros(summary.image_shape(1)))["params"]
        params, frozen = self.method.partition(overlay(random, given.get("params", {})))
        size = (summary.train_size, self.levels)
        levels = {"groups": jnp.zeros(size, jnp.int32), "radii": jnp.zeros(size)}
        return self.optimizer.init(params) | {"frozen": frozen, "levels": levels}

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        settings, rows = self.settings, self.method.rows(batch)
        epoch = state["step"] // self.method.steps_per_epoch

        def objective(params: Tree) -> Objective:
            z, tokens = self.model.apply({"params": overlay(state["frozen"], params)}, rows)
            return selex_objective(
                z,
                jnp.asarray(tokens),
                batch["labels"],
                state["levels"]["groups"][batch["indices"]],
                state["levels"]["radii"][batch["indices"]],
                active_levels=1 + epoch // settings.level_epochs,
                supervised_weight=settings.supervised_weight,
                smoothing=settings.smoothing,
                self_temperature=settings.self_temperature,
                supervised_temperature=settings.supervised_temperature,
                axis_name=self.axis_name,
            )

        state, scalars, terms = self.optimizer.descend(state, objective)
        return state, StepOutput(scalars | terms)
