"""The data and the evaluation of a category-discovery method."""

import functools
import itertools
from collections.abc import Generator, Sequence

import jax
import numpy as np

from graphprompt import data
from graphprompt.data.on_device import DeviceImages, hold_images
from graphprompt.methods.base.discovering.benchmark import Cluster, score, true_count
from graphprompt.methods.base.discovering.encoder import find_encoder, input_pipeline, is_pretrained
from graphprompt.methods.base.discovering.model import DiscoveryModel, requested_count
from graphprompt.methods.base.discovering.stored_tokens import StoredTokens
from graphprompt.methods.base.pretrained import identity, stored_identity
from graphprompt.methods.base.protocol import MethodTask, sharded
from graphprompt.methods.registry import Config
from graphprompt.runtime.devices import Computed, ShardedForward, host_shard
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Metrics,
    Tree,
    training_batches,
    variables_of,
)

_COLLAPSED_SPREAD = 0.01


class DiscoveryTask(MethodTask):
    """Trains on a benchmark's split, and scores the clusters of its unlabelled images.

    The hidden labels, in `split.truth` and `split.test`, are used only for logged metrics.
    """

    method: DiscoveryModel
    split: data.DiscoverySplit
    views = 2

    def __init__(
        self,
        method: type[DiscoveryModel],
        config: Config,
        split: data.DiscoverySplit,
        preprocessing: data.Preprocessing,
        augment: data.Augment,
        stored: DataSummary | None = None,
    ) -> None:
        self.split, self.augment = split, augment
        side, known = preprocessing.image_size, range(split.num_known)
        summary = DataSummary(
            tuple(split.class_names),
            split.num_known,
            len(split.train),
            preprocessing,
            split.fingerprint,
            unlabelled_known=tuple(np.setdiff1d(known, split.train.labels).tolist()),
            **(stored_identity(stored) if stored else identity(find_encoder(config, side))),
        )
        super().__init__(method(config, summary))
        self.num_clusters = self._given_count()
        if self.method.needs_count and not self.num_clusters:
            raise UserError(
                f"{config.method} needs the number of classes, which a partly labelled folder does "
                f"not say. Set {self.method.count_key}."
            )
        self.tokens = None
        if self.method.encoding.plain_blocks:
            self.tokens = StoredTokens(self.method, split.train, augment)
            self.skipped = self.tokens.store.unreadable
        if any(self.epochs.values()):  # fails early if the batch is larger than the data
            self._sampler()
        self._embed = sharded(self.method, self.method.embed)

    @classmethod
    def check(cls, config: Config) -> None:
        find_encoder(config, 1)

    @classmethod
    def pipeline(
        cls, dataset: data.Dataset, config: Config, stored: DataSummary | None = None
    ) -> tuple[data.Preprocessing, data.Augment]:
        return input_pipeline(dataset, config, stored)

    @classmethod
    def metrics(cls, config: Config, defaults: Sequence[str]) -> dict[str, str | None]:
        inductive = config.split.protocol == "inductive"
        starred = None if inductive else "split.protocol=inductive"
        held = None if inductive or config.data.validation_fraction else "data.validation_fraction"
        own = {
            **super().metrics(config, defaults),
            **dict.fromkeys(["known_star", "new_star"], starred),
            "labelled_accuracy": None,
            **dict.fromkeys(["validation_accuracy", "validation_silhouette"], held),
        }
        lacking = None if is_pretrained(config) else "a pretrained model"
        return own | {f"frozen.{key}": need or lacking for key, need in own.items()}

    def batches(self, start: int, stop: int, views: int = 2) -> Generator[Batch]:
        sampler, steps = self._sampler(), range(start, stop)
        if self.tokens:
            return self.tokens.batches(sampler, steps, views)
        source = self.split.train, sampler, self.augment
        return training_batches(self.config, *source, steps, views, self.held, self.skipped)

    @functools.cached_property
    def held(self) -> DeviceImages | None:
        if self.tokens:
            return None
        return hold_images(self.split.train, self.augment, self.config.data.on_device)

    def outputs(
        self, forward: ShardedForward, variables: Tree, examples: data.Examples
    ) -> Computed:
        if self.tokens and examples is self.split.train:
            return forward(variables, self.tokens.in_order(), len(examples))
        return super().outputs(forward, variables, examples)

    def embeddings(self, variables: Tree) -> Computed:
        """Embeds the evaluation crop of every readable training image."""
        return self.outputs(self._embed, variables, self.split.train)

    def augmented_embeddings(self, variables: Tree, step: int) -> Computed:
        """Embeds one augmented view of every readable training image. Each epoch has a new view."""
        images, epoch = self.split.train, step // self.steps_per_epoch
        if self.tokens:
            view = (1 + epoch) % self.config.store.views
            return self._embed(variables, self.tokens.in_order(view), len(images))
        size = self.config.train.batch_size
        steps = range(step, step + -(-len(images) // size))
        in_order = data.Sampler(
            size, len(steps), lambda at: (np.arange(size) + (at - step) * size) % len(images)
        )
        source, (host, hosts) = (images, in_order, self.augment), host_shard()

        def marked(at: int, batch: Batch) -> Batch:
            was_replaced = batch["indices"] != np.split(in_order(at), hosts)[host]
            return {"images": batch["images"][:, 0], "unreadable": was_replaced}

        batches = training_batches(self.config, *source, steps, skipped=self.skipped)
        return self._embed(
            variables, itertools.starmap(marked, enumerate(batches, step)), len(images)
        )

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        variables, key = variables_of(weights), jax.random.key(self.config.seed)
        cluster = functools.partial(self.method.cluster, key, variables)
        metrics = (found := self._measure(self._embed, variables, cluster)).figures
        criteria = [metrics.get(name) for name in self.selected_by(stage)]
        if metrics.get("validation_accuracy") is None:
            criteria = [metrics.get("validation_silhouette")]
        selection_score = None if None in criteria else float(np.mean(np.array(criteria)))
        return found._replace(score=selection_score)

    def baseline(self, weights: Tree) -> Metrics | None:
        """The metrics of the pretrained encoder with the plain clusterer.

        The method's `cluster` is not used, since it may rely on a head that is still untrained.
        """
        if not is_pretrained(self.config) or not any(self.epochs.values()):
            return None
        cluster = functools.partial(self.method.clusterer.fit, jax.random.key(self.config.seed))
        frozen = sharded(self.method, self.method.encoding.embed)
        return self._measure(frozen, variables_of(weights), cluster).figures

    def selected_by(self, stage: str) -> tuple[str, ...]:
        """The validation metrics whose mean selects this stage's checkpoint."""
        return ("validation_accuracy", "validation_silhouette")

    def labelled_fraction(self, labels: np.ndarray) -> float:
        """The average fraction of a training batch that is labelled."""
        return 0.5

    def review(self, metrics: Metrics, baseline: Metrics | None) -> list[str]:
        remedy = "Lower optimizer.learning_rate, or set optimizer.clip_norm=1."
        found = []
        if any(self.epochs.values()) and metrics["spread"] < _COLLAPSED_SPREAD:
            cosine = 1 - metrics["spread"]
            found.append(
                f"The embeddings have collapsed: their mean cosine is {cosine:.4f}. {remedy}"
            )
        now, before = metrics["labelled_accuracy"], (baseline or {}).get("labelled_accuracy")
        if now is not None and before is not None and now < before:
            found.append(
                f"Training left the labelled accuracy at {now:.1%}, below the frozen backbone's "
                f"{before:.1%}. {remedy}"
            )
        return found

    def describe(self) -> Metrics:
        scored, matching = "unlabelled training images", "joint"
        if self.config.split.protocol == "inductive":
            scored, matching = "test images", "joint; separate for Known* and New*"
        return {
            "split": f"{scored} ({self.split.description})",
            "protocol": self.config.split.protocol,
            "matching": matching,
            "class_count": "given" if self.num_clusters else "estimated",
        }

    def _measure(self, forward: ShardedForward, variables: Tree, cluster: Cluster) -> Evaluation:
        embed = functools.partial(self.outputs, forward, variables)
        return score(self.config, self.split, embed, cluster, self.num_clusters)

    def _sampler(self) -> data.Sampler:
        labels, config = self.split.train.labels, self.config
        fraction = self.labelled_fraction(labels)
        return data.half_labelled_sampler(labels, config.train.batch_size, config.seed, fraction)

    def _given_count(self) -> int | None:
        """The number of clusters, or None if it must be estimated."""
        count, split = requested_count(self.config, self.method.count_key), self.split
        if isinstance(count, str):
            return true_count(split) if count == "given" else None
        if not split.num_known <= count <= len(split.train):
            raise UserError(
                f"{self.method.count_key}={count} counts known and novel classes together, so it "
                f"must lie between {split.num_known} and the {len(split.train)} images."
            )
        return count
