"""Category discovery with PromptCAL: its data, its two stages and their evaluation."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Mapping
from typing import Any, Self

import jax
import numpy as np

from graphprompt import data
from graphprompt.config import Config, DataConfig
from graphprompt.runtime.devices import ShardedForward, host_shard, warn_of_skipped
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.tasks import promptcal_scores as scores
from graphprompt.tasks.pair_scores import pair_quality
from graphprompt.tasks.promptcal_affinity import AffinityStage, Guesses
from graphprompt.tasks.promptcal_model import Embedder, is_pretrained, stage_epochs, vit_shape
from graphprompt.tasks.promptcal_warmup import WarmupStage
from graphprompt.tasks.warm_start import stage1_baseline, stage1_from_run
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Figures,
    Stage,
    Task,
    Tree,
    variables_of,
)
from promptcal_jax import ViTShape, estimate_num_classes, load_pretrained, semi_supervised_kmeans

_COLLAPSED_SPREAD = 0.01


class PromptCALTask(Task):
    """Hidden labels, in `split.truth` and `split.test`, reach only the figures that are logged."""

    @classmethod
    def from_config(cls, config: Config, shape: ViTShape | None = None) -> Self:
        dataset = data.load_dataset(config.data)
        warn_of_skipped(dataset.skipped)
        split = data.discovery_split(dataset, config.data, config.split)
        pipeline = data.pipeline(dataset, config.data, pretrained=is_pretrained(config))
        return cls(config, split, *pipeline, shape)

    def __init__(
        self,
        config: Config,
        split: data.DiscoverySplit,
        preprocessing: data.Preprocessing,
        augment: data.Augment,
        shape: ViTShape | None = None,
    ) -> None:
        self.config, self.split, self.augment = config, split, augment
        self.epochs = stage_epochs(config)
        self.summary = DataSummary(
            tuple(split.class_names),
            split.num_known,
            len(split.train),
            preprocessing,
            split.fingerprint,
            shape or vit_shape(config, preprocessing.image_size),
            tuple(np.setdiff1d(np.arange(split.num_known), split.train.labels).tolist()),
        )
        self.embedder = Embedder(config, self.summary)
        self.num_clusters = self._given_count()
        if any(self.epochs.values()):
            batch_size = config.train.batch_size
            self.sampler = data.half_labelled_sampler(split.train.labels, batch_size, config.seed)
        self._embed = ShardedForward(self.embedder.embed, self.summary.has_large_vit)

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        if name == "stage1":
            return WarmupStage(self.config, self.embedder, self.epochs[name])
        clusters = len(selected["stage1"]["fitted"]["centers"])
        return AffinityStage(self.config, self.embedder, clusters)

    def first_variables(self) -> Tree:
        if self.config.promptcal.stage1_from:
            return stage1_from_run(self.config, self.summary)
        if self.config.promptcal.distill_source and self.epochs["stage1"]:
            _ = self._distillation  # refuses bad images now, not after compiling
        if not is_pretrained(self.config):
            return {}
        with as_user_error():
            return {"params": {"backbone": load_pretrained(self.config.model.name)[1]}}

    def batches(self, start: int, stop: int) -> Generator[Batch]:
        settings = self.config.promptcal
        epochs = min(settings.distill_epochs, self.epochs["stage1"])
        distill_stop = epochs * self.steps_per_epoch if settings.distill_source else 0
        with contextlib.ExitStack() as stack:

            def stream(examples: data.Examples, sampler: Any, stop: int, views: int) -> Any:
                batches = data.train_batches(
                    examples,
                    sampler,
                    self.augment,
                    seed=self.config.seed,
                    start=start,
                    stop=stop,
                    views=views,
                    shard=host_shard(),
                    threads=self.config.data.threads,
                )
                return stack.enter_context(contextlib.closing(batches))

            extras = stream(*self._distillation, distill_stop, 1) if start < distill_stop else ()
            batches = stream(self.split.train, self.sampler, stop, 2)
            for batch, extra in itertools.zip_longest(batches, extras):
                yield batch if extra is None else {**batch, "distill": extra["images"][:, 0]}

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        return self._evaluate(stage, self._embed, variables_of(weights))

    def baseline(self, weights: Tree) -> Figures | None:
        config = self.config
        if not is_pretrained(config) or not any(self.epochs.values()):
            return None
        if config.promptcal.stage1_from:
            return stage1_baseline(config)
        embed = functools.partial(self.embedder.embed, prompted=False)
        frozen = ShardedForward(embed, self.summary.has_large_vit)
        return self._evaluate("stage1", frozen, variables_of(weights)).figures

    def inspect(self, details: Guesses | None) -> dict[str, float]:
        if details is None:
            return {}
        truth = self.split.truth
        columns = np.where(details.columns >= 0, truth[details.columns], -1)
        return pair_quality("class", np.asarray(details.positive), truth[details.rows], columns)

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

    def _evaluate(self, stage: str, forward: ShardedForward, variables: Tree) -> Evaluation:
        split, restarts = self.split, self.config.promptcal.kmeans_restarts
        key, labels = jax.random.key(self.config.seed), split.train.labels
        points = self.outputs(forward, variables, split.train)
        count = self.num_clusters or max(estimate_num_classes(key, points, labels), split.num_known)
        found = semi_supervised_kmeans(key, points, labels, count, restarts=restarts)
        hidden = np.where(labels < 0, split.truth, -1)
        figures = scores.accuracies(hidden, jax.device_get(found.assignments), split.num_known)
        if self.config.split.protocol == "inductive":
            assert split.test is not None
            unseen = self.outputs(forward, variables, split.test)
            clusters = scores.plain_clusters(key, unseen, count, restarts)
            figures = {f"unlabelled_{name}": value for name, value in figures.items()}
            figures |= scores.accuracies(split.test.labels, clusters, split.num_known, True)
        figures["labelled_accuracy"] = scores.labelled_accuracy(points, labels)
        figures |= {"num_classes": count, "spread": scores.spread(points)}

        score = None
        if split.validation:
            held_out = self.outputs(forward, variables, split.validation)
            clusters = scores.plain_clusters(key, held_out, count, restarts)
            seen = scores.validation_figures(held_out, split.validation.labels, clusters)
            figures |= seen
            criteria = [value for value in seen.values() if value is not None]
            score = float(np.mean(criteria[:1] if stage == "stage1" else criteria))
        return Evaluation(figures, score, {"centers": jax.device_get(found.centers)})

    def _given_count(self) -> int | None:
        """The number of clusters, or None if it must be estimated."""
        count, split = self.config.promptcal.num_classes, self.split
        if count == "given":  # a partly labelled folder does not say how many classes it holds
            return len(split.class_names) if (split.truth >= 0).all() else None
        if count == "auto":
            return None
        if not split.num_known <= count <= len(split.train):
            raise UserError(
                f"promptcal.num_classes={count} counts known and novel classes together, so it "
                f"must lie between {split.num_known} and the {len(split.train)} images."
            )
        return count

    @functools.cached_property
    def _distillation(self) -> tuple[data.Examples, Any]:
        config, settings = self.config, self.config.promptcal
        if not is_pretrained(config):
            raise UserError(
                "Distillation needs a pretrained model. Unset promptcal.distill_source."
            )
        source = DataConfig(source=str(settings.distill_source), path=settings.distill_path)
        images = data.load_dataset(source).train
        return images, data.shuffle_sampler(images.labels, config.train.batch_size, config.seed)
