"""A vision transformer that was trained with prompts, and so needs them."""

import dataclasses

import jax.numpy as jnp
from jax.typing import DTypeLike

from promptcal_jax.encoders.vit import ViTEncoder
from promptcal_jax.models.vit import PromptedViT, ViTShape


@dataclasses.dataclass(frozen=True)
class PromptedShape(ViTShape):
    """An architecture with `prompts` tokens in every block after the first `plain_blocks`."""

    prompts: int = 0
    plain_blocks: int = 0


class PromptedEncoder(ViTEncoder):
    """A ViT whose trained prompts, if it has any, are part of its module and its `variables()`."""

    shape: PromptedShape
    shape_type = PromptedShape
    architectures = ""  # no config.json names it

    def module(
        self,
        *,
        dtype: DTypeLike = jnp.float32,
        remat: bool = False,
        prompts: int = 0,
        supervised_prompts: int = 2,
    ) -> PromptedViT:
        prompts = self.shape.prompts or prompts
        supervised = min(supervised_prompts, prompts or 1)
        return PromptedViT(self.shape, prompts, supervised, dtype, remat, self.shape.plain_blocks)
