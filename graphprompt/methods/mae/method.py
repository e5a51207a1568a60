"""Masked pre-training of `mae_tiny`'s encoder (He et al., 2022). It uses no labels."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from gcr_jax._internal.collectives import row_keys
from gcr_jax.backbones.mae import MaskedAutoencoder
from graphprompt import data
from graphprompt.methods.base.classifying.sizing import with_sized_backbone
from graphprompt.methods.base.classifying.task import ClassificationTask
from graphprompt.methods.base.classifying.warm_start import given_variables
from graphprompt.methods.base.protocol import Method, sharded
from graphprompt.methods.registry import Config
from graphprompt.report.curves import loss_chart
from graphprompt.runtime.devices import AXIS, compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error, unknown
from graphprompt.training.optimizer import Optimizer
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Stage,
    StepOutput,
    Tree,
    count_unreadable,
    overlay,
    variables_of,
)

_OPTIONS = ("width", "depth", "heads", "patch_size", "decoder_depth")


def build_autoencoder(config: Config) -> MaskedAutoencoder:
    """The model that the config names, which must be `mae_tiny`."""
    model = config.model
    if model.name != "mae_tiny":
        raise UserError(f"method=mae cannot train {model.name}. Set model.name=mae_tiny.")
    if unknown_options := sorted(model.options.keys() - _OPTIONS):
        raise unknown("option of the masked autoencoder", unknown_options[0], _OPTIONS)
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


class MAETask(ClassificationTask):
    """Trains on all images, labelled or not, and scores the reconstruction of the test part."""

    method: "MAE"

    def __init__(self, method: type["MAE"], config: Config, stored: DataSummary | None) -> None:
        super().__init__(method, config, stored)
        stage = self.method.only_stage
        # Every evaluation hides the same patches.
        self._losses = sharded(self.method, lambda v, x: stage.losses(v, x, jax.random.key(0)))

    @classmethod
    def check(cls, config: Config) -> None:
        build_autoencoder(config)

    @classmethod
    def fit_to_data(cls, config: Config, summary: DataSummary) -> Config:
        return with_sized_backbone(config, summary.preprocessing.image_size)

    @classmethod
    def title(cls, config: Config) -> str:
        return "MAE pre-training"

    @classmethod
    def metrics(cls, config: Config, defaults: Sequence[str]) -> dict[str, str | None]:
        return dict.fromkeys(defaults)

    @classmethod
    def why_no_predictions(cls, run: object) -> str:
        return (
            f"{run} only pre-trained an encoder, which names no classes. "
            f"Fine-tune it with `graphprompt train gcr/mae_finetune model.init_from={run}`."
        )

    def divide(self, dataset: data.Dataset) -> data.ClassificationSplit:
        return data.classification_split(dataset, self.config.data, keep_unlabelled=True)

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        losses = self.outputs(self._losses, variables_of(weights), self.split.test)
        metrics = {"reconstruction_loss": float(losses.values.mean())}
        return Evaluation(metrics | count_unreadable([losses.readable]))


class MAE(Method):
    task: ClassVar[type[MAETask]] = MAETask
    ignored = ("split.", "store.", "train.label_smoothing", "train.mixup", "train.cutmix")
    figures = ("reconstruction_loss",)
    charts = (loss_chart(reconstruction_loss="held-out reconstruction"),)

    def __init__(self, config: Config, summary: DataSummary) -> None:
        super().__init__(config, summary)
        self.only_stage = MAEStage(config, summary)

    @classmethod
    def create_task(cls, config: Config, stored: DataSummary | None) -> MAETask:
        return cls.task(cls, config, stored)

    @property
    def epochs(self) -> dict[str, int]:
        return {"mae": self.config.train.epochs}

    def stage(self, name: str, selected: Mapping[str, Tree]) -> MAEStage:
        return self.only_stage

    def first_variables(self) -> Tree:
        return given_variables(self.config, self.summary, self.only_stage.variables)

    def probabilities(self, variables: Tree, images: Array) -> Array:
        raise UserError(MAETask.why_no_predictions("RUN"))
