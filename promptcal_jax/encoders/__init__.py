"""Encoders: image models that give embeddings, with their pretrained weights."""

import os
from collections.abc import Mapping
from typing import Any

from promptcal_jax.encoders.dino import pretrained_shape
from promptcal_jax.encoders.protocol import Encoder, ImageFormat
from promptcal_jax.encoders.vit import ViTEncoder
from promptcal_jax.vit import ViTShape

__all__ = ["Encoder", "ImageFormat", "ViTEncoder", "load_encoder", "restore_encoder"]


def load_encoder(name_or_folder: str | os.PathLike[str]) -> Encoder:
    """Finds a pretrained encoder by Hugging Face name or folder. `variables()` loads its weights.

    >>> load_encoder("facebook/dinov2-small").width
    384
    """
    return ViTEncoder(pretrained_shape(name_or_folder), os.fspath(name_or_folder))


def restore_encoder(record: Mapping[str, Any], source: str | None = None) -> Encoder:
    """Rebuilds an encoder from its `record()`. `source` is where its pretrained weights are."""
    return ViTEncoder(ViTShape(**record), source)
