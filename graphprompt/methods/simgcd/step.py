"""SimGCD's training step."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from graphprompt.methods.discovering.method import DiscoveryMethod
from graphprompt.methods.simgcd.config import SimGCDConfig
from graphprompt.methods.simgcd.model import SimGCDModel
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, Stage, StepOutput, Tree, overlay
from promptcal_jax import Objective, simgcd_objective


class SimGCDStage(Stage):
    """Minimises `simgcd_objective`."""

    views = 2

    def __init__(self, method: DiscoveryMethod, settings: SimGCDConfig, model: SimGCDModel) -> None:
        self.method, self.settings, self.model = method, settings, model
        config, self.steps_per_epoch = method.config, method.steps_per_epoch
        self.optimizer = Optimizer(
            config.optimizer, config.train.epochs, self.steps_per_epoch, decay_vectors=False
        )

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        random = self.model.init(key, jnp.zeros(self.method.summary.image_shape(1)))["params"]
        params, frozen = self.method.partition(overlay(random, given.get("params", {})))
        return self.optimizer.init(params) | {"frozen": frozen}

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        settings, rows = self.settings, self.method.rows(batch)

        def objective(params: Tree) -> Objective:
            z, cosines = self.model.apply({"params": overlay(state["frozen"], params)}, rows)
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
