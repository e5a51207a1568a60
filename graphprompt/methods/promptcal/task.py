"""PromptCAL's additions to a discovery task: distillation images and pseudo-positive metrics."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Generator
from pathlib import Path

import numpy as np

from graphprompt import data
from graphprompt.config import DataConfig
from graphprompt.methods.base.discovering.clusterers import find_clusterer
from graphprompt.methods.base.discovering.encoder import is_pretrained
from graphprompt.methods.base.discovering.task import DiscoveryTask
from graphprompt.methods.base.pair_scores import pair_quality
from graphprompt.methods.promptcal.affinity import PseudoPositives
from graphprompt.methods.promptcal.model import PromptedMethod, earlier_run
from graphprompt.methods.promptcal.warm_start import earlier_baseline
from graphprompt.methods.registry import Config
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Batch, Metrics, Tree, training_batches
from promptcal_jax import ViTEncoder

_DINO_RATE = 0.1


class PromptCALTask(DiscoveryTask):
    method: PromptedMethod

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        find_clusterer(config.promptcal.clusterer)

    def selected_by(self, stage: str) -> tuple[str, ...]:
        return ("validation_accuracy",) if stage == "stage1" else super().selected_by(stage)

    def first_variables(self) -> Tree:
        if self.config.promptcal.distill_source and self.epochs["stage1"]:
            _ = self._distillation  # refuses bad images now, not after compiling
        self._check_recipe()
        is_warm = self.config.promptcal.stage1_from or self.config.model.init_from
        is_cold = not self.epochs["stage1"] and not is_warm
        if is_cold and "stage2" in self.epochs and self.method.num_prompts:
            warnings.warn(
                "promptcal.stage1_epochs=0 starts stage 2 from untrained prompts and heads. Raise "
                "it, or take stage 1 from another run with promptcal.stage1_from.",
                stacklevel=2,
            )
        return super().first_variables()

    def batches(self, start: int, stop: int, views: int = 2) -> Generator[Batch]:
        settings = self.config.promptcal
        epochs = min(settings.distill_epochs, self.epochs["stage1"])
        distill_stop = epochs * self.steps_per_epoch if settings.distill_source else 0
        with (
            contextlib.closing(super().batches(start, stop, views)) as batches,
            contextlib.closing(self._distill_batches(start, distill_stop)) as extras,
        ):
            for batch, extra in itertools.zip_longest(batches, extras):
                yield batch if extra is None else {**batch, "distill": extra["images"][:, 0]}

    def baseline(self, weights: Tree) -> Metrics | None:
        if earlier_run(self.config):
            return earlier_baseline(self.config)
        return super().baseline(weights)

    def inspect(self, details: PseudoPositives | None) -> dict[str, float]:
        if details is None:
            return {}
        truth = self.split.truth
        columns = np.where(details.columns >= 0, truth[details.columns], -1)
        return pair_quality("class", np.asarray(details.positive), truth[details.rows], columns)

    def _check_recipe(self) -> None:
        """Refuses to train DINOv2 with the optimiser that was published for DINO."""
        optimizer, encoder = self.config.optimizer, self.method.encoder
        rate = optimizer.backbone_learning_rate or optimizer.learning_rate
        is_dino_recipe = optimizer.name == "sgd" and rate >= _DINO_RATE and not optimizer.clip_norm
        trains = any(self.epochs.values()) and self.method.encoding.trained_blocks
        is_dinov2 = type(encoder) is ViTEncoder and encoder.shape.layer_scale
        if (
            is_dino_recipe
            and trains
            and (is_dinov2 or "dinov2" in Path(self.config.model.name).name)
        ):
            raise UserError(
                f"SGD at {rate} suits DINO, but destroys the features of DINOv2. Start from "
                "promptcal/dinov2, lower optimizer.learning_rate, or set optimizer.clip_norm."
            )

    def _distill_batches(self, start: int, stop: int) -> Generator[Batch]:
        if start < stop:
            steps = range(start, stop)
            yield from training_batches(self.config, *self._distillation, self.augment, steps)

    @functools.cached_property
    def _distillation(self) -> tuple[data.Examples, data.Sampler]:
        config, settings = self.config, self.config.promptcal
        if not is_pretrained(config):
            raise UserError(
                "Distillation needs a pretrained model. Unset promptcal.distill_source."
            )
        source = DataConfig(source=str(settings.distill_source), path=settings.distill_path)
        images = data.load_dataset(source).train
        return images, data.shuffle_sampler(images.labels, config.train.batch_size, config.seed)
