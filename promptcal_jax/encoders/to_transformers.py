"""Converts an encoder's parameters to a config and tensors that transformers' `AutoModel` loads.

Each family's `convert` maps transformers' layout to ours. Running it on tensors that hold their own
element numbers shows where each element goes, which inverts the mapping without a second table.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from promptcal_jax.encoders.clip import CLIPEncoder, SigLIPEncoder
from promptcal_jax.encoders.dinov3 import DINOv3Encoder
from promptcal_jax.encoders.family import Family
from promptcal_jax.encoders.protocol import Encoder
from promptcal_jax.encoders.resnet import EPSILON, ResNetEncoder
from promptcal_jax.encoders.vit import ViTEncoder
from promptcal_jax.encoders.weights import Weights
from promptcal_jax.models.vit import ViTShape, resized_positions

_ACTIVATIONS = {"tanh_gelu": "gelu_pytorch_tanh"}
# Our ResNets fold batch norm's statistics into the other weights, so they export identity
# statistics.
_NEUTRAL = {"running_mean": 0.0, "running_var": 1 - EPSILON}


def to_transformers(
    encoder: Encoder, params: Mapping[str, Any], image_size: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The config.json and the tensors of a model whose `pooler_output` is our embedding.

    Prompts are left out. Raises ValueError if transformers has no such model.
    """
    params = {name: tree for name, tree in params.items() if name != "prompts"}
    family: type[Family]
    if isinstance(encoder, ResNetEncoder):
        family, config = ResNetEncoder, _resnet_config(encoder)
    elif isinstance(encoder, ViTEncoder):
        family, config = _vit_config(encoder.shape, image_size)
        params["embedding"] = _fitted_embedding(encoder.shape, params["embedding"], image_size)
    else:
        raise ValueError("transformers has a match only for one ViT or one pretrained ResNet")
    target, numbered = family(family.read_shape(config)), _Numbered()
    if isinstance(encoder, ViTEncoder) and _essence(target.shape) != _essence(encoder.shape):
        raise ValueError(f"transformers has no model of this architecture: {encoder.shape}")

    places, values = target.convert(numbered, config), np.zeros(numbered.count, np.float32)

    def put(place: np.ndarray, value: Any) -> None:
        values[place if place.dtype.kind == "i" else np.rint(place).astype(np.int64)] = value

    jax.tree.map(put, places, params)
    tensors = {}
    for name, (first, shape) in numbered.spans.items():
        tensors[name] = values[first : first + math.prod(shape)].reshape(shape)
    if config["model_type"] == "vit":  # a pooler that passes the class token on
        tensors["pooler.dense.weight"] = np.eye(encoder.width, dtype=np.float32)
        tensors["pooler.dense.bias"] = np.zeros(encoder.width, np.float32)
    if config["model_type"].startswith("dino"):  # unused, but transformers expects it
        leading = (1, 1) if config["model_type"] == "dinov3_vit" else (1,)
        tensors["embeddings.mask_token"] = np.zeros((*leading, encoder.width), np.float32)
    return config, tensors | numbered.constants


class _Numbered(Weights):
    """Weights that hold their elements' numbers, from 1. A bias that is not stored reads as 0."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 1
        self.spans: dict[str, tuple[int, tuple[int, ...]]] = {}
        self.constants: dict[str, np.ndarray] = {}

    def take(self, name: str, *shape: int) -> np.ndarray:
        layer, _, statistic = name.rpartition(".")
        if statistic in _NEUTRAL:
            self.constants[name] = np.full(shape, _NEUTRAL[statistic], np.float32)
            self.constants[f"{layer}.num_batches_tracked"] = np.zeros((), np.int64)
            return np.full(shape, _NEUTRAL[statistic])
        first, self.count = self.count, self.count + math.prod(shape)
        self.spans[name] = first, shape
        return np.arange(first, self.count).reshape(shape)


def _resnet_config(encoder: ResNetEncoder) -> dict[str, Any]:
    shape = encoder.shape
    return {
        "model_type": "resnet",
        "embedding_size": shape.stem_width,
        "hidden_sizes": list(shape.widths),
        "depths": list(shape.depths),
        "layer_type": "bottleneck" if shape.bottleneck else "basic",
    }


def _vit_config(shape: ViTShape, image_size: int) -> tuple[type[Family], dict[str, Any]]:
    config = {
        "hidden_size": shape.width,
        "num_hidden_layers": shape.depth,
        "num_attention_heads": shape.heads,
        "intermediate_size": shape.mlp_width,
        "patch_size": shape.patch_size,
        "image_size": image_size,
        "layer_norm_eps": shape.norm_epsilon,
        "hidden_act": _ACTIVATIONS.get(shape.activation, shape.activation),
    }
    if shape.projection:
        raise ValueError("`AutoModel` would leave out the projection that ends this CLIP tower")
    if shape.attention_pool:
        return SigLIPEncoder, config | {"model_type": "siglip_vision_model"}
    if shape.input_norm:
        names = {"model_type": "clip_vision_model", "architectures": ["CLIPVisionModel"]}
        return CLIPEncoder, config | names
    if shape.rotary_base:
        config |= {"model_type": "dinov3_vit", "rope_theta": shape.rotary_base, "key_bias": True}
        options = {"num_register_tokens": shape.registers, "use_gated_mlp": shape.gated_mlp}
        return DINOv3Encoder, config | options
    if not shape.layer_scale:
        return ViTEncoder, config | {"model_type": "vit", "pooler_act": "linear"}
    del config["intermediate_size"]
    # transformers narrows a gated MLP to two thirds.
    ratio = round(shape.mlp_width / shape.width * (1.5 if shape.gated_mlp else 1))
    config |= {"model_type": "dinov2", "mlp_ratio": ratio, "use_swiglu_ffn": shape.gated_mlp}
    if shape.registers:
        config |= {"model_type": "dinov2_with_registers", "num_register_tokens": shape.registers}
    return ViTEncoder, config


def _essence(shape: ViTShape) -> dict[str, Any]:
    """Returns the fields that must match once the positions are resized for one image size."""
    names = {field.name for field in dataclasses.fields(ViTShape)}
    return {name: getattr(shape, name) for name in names - {"position_grid", "antialias_positions"}}


def _fitted_embedding(shape: ViTShape, embedding: Mapping[str, Any], side: int) -> dict[str, Any]:
    """Resizes the position table to the run's images, as transformers might resize differently."""
    if "positions" not in embedding:
        return dict(embedding)
    grid, classes = side // shape.patch_size, 0 if shape.attention_pool else 1
    positions, patches = embedding["positions"], embedding["patches"]
    table = np.asarray(resized_positions(shape, positions[classes:], grid, grid))
    if shape.input_norm:  # CLIP's patches have no bias, but training may have given ours one
        table = table + patches["bias"]
    return {**embedding, "positions": np.concatenate([positions[:classes], table])}
