"""PromptCAL's prompted ViT with its heads, and which of its weights train."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from gcr_jax import place_taps
from graphprompt.methods.base.discovering.clusterers import find_clusterer
from graphprompt.methods.base.discovering.method import DiscoveryMethod
from graphprompt.methods.base.pretrained import say_what_trains
from graphprompt.methods.registry import Config
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import (
    Clusterer,
    PromptCALModel,
    ViTEncoder,
    affinity_objective,
    warmup_objective,
)


def stage_epochs(config: Config) -> dict[str, int]:
    """Each stage's length. Stage 1 is there even with no epochs, since it is still evaluated."""
    settings = config.promptcal
    epochs = {"stage1": 0 if settings.stage1_from else settings.stage1_epochs}
    if settings.stage2_epochs:
        epochs["stage2"] = settings.stage2_epochs
    return epochs


def earlier_run(config: Config) -> str | None:
    """The run whose weights this run starts from, or None.

    A PyTorch checkpoint or an export in `model.init_from` is not a run: it becomes `model.name`.
    """
    start = config.model.init_from
    return config.promptcal.stage1_from or (start if start != config.model.name else None)


class PromptedMethod(DiscoveryMethod):
    """The part of `PromptCAL` that its stages and its report use, apart to avoid a cycle."""

    backbone: Any  # a `PromptedViT`, if the encoder is a ViT
    blocks_key = "promptcal.trainable_blocks"
    warmup_objective = staticmethod(warmup_objective)
    affinity_objective = staticmethod(affinity_objective)

    def __init__(self, config: Config, summary: DataSummary) -> None:
        super().__init__(config, summary)
        settings, encoding = config.promptcal, self.encoding
        # Prompts that nothing trains would only disturb the frozen backbone.
        trains = settings.stage1_epochs or settings.stage2_epochs or earlier_run(config)
        self.num_prompts = 0
        if isinstance(self.encoder, ViTEncoder):
            # An encoder that was trained with prompts cannot do without them.
            self.num_prompts = self.backbone.num_prompts or (settings.prompts if trains else 0)
            supervised = min(settings.supervised_prompts, self.num_prompts or 1)
            self.backbone = self.backbone.clone(
                num_prompts=self.num_prompts, supervised_prompts=supervised
            )
        elif trains and not encoding.trained_blocks:
            raise UserError(
                f"{config.model.name} takes no prompts, so nothing of it would train. Set "
                "promptcal.trainable_blocks to 1 or more."
            )
        self.aligned_blocks = {}
        if settings.gcr_weight:
            with as_user_error():
                self.aligned_blocks = place_taps(self.encoder.taps, settings.gcr_placement)
            if not self.num_prompts and self.aligned_blocks.keys().isdisjoint(
                encoding.trained_blocks
            ):
                raise UserError(
                    "Without prompts, nothing that trains reaches the blocks of "
                    "promptcal.gcr_placement. Choose later ones, or train more blocks."
                )
            if self.aligned_blocks.keys() & self.encoder.taps[: encoding.plain_blocks]:
                raise UserError(
                    "With stored tokens, promptcal.gcr_placement can name only blocks that train: "
                    f"[{','.join(encoding.trained_blocks)}]."
                )
        if encoding.plain_blocks and settings.distill_source:
            raise UserError("Distillation needs fresh views. Set store.views=0.")
        heads = (settings.head_hidden, settings.head_bottleneck, settings.head_outputs)
        self.model = PromptCALModel(self.backbone, *heads, self.dtype, factored=True)
        has_prompt_loss = self.num_prompts and settings.prompt_weight
        self.branches = ("class", "prompt") if has_prompt_loss else ("class",)

    @functools.cached_property
    def clusterer(self) -> Clusterer:
        settings = self.config.promptcal
        return find_clusterer(settings.clusterer, settings.kmeans_restarts)

    @property
    def epochs(self) -> dict[str, int]:
        return stage_epochs(self.config)

    def init(self, key: PRNGKeyArray) -> Tree:
        """Returns randomly initialised variables for the backbone and the heads."""
        return {"params": self.model.init(key, jnp.zeros(self.summary.image_shape(1)))["params"]}

    def say_what_trains(self) -> None:
        """Prints which parts of the model train, and how many parameters they have."""
        params = jax.eval_shape(self.init, jax.random.key(0))["params"]
        remark = "" if isinstance(self.encoder, ViTEncoder) else "; this model takes no prompts"
        say_what_trains(*self.partition(params), remark)
