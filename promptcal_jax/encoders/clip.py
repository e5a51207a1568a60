"""The image towers of CLIP (Radford et al., 2021) and SigLIP (Zhai et al., 2023)."""

from collections.abc import Mapping
from typing import Any

from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.vit import ViTEncoder, read_sizes
from promptcal_jax.encoders.weights import Weights, unpack
from promptcal_jax.models.vit import ViTShape

# A config.json may leave out whatever equals transformers' defaults.
_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
}


class CLIPEncoder(ViTEncoder):
    """CLIP's image tower. Its embedding is the class token, projected if a projection was saved."""

    family = "clip"
    title = "CLIP in transformers' format"
    architectures = "clip|clip_vision_model"
    prefix = r"vision_model\."
    unused = r"text_|logit_|classifier\.|visual_projection\.|embeddings\.position_ids"
    usual_format = ImageFormat(
        224, 224, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    )

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ViTShape:
        vision = _BASE | {"patch_size": 32, "hidden_act": "quick_gelu"} | _tower(config)
        saved = (config.get("architectures") or ["CLIPModel"])[0]
        is_projected = saved in ("CLIPModel", "CLIPVisionModelWithProjection")
        projection = config.get("projection_dim", 512) if is_projected else 0
        return read_sizes(vision, 1e-5, input_norm=True, projection=projection)

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        shape, width = self.shape, self.shape.width
        params = _trunk(weights, shape, has_class_token=True)
        params["embedding"]["class_token"] = weights.take("embeddings.class_embedding", width)[None]
        params["embedding"]["norm"] = weights.norm("pre_layrnorm", width)  # sic
        if shape.projection:
            params["projection"] = weights.dense("visual_projection", width, self.width, False)
        return params


class SigLIPEncoder(ViTEncoder):
    """SigLIP's image tower. It has no class token: a learned query pools the patches."""

    family = "siglip"
    title = "SigLIP in transformers' format"
    architectures = "siglip|siglip_vision_model"
    prefix = r"vision_model\."
    unused = r"text_|logit_|classifier\."
    usual_format = ImageFormat(224, 224, (0.5,) * 3, (0.5,) * 3, stretch=True)

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ViTShape:
        vision = _BASE | {"patch_size": 16, "hidden_act": "gelu_pytorch_tanh"} | _tower(config)
        return read_sizes(vision, 1e-6, attention_pool=True)

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        width = self.shape.width
        packed = {
            "kernel": weights.take("head.attention.in_proj_weight", 3 * width, width).T,
            "bias": weights.take("head.attention.in_proj_bias", 3 * width),
        }
        pool = {
            "probe": weights.take("head.probe", 1, 1, width)[0],
            **unpack(packed, "query", "key", "value"),
            "out": weights.dense("head.attention.out_proj", width, width),
            "mlp_norm": weights.norm("head.layernorm", width),
            **_mlp(weights, "head.", self.shape),
        }
        return _trunk(weights, self.shape, has_class_token=False) | {"pool": pool}


def _tower(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config.get("vision_config", config), **(config.get("vision_config_dict") or {})}


def _trunk(weights: Weights, shape: ViTShape, has_class_token: bool) -> dict[str, Any]:
    width, positions = shape.width, has_class_token + shape.position_grid**2
    embedding = {
        "positions": weights.take("embeddings.position_embedding.weight", positions, width),
        "patches": weights.patches(
            "embeddings.patch_embedding", shape.patch_size, width, bias=not has_class_token
        ),
    }
    params: dict[str, Any] = {"embedding": embedding, "norm": weights.norm("post_layernorm", width)}
    for index in range(shape.depth):
        at = f"encoder.layers.{index}."
        params[f"block_{index}"] = {
            "attention_norm": weights.norm(f"{at}layer_norm1", width),
            **{
                ours: weights.dense(f"{at}self_attn.{theirs}_proj", width, width)
                for ours, theirs in {"query": "q", "key": "k", "value": "v", "out": "out"}.items()
            },
            "mlp_norm": weights.norm(f"{at}layer_norm2", width),
            **_mlp(weights, at, shape),
        }
    return params


def _mlp(weights: Weights, at: str, shape: ViTShape) -> dict[str, Any]:
    return {
        "mlp_in": weights.dense(f"{at}mlp.fc1", shape.width, shape.mlp_width),
        "mlp_out": weights.dense(f"{at}mlp.fc2", shape.mlp_width, shape.width),
    }
