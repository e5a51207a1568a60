"""SimGCD (Wen, Zhao and Qi, ICCV 2023) as a method. Its classifier takes the place of k-means."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from gcr_jax._internal.arrays import dot_rows, gelu, unit_rows
from graphprompt.methods.base.discovering.method import CLUSTERING_CHART, DiscoveryMethod
from graphprompt.methods.base.discovering.stage import LossStage
from graphprompt.report.curves import loss_chart
from graphprompt.training.task import Batch, Stage, Tree
from promptcal_jax import Clustering, Objective, simgcd_objective

_TERMS = {
    "self": "self-supervised",
    "supervised": "supervised",
    "cross_entropy": "cross-entropy",
    "self_distillation": "self-distillation",
    "entropy": "uneven use of classes",
}


class SimGCDModel(nn.Module):
    """Maps images to the projection `z`, and to the class token's cosine with each prototype."""

    backbone: nn.Module
    num_classes: int
    hidden: int
    bottleneck: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Any) -> tuple[Float[Array, "n width"], Float[Array, "n classes"]]:
        def uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return jax.random.uniform(key, shape, minval=-1) * shape[1] ** -0.5

        dense = functools.partial(
            nn.Dense, dtype=self.dtype, kernel_init=nn.initializers.normal(0.02)
        )
        token = self.backbone(images).cls
        x = gelu(dense(self.hidden, name="hidden_0")(token))
        x = gelu(dense(self.hidden, name="hidden_1")(x))
        z = unit_rows(dense(self.bottleneck, name="bottleneck")(x))
        prototypes = self.param("prototypes", uniform, (self.num_classes, token.shape[1]))
        return z, dot_rows(unit_rows(token), unit_rows(prototypes))


class SimGCD(DiscoveryMethod):
    count_key, blocks_key = "simgcd.num_classes", "simgcd.trainable_blocks"
    needs_count = True
    charts = (loss_chart(**_TERMS), CLUSTERING_CHART)

    @functools.cached_property
    def model(self) -> SimGCDModel:
        own = self.config.simgcd
        count = len(self.summary.class_names) if own.num_classes == "given" else own.num_classes
        return SimGCDModel(self.backbone, count, own.head_hidden, own.head_bottleneck, self.dtype)

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        return LossStage(self, self.model, self.loss, decay_vectors=False)

    def loss(self, outputs: tuple[Array, Array], batch: Batch, state: Tree) -> Objective:
        own = self.config.simgcd
        return simgcd_objective(
            *outputs,
            batch["labels"],
            supervised_weight=own.supervised_weight,
            entropy_weight=own.entropy_weight,
            student_temperature=own.student_temperature,
            teacher_temperature=self.teacher_temperature(state["step"]),
            self_temperature=own.self_temperature,
            supervised_temperature=own.supervised_temperature,
            axis_name=Stage.axis_name,
        )

    def teacher_temperature(self, step: Array) -> Array:
        """The targets' temperature, which reaches its final value in the ramp's last epoch."""
        own, epoch = self.config.simgcd, step // self.steps_per_epoch
        left = jnp.maximum(own.teacher_ramp_epochs - 1 - epoch, 0)
        span = own.first_teacher_temperature - own.teacher_temperature
        return own.teacher_temperature + span * left / max(own.teacher_ramp_epochs - 1, 1)

    def cluster(
        self,
        key: PRNGKeyArray,
        variables: Tree,
        embeddings: np.ndarray,
        labels: np.ndarray,
        count: int | None,
    ) -> Clustering:
        fitted = {"centers": np.asarray(unit_rows(variables["params"]["prototypes"]))}
        probabilities = np.asarray(self.shares(fitted, embeddings))
        assignments = np.where(labels >= 0, labels, probabilities.argmax(1))
        confidence = probabilities[np.arange(len(embeddings)), assignments]
        return Clustering(assignments, confidence, self.model.num_classes, fitted)

    def shares(self, fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array:
        cosines = dot_rows(jnp.asarray(embeddings), jnp.asarray(fitted["centers"]))
        return jax.nn.softmax(cosines / self.config.simgcd.student_temperature)
