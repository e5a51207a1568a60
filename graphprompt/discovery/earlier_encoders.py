"""Which encoder made a discovery of version 0.1.0, whose record names the model alone."""

import dataclasses

from promptcal_jax import Encoder
from promptcal_jax.encoders.files import ModelFiles
from promptcal_jax.encoders.joined import JoinedEncoder
from promptcal_jax.encoders.timm_vit import TimmViTEncoder


def as_in_version_0_1(encoder: Encoder) -> Encoder:
    """That version gave QuickGELU to timm's CLIP towers only if their architecture named it."""
    if isinstance(encoder, JoinedEncoder):
        return dataclasses.replace(encoder, members=tuple(map(as_in_version_0_1, encoder.members)))
    if isinstance(encoder, TimmViTEncoder) and encoder.shape.activation == "quick_gelu":
        config = ModelFiles(str(encoder.source), encoder.pinned).config
        if "quickgelu" not in config["architecture"]:
            shape = dataclasses.replace(encoder.shape, activation="gelu")
            return dataclasses.replace(encoder, shape=shape)
    return encoder
