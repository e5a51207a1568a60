"""SelEx's model and its training step."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from graphprompt.methods.base.discovering.method import DiscoveryMethod
from graphprompt.methods.base.discovering.stage import LossStage
from graphprompt.methods.selex.config import SelExConfig
from graphprompt.training.task import Batch, Tree
from promptcal_jax import Objective, selex_objective
from promptcal_jax.models.heads import ProjectionHead


class SelExModel(nn.Module):
    """Maps images to the projection `z`, and to the class token that it was made from."""

    backbone: nn.Module
    head: ProjectionHead

    def __call__(self, images: Array) -> tuple[Any, Float[Array, "n d"]]:
        tokens = self.backbone(images).cls
        return self.head(tokens), tokens


class SelExStage(LossStage):
    """Minimises `selex_objective`, with the clusters that the task puts in the state's "levels"."""

    def __init__(self, method: DiscoveryMethod, settings: SelExConfig, levels: int) -> None:
        self.settings, self.levels = settings, levels
        sizes = settings.head_hidden, settings.head_bottleneck, settings.head_outputs
        model = SelExModel(method.backbone, ProjectionHead(*sizes, method.dtype))
        super().__init__(method, model, self._objective)

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        size = (self.method.summary.train_size, self.levels)
        levels = {"groups": jnp.zeros(size, jnp.int32), "radii": jnp.zeros(size)}
        return super().init(key, given) | {"levels": levels}

    def _objective(self, outputs: tuple[Array, Array], batch: Batch, state: Tree) -> Objective:
        settings, epoch = self.settings, state["step"] // self.method.steps_per_epoch
        return selex_objective(
            *outputs,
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
