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
from graphprompt.methods.discovering import scores
from graphprompt.methods.discovering.encoder import input_pipeline
from graphprompt.runtime.devices import Computed, ShardedForward, warn_of_skipped
from graphprompt.runtime.errors import TrainingError
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Figures,
    Tree,
    count_unreadable,
    outputs,
    training_batches,
)
from promptcal_jax import Clusterer, Clustering, KMeansClusterer

Cluster = Callable[[np.ndarray, np.ndarray, int | None], Clustering]


class Benchmark:
    """A config's images under the category-discovery protocol, for your own training loop.

    Hidden labels reach only the figures of `evaluate`.

    Attributes:
        labels: Each training image's class if it is labelled, else -1.
        class_names: The `num_known` known classes, then the novel ones.
        num_known: How many classes have labels.
        steps_per_epoch: At the config's `train.batch_size`.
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
        """This host's share of the batches of these steps, half labelled on average.

        A batch holds "images" (uint8 [n, views, side, side, 3]), "labels" and "indices". It
        depends only on the seed and the step.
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
    ) -> Figures:
        """Clusters the images, and returns "all", "known", "new" and the run's other figures.

        Unreadable images are left out, and "unreadable" then counts them.

        Args:
            embed: A pure function from `variables` and normalised images to unit embeddings.
            variables: Any tree of arrays.
            clusterer: By default semi-supervised k-means, as in the papers.
            estimate_count: Whether to hide the number of classes from the clusterer. A partly
                labelled folder does not say it in any case.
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
    """A config's split, with its views for evaluation and for training."""
    dataset = data.load_dataset(config.data, has_begun=bool(stored))
    if not stored:
        check_published_order(dataset, config.split)
    warn_of_skipped(dataset.skipped)
    split = data.discovery_split(dataset, config.data, config.split)
    return split, *input_pipeline(dataset, config, stored)


def true_count(split: data.DiscoverySplit) -> int | None:
    """The number of classes, or None for a partly labelled folder, which does not say it."""
    return len(split.class_names) if (split.truth >= 0).all() else None


def score(
    config: BaseConfig,
    split: data.DiscoverySplit,
    embed: Callable[[data.Examples], Computed],
    cluster: Cluster,
    count: int | None,
) -> Evaluation:
    """Clusters the training images and scores them. Test and validation images cluster alone."""
    parts = [train := embed(split.train)]
    points, labels = train.values, split.train.labels[train.readable]
    if lost := np.setdiff1d(split.train.labels, np.append(labels, -1)).tolist():
        name = split.class_names[lost[0]]  # nothing would tie that name to its cluster
        raise TrainingError(f"Every labelled image of the class {name!r} is unreadable. {REMEDY}")
    found = cluster(points, labels, count)
    if found.num_clusters < split.num_known:  # a known class may have drawn no label
        found = cluster(points, labels, split.num_known)

    def alone(points: np.ndarray) -> np.ndarray:
        none = np.full(len(points), -1)
        return cluster(points, none, min(found.num_clusters, len(points))).assignments

    hidden = np.where(labels < 0, split.truth[train.readable], -1)
    figures = scores.accuracies(hidden, found.assignments, split.num_known)
    if config.split.protocol == "inductive":
        assert split.test is not None
        figures = {f"unlabelled_{name}": value for name, value in figures.items()}
        parts.append(test := embed(split.test))
        truth = split.test.labels[test.readable]
        figures |= scores.accuracies(truth, alone(test.values), split.num_known, separate=True)
    figures["labelled_accuracy"] = scores.labelled_accuracy(points, labels)
    figures |= {"num_classes": found.num_clusters, "spread": scores.spread(points)}
    if split.validation:
        parts.append(held := embed(split.validation))
        visible = split.validation.labels[held.readable]
        figures |= scores.validation_figures(held.values, visible, alone(held.values))
    figures |= count_unreadable(part.readable for part in parts)
    return Evaluation(
        figures, None, found.fitted, train.for_all(np.asarray(found.assignments, int), -1)
    )
