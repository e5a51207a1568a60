"""Rebuilds the encoder that version 0.1.0 used, since its records hold only the model's name."""

import dataclasses

from promptcal_jax import Encoder
from promptcal_jax.encoders.files import ModelFiles
from promptcal_jax.encoders.joined import JoinedEncoder
from promptcal_jax.encoders.timm_vit import TimmViTEncoder


def as_in_version_0_1(encoder: Encoder) -> Encoder:
    """Returns the encoder with the activation function that version 0.1.0 gave it.

    That version used QuickGELU in timm's CLIP models only if the architecture's name said so.
    """
    if isinstance(encoder, JoinedEncoder):
        return dataclasses.replace(encoder, members=tuple(map(as_in_version_0_1, encoder.members)))
    if isinstance(encoder, TimmViTEncoder) and encoder.shape.activation == "quick_gelu":
        config = ModelFiles(str(encoder.source), encoder.pinned).config
        if "quickgelu" not in config["architecture"]:
            shape = dataclasses.replace(encoder.shape, activation="gelu")
            return dataclasses.replace(encoder, shape=shape)
    return encoder
