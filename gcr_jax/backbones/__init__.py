"""Image classifiers with named activation taps."""

from gcr_jax.backbones.base import Backbone
from gcr_jax.backbones.registry import create_model, list_models

__all__ = ["Backbone", "create_model", "list_models"]
