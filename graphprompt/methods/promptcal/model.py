"""PromptCAL's prompted ViT with its heads, and which of its weights train."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from gcr_jax import place_taps
from graphprompt.methods.discovering.method import DiscoveryMethod
from graphprompt.methods.pretrained import say_what_trains
from graphprompt.methods.promptcal.config import Schema
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import PromptCALModel, ViTEncoder


def stage_epochs(config: Schema) -> dict[str, int]:
    """Each stage's length. Stage 1 is there even with no epochs, since it is still evaluated."""
    settings = config.promptcal
    epochs = {"stage1": 0 if settings.stage1_from else settings.stage1_epochs}
    if settings.stage2_epochs:
        epochs["stage2"] = settings.stage2_epochs
    return epochs


class PromptedMethod(DiscoveryMethod):
    """The model's side of `PromptCAL`, on which its stages and its report build."""

    config: Schema
    backbone: Any  # a `PromptedViT`, if the encoder is a ViT
    blocks_key = "promptcal.trainable_blocks"

    def __init__(self, config: Schema, summary: DataSummary) -> None:
        super().__init__(config, summary)
        settings = config.promptcal
        # Prompts that nothing trains would only disturb the frozen backbone.
        trains = settings.stage1_epochs or settings.stage2_epochs or settings.stage1_from
        self.num_prompts = 0
        if isinstance(self.encoder, ViTEncoder):
            self.num_prompts = settings.prompts if trains else 0
            self.backbone = self.backbone.clone(
                num_prompts=self.num_prompts, supervised_prompts=settings.supervised_prompts
            )
        elif trains and not self.trained_blocks:
            raise UserError(
                f"{config.model.name} takes no prompts, so nothing of it would train. Set "
                "promptcal.trainable_blocks to 1 or more."
            )
        self.aligned_blocks = {}
        if settings.gcr_weight:
            with as_user_error():
                self.aligned_blocks = place_taps(self.encoder.taps, settings.gcr_placement)
            if not self.num_prompts and self.aligned_blocks.keys().isdisjoint(self.trained_blocks):
                raise UserError(
                    "Without prompts, nothing that trains reaches the blocks of "
                    "promptcal.gcr_placement. Choose later ones, or train more blocks."
                )
            if self.aligned_blocks.keys() & self.encoder.taps[: self.plain_blocks]:
                raise UserError(
                    "With stored tokens, promptcal.gcr_placement can name only blocks that train: "
                    f"[{','.join(self.trained_blocks)}]."
                )
        if self.plain_blocks and settings.distill_source:
            raise UserError("Distillation needs fresh views. Set store.views=0.")
        heads = (settings.head_hidden, settings.head_bottleneck, settings.head_outputs)
        self.model = PromptCALModel(self.backbone, *heads, self.dtype, factored=True)
        has_prompt_loss = self.num_prompts and settings.prompt_weight
        self.branches = ("class", "prompt") if has_prompt_loss else ("class",)

    @property
    def epochs(self) -> dict[str, int]:
        return stage_epochs(self.config)

    def init(self, key: PRNGKeyArray) -> Tree:
        """Random variables for the backbone and the heads."""
        return {"params": self.model.init(key, jnp.zeros(self.summary.image_shape(1)))["params"]}

    def embed_without_prompts(
        self, variables: Tree, images: UInt8[Array, "n side side 3"]
    ) -> Float[Array, "n d"]:
        """As `embed`, for the pretrained model as it came."""
        plain = self.backbone.clone(num_prompts=0) if self.num_prompts else self.backbone
        return self.embed_with(plain, variables, images)

    def say_what_trains(self) -> None:
        """Prints the parts that train, and their size."""
        params = jax.eval_shape(self.init, jax.random.key(0))["params"]
        remark = "" if isinstance(self.encoder, ViTEncoder) else "; this model takes no prompts"
        say_what_trains(*self.partition(params), remark)
