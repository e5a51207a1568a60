"""Masked pre-training of `mae_tiny`'s encoder (He et al., 2022). Labels take no part."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from gcr_jax.backbones.mae import MaskedAutoencoder
from gcr_jax.collectives import row_keys
from graphprompt.config import Config
from graphprompt.runtime.devices import AXIS, ShardedForward, compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error, unknown
from graphprompt.tasks.labelled_task import LabelledTask
from graphprompt.tasks.warm_start import variables_from_run
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Stage,
    StepOutput,
    Tree,
    overlay,
    variables_of,
)

_OPTIONS = ("width", "depth", "heads", "patch_size", "decoder_depth")


def build_autoencoder(config: Config) -> MaskedAutoencoder:
    model = config.model
    if model.name != "mae_tiny":
        raise UserError(f"method=mae cannot train {model.name}. Set model.name=mae_tiny.")
    if strays := sorted(model.options.keys() - _OPTIONS):
        raise unknown("option of the masked autoencoder", strays[0], _OPTIONS)
    dtype = compute_dtype(config.train.precision)
    with as_user_error():
        return MaskedAutoencoder(dtype, model.remat, config.mae.mask_ratio, **model.options)


class MAEStage(Stage):
    def __init__(self, config: Config, summary: DataSummary) -> None:
        self.summary, self.model = summary, build_autoencoder(config)
        steps_per_epoch = summary.steps_per_epoch(config)
        self.optimizer = Optimizer(config.optimizer, config.train.epochs, steps_per_epoch)
        with as_user_error():
            self.patches = self.model.num_patches(summary.preprocessing.image_size)
            jax.eval_shape(self.variables, jax.random.key(0))  # checks the model against the data

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        return self.optimizer.init(overlay(self.variables(key), given)["params"])

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        def objective(params: Tree) -> tuple[Array, None]:
            return self.losses({"params": params}, batch["images"][:, 0], key).mean(), None

        state, scalars, _ = self.optimizer.descend(state, objective)
        return state, StepOutput(scalars)

    def losses(self, variables: Tree, images: Array, key: PRNGKeyArray) -> Array:
        keys = row_keys(key, len(images), AXIS)
        noise = jax.vmap(lambda key: jax.random.uniform(key, (self.patches,)))(keys)
        pixels = self.summary.preprocessing.normalise(images)
        return jnp.asarray(self.model.apply(variables, pixels, noise))

    def variables(self, key: PRNGKeyArray) -> Tree:
        images, noise = jnp.zeros(self.summary.image_shape(1)), jnp.zeros((1, self.patches))
        return {"params": self.model.init(key, images, noise)["params"]}


class MAETask(LabelledTask):
    only_stage: MAEStage

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.only_stage = stage = MAEStage(config, self.summary)
        # Every evaluation hides the same patches.
        self._losses = ShardedForward(lambda v, x: stage.losses(v, x, jax.random.key(0)))

    def first_variables(self) -> Tree:
        return variables_from_run(self.config, self.summary, self.only_stage.variables)

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        losses = self.outputs(self._losses, variables_of(weights), self.split.test)
        return Evaluation({"reconstruction_loss": float(losses.mean())})
