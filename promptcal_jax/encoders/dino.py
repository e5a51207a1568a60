"""A pretrained ViT as a shape and parameters, for those who build `PromptedViT` themselves."""

import os
from typing import Any

from promptcal_jax.encoders.loading import load_encoder
from promptcal_jax.encoders.vit import ViTEncoder
from promptcal_jax.vit import ViTShape


def load_pretrained(name_or_folder: str | os.PathLike[str]) -> tuple[ViTShape, dict[str, Any]]:
    """Returns a ViT's architecture and its float32 parameters for `PromptedViT`, less "prompts"."""
    return pretrained_shape(name_or_folder), load_encoder(name_or_folder).variables()["params"]


def pretrained_shape(name_or_folder: str | os.PathLike[str]) -> ViTShape:
    encoder = load_encoder(name_or_folder)
    if not isinstance(encoder, ViTEncoder):
        raise ValueError(f"{name_or_folder} is not a vision transformer. Use load_encoder.")
    return encoder.shape
