"""SimGCD's training step."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from graphprompt.methods.discovering.encoder import partition
from graphprompt.methods.simgcd.config import Schema
from graphprompt.methods.simgcd.model import SimGCDModel
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, DataSummary, Stage, StepOutput, Tree, overlay
from promptcal_jax import Objective, simgcd_objective


class SimGCDStage(Stage):
    """Minimises `simgcd_objective`. Of the backbone, the blocks named in `moving` train."""

    views = 2

    def __init__(
        self, config: Schema, summary: DataSummary, model: SimGCDModel, moving: tuple[str, ...]
    ) -> None:
        self.settings, self.summary, self.model, self.moving = config.simgcd, summary, model, moving
        self.steps_per_epoch = summary.steps_per_epoch(config)
        self.optimizer = Optimizer(
            config.optimizer, config.train.epochs, self.steps_per_epoch, decay_vectors=False
        )

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        random = self.model.init(key, jnp.zeros(self.summary.image_shape(1)))["params"]
        params, frozen = overlay(random, given.get("params", {})), dict[str, Tree]()
        if self.settings.trainable_blocks != "all":
            params, frozen = partition(params, self.moving)
        return self.optimizer.init(params) | {"frozen": frozen}

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        settings, images = self.settings, batch["images"]
        pixels = self.summary.preprocessing.normalise(images.reshape(-1, *images.shape[2:]))

        def objective(params: Tree) -> Objective:
            z, cosines = self.model.apply({"params": overlay(state["frozen"], params)}, pixels)
            return simgcd_objective(
                z,
                jnp.asarray(cosines),
                batch["labels"],
                supervised_weight=settings.supervised_weight,
                entropy_weight=settings.entropy_weight,
                student_temperature=settings.student_temperature,
                teacher_temperature=self.teacher_temperature(state["step"]),
                self_temperature=settings.self_temperature,
                supervised_temperature=settings.supervised_temperature,
                axis_name=self.axis_name,
            )

        state, scalars, terms = self.optimizer.descend(state, objective)
        return state, StepOutput(scalars | terms)

    def teacher_temperature(self, step: Array) -> Array:
        """Moves in even steps from its first value, and has its last in the ramp's last epoch."""
        settings, epoch = self.settings, step // self.steps_per_epoch
        left = jnp.maximum(settings.teacher_ramp_epochs - 1 - epoch, 0)
        span = settings.first_teacher_temperature - settings.teacher_temperature
        return settings.teacher_temperature + span * left / max(settings.teacher_ramp_epochs - 1, 1)
