"""Vision transformers as encoders. They can take prompts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike

from promptcal_jax.encoders.dino import load_pretrained
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.vit import PromptedViT, ViTShape

_DINO_FORMAT = ImageFormat(224, 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclasses.dataclass(frozen=True)
class ViTEncoder:
    """A ViT with the weights of `source`, a Hugging Face name or folder, or else from scratch."""

    shape: ViTShape
    source: str | None = None

    @property
    def width(self) -> int:
        return self.shape.width

    @property
    def taps(self) -> tuple[str, ...]:
        return self.module().all_taps

    @property
    def smallest_image(self) -> int:
        return self.shape.patch_size

    @property
    def image_format(self) -> ImageFormat | None:
        return _DINO_FORMAT if self.source else None

    def module(
        self,
        *,
        dtype: DTypeLike = jnp.float32,
        remat: bool = False,
        prompts: int = 0,
        supervised_prompts: int = 2,
    ) -> PromptedViT:
        """The Linen module. Its "prompts", if it has any, are not among `variables()`."""
        return PromptedViT(self.shape, prompts, supervised_prompts, dtype, remat)

    def variables(self) -> dict[str, Any]:
        return {"params": load_pretrained(self.source)[1]} if self.source else {}

    def record(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self.shape)
