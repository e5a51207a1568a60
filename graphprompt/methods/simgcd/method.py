"""SimGCD (Wen, Zhao and Qi, ICCV 2023) as a method. Its classifier takes the place of k-means."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from gcr_jax.arrays import dot_rows, unit_rows
from graphprompt.methods.discovering.encoder import trained_blocks
from graphprompt.methods.discovering.method import CLUSTERING_CHART, DiscoveryMethod
from graphprompt.methods.discovering.task import DiscoveryTask
from graphprompt.methods.simgcd.config import Schema
from graphprompt.methods.simgcd.model import SimGCDModel
from graphprompt.methods.simgcd.step import SimGCDStage
from graphprompt.report.curves import loss_chart
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import Clustering

_TERMS = {
    "self": "self-supervised",
    "supervised": "supervised",
    "cross_entropy": "cross-entropy",
    "self_distillation": "self-distillation",
    "entropy": "uneven use of classes",
}


class SimGCD(DiscoveryMethod):
    config: Schema
    count_key = "simgcd.num_classes"
    charts = (loss_chart(**_TERMS), CLUSTERING_CHART)

    def __init__(self, config: Schema, summary: DataSummary) -> None:
        super().__init__(config, summary)
        settings, count = config.simgcd, config.simgcd.num_classes
        self._moving = trained_blocks(
            self.encoder, settings.trainable_blocks, "simgcd.trainable_blocks"
        )
        count = len(summary.class_names) if count == "given" else count
        sizes = settings.head_hidden, settings.head_bottleneck
        self.model = SimGCDModel(self.backbone, count, *sizes, self.dtype)

    @classmethod
    def create_task(cls, config: Schema, stored: DataSummary | None) -> DiscoveryTask:
        task = super().create_task(config, stored)
        if task.num_clusters is None:
            raise UserError(
                "SimGCD's classifier needs the number of classes, which a partly labelled folder "
                "does not say. Set simgcd.num_classes to the known and novel ones together."
            )
        return task

    def stage(self, name: str, selected: Mapping[str, Tree]) -> SimGCDStage:
        return SimGCDStage(self.config, self.summary, self.model, self._moving)

    def cluster(
        self,
        key: PRNGKeyArray,
        variables: Tree,
        embeddings: np.ndarray,
        labels: np.ndarray,
        count: int | None,
    ) -> Clustering:
        fitted = {"centers": np.asarray(unit_rows(variables["params"]["prototypes"]))}
        shares = np.asarray(self.shares(fitted, embeddings))
        assignments = np.where(labels >= 0, labels, shares.argmax(1))
        confidence = shares[np.arange(len(shares)), assignments]
        return Clustering(assignments, confidence, self.model.num_classes, fitted)

    def shares(self, fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array:
        cosines = dot_rows(jnp.asarray(embeddings), jnp.asarray(fitted["centers"]))
        return jax.nn.softmax(cosines / self.config.simgcd.student_temperature)
