"""SimGCD (Wen, Zhao and Qi, ICCV 2023) as a method. Its classifier takes the place of k-means."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from gcr_jax.arrays import dot_rows, unit_rows
from graphprompt.methods.discovering.method import CLUSTERING_CHART, DiscoveryMethod
from graphprompt.methods.simgcd.config import Schema
from graphprompt.methods.simgcd.model import SimGCDModel
from graphprompt.methods.simgcd.step import SimGCDStage
from graphprompt.report.curves import loss_chart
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
    count_key, blocks_key = "simgcd.num_classes", "simgcd.trainable_blocks"
    needs_count = True
    charts = (loss_chart(**_TERMS), CLUSTERING_CHART)

    def __init__(self, config: Schema, summary: DataSummary) -> None:
        super().__init__(config, summary)
        settings, count = config.simgcd, config.simgcd.num_classes
        count = len(summary.class_names) if count == "given" else count
        sizes = settings.head_hidden, settings.head_bottleneck
        self.model = SimGCDModel(self.backbone, count, *sizes, self.dtype)

    def stage(self, name: str, selected: Mapping[str, Tree]) -> SimGCDStage:
        return SimGCDStage(self, self.config.simgcd, self.model)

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
