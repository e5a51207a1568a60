"""PromptCAL's stage 1: contrastive warm-up of both branches."""

from collections.abc import Callable
from typing import Any

import optax
from jaxtyping import Array, PRNGKeyArray

from graphprompt.methods.promptcal.model import PromptedMethod
from graphprompt.runtime.devices import AXIS
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, Stage, StepOutput, Tree, overlay
from promptcal_jax import Branch, Objective

_LOSS_OPTIONS = {"supervised_weight", "prompt_weight", "self_temperature", "supervised_temperature"}


class ContrastiveStage(Stage):
    """What both stages share: the state, the forward pass and the options of the losses."""

    def __init__(self, method: PromptedMethod, epochs: int) -> None:
        self.method, self.settings = method, method.config.promptcal
        self.optimizer = Optimizer(method.config.optimizer, epochs, method.steps_per_epoch)
        self._steps = epochs * method.steps_per_epoch
        self.options: Any = self.settings.model_dump(include=_LOSS_OPTIONS) | {"axis_name": AXIS}

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        params = overlay(self.method.init(key), given)["params"]
        trainable, frozen = self.method.partition(params)
        state = self.optimizer.init(trainable) | {"frozen": frozen}
        if self.settings.rewind and self.method.encoding.trained_blocks:
            state["first"] = {
                x: trainable["backbone"][x] for x in self.method.encoding.trained_blocks
            }
        return state

    def descend(
        self, state: Tree, objective: Callable[[Tree], tuple[Array, Any]]
    ) -> tuple[Tree, dict[str, Array], Any]:
        """Takes one optimiser step, and applies `promptcal.rewind` after the stage's last step.

        The state's "first" entry holds the blocks' weights from the start of the stage.
        """
        state, scalars, extra = self.optimizer.descend(state, objective)
        if "first" in state:
            fraction = self.settings.rewind * (state["step"] == self._steps)
            blocks = {name: state["params"]["backbone"][name] for name in state["first"]}
            blocks = optax.incremental_update(state["first"], blocks, fraction)
            state["params"] = overlay(state["params"], {"backbone": blocks})
        return state, scalars, extra

    def forward(
        self, state: Tree, params: Tree, batch: Batch
    ) -> tuple[dict[str, Branch], dict[str, Array]]:
        """Returns the outputs of the branches that have a loss, and each block's class token."""
        variables = {"params": overlay(state["frozen"], params)}
        branches, sown = self.method.model.apply(variables, self.method.rows(batch), mutable="taps")
        tokens = {name: token for name, (token,) in sown["taps"]["backbone"].items()}
        return {name: branches[name] for name in self.method.branches}, tokens


class WarmupStage(ContrastiveStage):
    """Minimises `warmup_objective`, with distillation if the batch has "distill" images."""

    def __init__(self, method: PromptedMethod) -> None:
        super().__init__(method, method.epochs["stage1"])
        self.extra_images = ("distill",) if self.settings.distill_source else ()

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        state = super().init(key, given)
        if self.settings.distill_source:  # the reference shares the student's frozen blocks
            state["reference"] = dict(state["params"]["backbone"])
            if not getattr(self.method.encoding.module, "num_prompts", 0):
                state["reference"].pop("prompts", None)
        return state

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        epoch = state["step"] // self.method.steps_per_epoch

        def objective(params: Tree) -> Objective:
            student, _ = self.forward(state, params, batch)
            return self.method.warmup_objective(
                student,
                batch["labels"],
                distilled=self._distilled(state, params, batch) if "distill" in batch else None,
                distill_weight=0.5 - 0.49 * epoch / self.settings.distill_epochs,
                **self.options,
            )

        state, scalars, terms = self.descend(state, objective)
        return state, StepOutput(scalars | terms)

    def _distilled(self, state: Tree, params: Tree, batch: Batch) -> tuple[Array, Array]:
        """The student's and the pretrained model's embeddings of the "distill" images."""
        reference = overlay(state["frozen"], {"backbone": state["reference"]})
        return (
            self.method.embed({"params": overlay(state["frozen"], params)}, batch["distill"]),
            self.method.encoding.embed({"params": reference}, batch["distill"]),
        )
