"""SelEx (Rastegar et al., ECCV 2024) as a method, in its authors' corrected version."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import PRNGKeyArray

from graphprompt.methods.base.discovering.method import CLUSTERING_CHART, DiscoveryMethod
from graphprompt.methods.base.discovering.task import DiscoveryTask
from graphprompt.methods.selex.hierarchy import (
    Clusters,
    balanced_kmeans,
    build_hierarchy,
    level_sizes,
)
from graphprompt.methods.selex.step import SelExStage
from graphprompt.report.curves import loss_chart
from graphprompt.runtime.devices import from_primary, to_host
from graphprompt.training.task import Tree, variables_of
from promptcal_jax import Clustering

_TERMS = {"self": "self-supervised", "supervised": "supervised", "clusters": "clusters as labels"}


class SelExTask(DiscoveryTask):
    method: "SelEx"

    def before_epoch(self, stage: str, step: int, state: Tree) -> Tree:
        """Clusters one augmented view of every readable training image, at every level."""
        found = self.augmented_embeddings(variables_of(to_host(state)), step)
        points, labels = found.values, self.split.train.labels[found.readable]
        sizes = self.method.sizes
        finest = self.method.kmeans(step, points, labels, sizes[0], restarts=1)
        groups, radii = build_hierarchy(points, finest, sizes)
        # An image that becomes readable during the epoch trains as a member of no cluster.
        levels = {"groups": found.for_all(groups, -1), "radii": found.for_all(radii, radii.mean(0))}
        return {"levels": from_primary(levels)}

    def labelled_fraction(self, labels: np.ndarray) -> float:
        return len(labels) / (len(labels) + np.sum(labels < 0))


class SelEx(DiscoveryMethod):
    count_key, blocks_key = "selex.num_classes", "selex.trainable_blocks"
    task, needs_count = SelExTask, True
    charts = (loss_chart(**_TERMS), CLUSTERING_CHART)

    @property
    def sizes(self) -> list[int]:
        """The number of clusters at each level."""
        count = self.config.selex.num_classes
        count = len(self.summary.class_names) if count == "given" else count
        return level_sizes(self.summary.num_known, count)

    def stage(self, name: str, selected: Mapping[str, Tree]) -> SelExStage:
        return SelExStage(self, self.config.selex, len(self.sizes))

    def cluster(
        self,
        key: PRNGKeyArray,
        variables: Tree,
        embeddings: np.ndarray,
        labels: np.ndarray,
        count: int | None,
    ) -> Clustering:
        assert count
        found = self.kmeans(0, embeddings, labels, count, self.config.selex.kmeans_restarts)
        fitted = {"centers": found.centers}
        probabilities = np.asarray(self.shares(fitted, embeddings))
        confidence = probabilities[np.arange(len(embeddings)), found.assignments]
        return Clustering(found.assignments, confidence, count, fitted)

    def kmeans(
        self, step: int, points: np.ndarray, labels: np.ndarray, count: int, restarts: int
    ) -> Clusters:
        random, balance = np.random.default_rng([self.config.seed, step]), self.config.selex.balance
        return balanced_kmeans(random, points, labels, count, restarts=restarts, balance=balance)
