"""Encoders: image models that give embeddings, with their pretrained weights."""

import importlib
import pkgutil

from promptcal_jax.encoders.loading import load_encoder, restore_encoder
from promptcal_jax.encoders.protocol import Encoder, ImageFormat
from promptcal_jax.encoders.vit import ViTEncoder

__all__ = ["Encoder", "ImageFormat", "ViTEncoder", "load_encoder", "restore_encoder"]

for _module in pkgutil.iter_modules(__path__):  # A family registers itself when it is imported.
    importlib.import_module(f"{__name__}.{_module.name}")
