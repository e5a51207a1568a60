"""The data and the evaluation of a category-discovery method."""

import functools
import itertools
from collections.abc import Callable, Generator
from typing import Any, Self

import jax
import numpy as np

from graphprompt import data
from graphprompt.config import BaseConfig, flatten
from graphprompt.data.on_device import DeviceImages, hold_images
from graphprompt.methods.discovering.benchmark import Cluster, load_split, score, true_count
from graphprompt.methods.discovering.encoder import find_encoder, input_pipeline, is_pretrained
from graphprompt.methods.discovering.model import DiscoveryModel
from graphprompt.methods.discovering.stored_tokens import StoredTokens
from graphprompt.methods.pretrained import identity, stored_identity
from graphprompt.methods.protocol import MethodTask, sharded
from graphprompt.runtime.cpu_compiler import with_fast_products
from graphprompt.runtime.devices import Computed, ShardedForward, host_shard
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Figures,
    Tree,
    training_batches,
    variables_of,
)

_COLLAPSED_SPREAD = 0.01


class DiscoveryTask(MethodTask):
    """Trains on a benchmark's split, and scores the clusters of its unlabelled images.

    Hidden labels, in `split.truth` and `split.test`, reach only the figures that are logged.
    """

    method: DiscoveryModel
    split: data.DiscoverySplit
    views = 2

    def __init__(
        self,
        method: type[DiscoveryModel],
        config: BaseConfig,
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
        if any(self.epochs.values()):  # refuses a batch larger than the data now
            self._sampler()
        self._embed = sharded(self.method, self.method.embed)

    @classmethod
    def load(cls, method: Any, config: Any, stored: DataSummary | None) -> Self:
        return cls(method, config, *load_split(config, stored), stored)

    @classmethod
    def check(cls, method: Any, config: Any) -> None:
        find_encoder(config, 1)

    @classmethod
    def tuned_for(cls, method: DiscoveryModel, mapped: Any) -> Callable[..., Any]:
        return with_fast_products(mapped) if method.encoding.gains_from_fast_products else mapped

    @classmethod
    def measures(cls, method: Any, config: Any) -> dict[str, str | None]:
        inductive = config.split.protocol == "inductive"
        starred = None if inductive else "split.protocol=inductive"
        held = None if inductive or config.data.validation_fraction else "data.validation_fraction"
        own = {
            **super().measures(method, config),
            **dict.fromkeys(["known_star", "new_star"], starred),
            "labelled_accuracy": None,
            **dict.fromkeys(["validation_accuracy", "validation_silhouette"], held),
        }
        lacking = None if is_pretrained(config) else "a pretrained model"
        return own | {f"frozen.{key}": need or lacking for key, need in own.items()}

    @classmethod
    def planned_input(cls, config: Any, dataset: data.Dataset) -> data.Preprocessing:
        return input_pipeline(dataset, config)[0]

    @classmethod
    def planned_classes(cls, method: Any, config: Any) -> tuple[str | None, int | None]:
        count = _asked_count(method, config)
        return method.count_key, count if isinstance(count, int) else None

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
        """Embeds one augmented view of every readable training image, another in each epoch."""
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
            is_other = batch["indices"] != np.split(in_order(at), hosts)[host]
            return {"images": batch["images"][:, 0], "unreadable": is_other}

        batches = training_batches(self.config, *source, steps, skipped=self.skipped)
        return self._embed(
            variables, itertools.starmap(marked, enumerate(batches, step)), len(images)
        )

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        variables, key = variables_of(weights), jax.random.key(self.config.seed)
        cluster = functools.partial(self.method.cluster, key, variables)
        figures = (found := self._measure(self._embed, variables, cluster)).figures
        criteria = [figures.get(name) for name in self.selected_by(stage)]
        if figures.get("validation_accuracy") is None:
            criteria = [figures.get("validation_silhouette")]
        chosen_by = None if None in criteria else float(np.mean(np.array(criteria)))
        return found._replace(score=chosen_by)

    def baseline(self, weights: Tree) -> Figures | None:
        """The pretrained encoder's figures. A method's own head is untrained, so it has no say."""
        if not is_pretrained(self.config) or not any(self.epochs.values()):
            return None
        cluster = functools.partial(self.method.clusterer.fit, jax.random.key(self.config.seed))
        frozen = sharded(self.method, self.method.encoding.embed)
        return self._measure(frozen, variables_of(weights), cluster).figures

    def selected_by(self, stage: str) -> tuple[str, ...]:
        """The validation figures whose mean selects this stage's checkpoint."""
        return ("validation_accuracy", "validation_silhouette")

    def labelled_share(self, labels: np.ndarray) -> float:
        """How much of a training batch is labelled, on average."""
        return 0.5

    def review(self, figures: Figures, baseline: Figures | None) -> list[str]:
        remedy = "Lower optimizer.learning_rate, or set optimizer.clip_norm=1."
        found = []
        if any(self.epochs.values()) and figures["spread"] < _COLLAPSED_SPREAD:
            cosine = 1 - figures["spread"]
            found.append(
                f"The embeddings have collapsed: their mean cosine is {cosine:.4f}. {remedy}"
            )
        now, before = figures["labelled_accuracy"], (baseline or {}).get("labelled_accuracy")
        if now is not None and before is not None and now < before:
            found.append(
                f"Training left the labelled accuracy at {now:.1%}, below the frozen backbone's "
                f"{before:.1%}. {remedy}"
            )
        return found

    def describe(self) -> Figures:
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
        share = self.labelled_share(labels)
        return data.half_labelled_sampler(labels, config.train.batch_size, config.seed, share)

    def _given_count(self) -> int | None:
        """The number of clusters, or None if it must be estimated."""
        count, split = _asked_count(self.method, self.config), self.split
        if isinstance(count, str):
            return true_count(split) if count == "given" else None
        if not split.num_known <= count <= len(split.train):
            raise UserError(
                f"{self.method.count_key}={count} counts known and novel classes together, so it "
                f"must lie between {split.num_known} and the {len(split.train)} images."
            )
        return count


def _asked_count(method: Any, config: BaseConfig) -> int | str:
    """The number of classes that the config gives, or "given" or "auto"."""
    return flatten(config.model_dump())[method.count_key] if method.count_key else "given"
