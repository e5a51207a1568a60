"""A category-discovery benchmark: the published split, its batches and its evaluation."""

from collections.abc import Callable, Generator
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from graphprompt import data
from graphprompt.config import BaseConfig
from graphprompt.data.splits import check_published_order
from graphprompt.data.unreadable import REMEDY
from graphprompt.methods.base.discovering import scores
from graphprompt.methods.base.discovering.encoder import input_pipeline
from graphprompt.runtime.devices import Computed, ShardedForward, warn_of_skipped
from graphprompt.runtime.errors import TrainingError
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Metrics,
    Tree,
    count_unreadable,
    outputs,
    training_batches,
)
from promptcal_jax import Clusterer, Clustering, KMeansClusterer

Cluster = Callable[[np.ndarray, np.ndarray, int | None], Clustering]


class Benchmark:
    """A config's category-discovery split, batches and evaluation, for your own training loop.

    The hidden labels are used only to compute the metrics of `evaluate`.

    Attributes:
        labels: The class of each training image, or -1 if it is unlabelled.
        class_names: The names of the `num_known` known classes, followed by the novel ones.
        num_known: The number of classes that have labels.
        steps_per_epoch: The number of whole batches of `train.batch_size` in the training images.
    """

    def __init__(
        self,
        config: BaseConfig,
        split: data.DiscoverySplit,
        preprocessing: data.Preprocessing,
        augment: data.Augment,
    ) -> None:
        self._config, self._split = config, split
        self._preprocessing, self._augment = preprocessing, augment
        self.labels, self.num_known = split.train.labels, split.num_known
        self.class_names = tuple(split.class_names)
        self.steps_per_epoch = max(len(self.labels) // config.train.batch_size, 1)

    @classmethod
    def load(cls, config: BaseConfig) -> Self:
        """Reads and splits the images, as the config's `data` and `split` sections say."""
        return cls(config, *load_split(config))

    def normalise(self, images: UInt8[Array, "... 3"]) -> Float[Array, "... 3"]:
        """Standardises a batch's pixels for the model. It works under `jit`."""
        return self._preprocessing.normalise(images)

    def batches(self, start: int, stop: int, views: int = 2) -> Generator[Batch]:
        """Yields this host's part of the batches for the steps from `start` up to `stop`.

        A batch holds "images" (uint8 [n, views, side, side, 3]), "labels" and "indices". On average
        half of its images are labelled. It depends only on the seed and the step.
        """
        config, images = self._config, self._split.train
        sampler = data.half_labelled_sampler(images.labels, config.train.batch_size, config.seed)
        return training_batches(config, images, sampler, self._augment, range(start, stop), views)

    def evaluate(
        self,
        embed: Callable[[Tree, Array], Array],
        variables: Tree,
        *,
        clusterer: Clusterer | None = None,
        estimate_count: bool = False,
    ) -> Metrics:
        """Clusters the images, and returns the same metrics as a run's evaluation.

        "all", "known" and "new" are the clustering accuracies on all classes, the known ones and
        the novel ones. Unreadable images are left out, and counted under "unreadable".

        Args:
            embed: A pure function from `variables` and normalised images to unit embeddings.
            variables: Any tree of arrays, which is passed to `embed`.
            clusterer: The clusterer to use. The default is semi-supervised k-means, as in the
                papers.
            estimate_count: Whether the clusterer must estimate the number of classes. For a partly
                labelled folder it always must, since the number is unknown.
        """
        forward = ShardedForward(lambda variables, x: embed(variables, self.normalise(x)))
        key, chosen = jax.random.key(self._config.seed), clusterer or KMeansClusterer()
        return score(
            self._config,
            self._split,
            lambda examples: outputs(
                self._config, self._preprocessing, forward, variables, examples
            ),
            lambda points, labels, count: chosen.fit(key, points, labels, count),
            None if estimate_count else true_count(self._split),
        ).figures


def load_split(
    config: BaseConfig, stored: DataSummary | None = None
) -> tuple[data.DiscoverySplit, data.Preprocessing, data.Augment]:
    """Loads and splits a config's data. Also returns its preprocessing and its augmentation."""
    dataset = data.load_dataset(config.data, has_begun=bool(stored))
    if not stored:
        check_published_order(dataset, config.split)
    warn_of_skipped(dataset.skipped)
    split = data.discovery_split(dataset, config.data, config.split)
    return split, *input_pipeline(dataset, config, stored)


def true_count(split: data.DiscoverySplit) -> int | None:
    """The number of classes, or None for a partly labelled folder, where it is unknown."""
    return len(split.class_names) if (split.truth >= 0).all() else None


def score(
    config: BaseConfig,
    split: data.DiscoverySplit,
    embed: Callable[[data.Examples], Computed],
    cluster: Cluster,
    count: int | None,
) -> Evaluation:
    """Clusters the training images, and computes the metrics.

    The test and validation images are each clustered separately, without labels.
    """
    parts = [train := embed(split.train)]
    points, labels = train.values, split.train.labels[train.readable]
    if lost := np.setdiff1d(split.train.labels, np.r_[labels, -1]).tolist():
        name = split.class_names[lost[0]]  # no labelled image would identify its cluster
        raise TrainingError(f"Every labelled image of the class {name!r} is unreadable. {REMEDY}")
    found = cluster(points, labels, count)
    if found.num_clusters < split.num_known:  # a known class may have no labelled image
        found = cluster(points, labels, split.num_known)

    def cluster_unlabelled(points: np.ndarray) -> np.ndarray:
        none = np.full(len(points), -1)
        return cluster(points, none, min(found.num_clusters, len(points))).assignments

    hidden = np.where(labels < 0, split.truth[train.readable], -1)
    metrics = scores.accuracies(hidden, found.assignments, split.num_known)
    if config.split.protocol == "inductive":
        assert split.test is not None
        metrics = {f"unlabelled_{name}": value for name, value in metrics.items()}
        parts.append(test := embed(split.test))
        truth = split.test.labels[test.readable]
        metrics |= scores.accuracies(
            truth, cluster_unlabelled(test.values), split.num_known, separate=True
        )
    metrics["labelled_accuracy"] = scores.labelled_accuracy(points, labels)
    metrics |= {"num_classes": found.num_clusters, "spread": scores.spread(points)}
    if split.validation:
        parts.append(held := embed(split.validation))
        visible = split.validation.labels[held.readable]
        metrics |= scores.validation_metrics(held.values, visible, cluster_unlabelled(held.values))
    metrics |= count_unreadable(part.readable for part in parts)
    return Evaluation(
        metrics, None, found.fitted, train.for_all(np.asarray(found.assignments, int), -1)
    )
