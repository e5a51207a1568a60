"""PromptCAL's stage 1: contrastive warm-up of both branches."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from graphprompt.config import Config
from graphprompt.runtime.devices import AXIS
from graphprompt.tasks.promptcal_model import Embedder
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import Batch, Stage, StepOutput, Tree, overlay
from promptcal_jax import self_contrastive_loss, supervised_contrastive_loss
from promptcal_jax.heads import Branch


class ContrastiveStage(Stage):
    """What both stages share.

    Rows run image by image, an image's two views side by side, so that the devices' rows join
    into the same global batch however many devices there are.
    """

    views = 2

    def __init__(self, config: Config, embedder: Embedder, epochs: int) -> None:
        self.settings, self.embedder = config.promptcal, embedder
        self.has_large_vit = embedder.summary.has_large_vit
        self.steps_per_epoch = embedder.summary.steps_per_epoch(config)
        self.optimizer = Optimizer(config.optimizer, epochs, self.steps_per_epoch)
        weights = {"class": 1.0, "prompt": self.settings.prompt_weight}
        self.branch_weights = {name: weights[name] for name in embedder.branches if weights[name]}

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        params = overlay(self.embedder.init(key), given)["params"]
        trainable, frozen = self.embedder.partition(params)
        return self.optimizer.init(trainable) | {"frozen": frozen}

    def forward(
        self, state: Tree, params: Tree, batch: Batch
    ) -> tuple[Mapping[str, Branch], dict[str, Array]]:
        """The branches, and each block's class token."""
        images = batch["images"].reshape(-1, *batch["images"].shape[2:])
        pixels = self.embedder.summary.preprocessing.normalise(images)
        variables = {"params": overlay(state["frozen"], params)}
        branches, sown = self.embedder.model.apply(variables, pixels, mutable="taps")
        return branches, {name: token for name, (token,) in sown["taps"]["backbone"].items()}

    def head_losses(self, z: Array, labels: Array, keys: Array | None = None) -> dict[str, Array]:
        def as_views(rows: Array) -> Array:
            return rows.reshape(len(labels), 2, -1).swapaxes(0, 1)

        views, settings = as_views(z), self.settings
        options: Any = {"keys": None if keys is None else as_views(keys), "axis_name": AXIS}
        return {
            "self": self_contrastive_loss(views, temperature=settings.self_temperature, **options),
            "supervised": supervised_contrastive_loss(
                views, labels, temperature=settings.supervised_temperature, **options
            ),
        }

    def combine(
        self, losses: Mapping[str, Mapping[str, Array]], shares: Mapping[str, Any]
    ) -> tuple[Array, dict[str, Array]]:
        """The weighted sum over branches and kinds of loss, and each term by name."""
        total, terms = jnp.zeros(()), {}
        for branch, weight in self.branch_weights.items():
            for kind, share in shares.items():
                terms[f"{branch}/{kind}"] = losses[branch][kind]
                total += weight * share * losses[branch][kind]
        return total, terms


class WarmupStage(ContrastiveStage):
    """A batch with "distill" images adds INKD: staying close to the pretrained model on them."""

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        state = super().init(key, given)
        if self.settings.distill_source:  # the frozen blocks serve student and reference alike
            pretrained = state["params"]["backbone"].items()
            state["reference"] = {name: tree for name, tree in pretrained if name != "prompts"}
        return state

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        alpha = self.settings.supervised_weight

        def objective(params: Tree) -> tuple[Array, dict[str, Array]]:
            student, _ = self.forward(state, params, batch)
            losses = {
                name: self.head_losses(student[name].z, batch["labels"])
                for name in self.branch_weights
            }
            loss, terms = self.combine(losses, {"self": 1 - alpha, "supervised": alpha})
            if "distill" in batch:
                terms["distillation"] = self._distillation(state, params, batch["distill"])
                epoch = state["step"] // self.steps_per_epoch
                loss += (0.5 - 0.49 * epoch / self.settings.distill_epochs) * terms["distillation"]
            return loss, terms

        state, scalars, terms = self.optimizer.descend(state, objective)
        return state, StepOutput(scalars | terms)

    def _distillation(self, state: Tree, params: Tree, images: Array) -> Array:
        reference = overlay(state["frozen"], {"backbone": state["reference"]})
        target = self.embedder.embed({"params": reference}, images, prompted=False)
        student = self.embedder.embed({"params": overlay(state["frozen"], params)}, images)
        return jax.lax.pmean(jnp.square(student - target).mean(), AXIS)
