"""ViT, DINO and DINOv2 in transformers' layout. Other vision transformers subclass this one."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike

from promptcal_jax.encoders.family import Family, require
from promptcal_jax.encoders.image_formats import IMAGENET
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.weights import Weights, unpack
from promptcal_jax.models.vit import PromptedViT, ViTShape

# transformers' names, and ours.
_ACTIVATIONS = {"gelu_pytorch_tanh": "tanh_gelu", "gelu_new": "tanh_gelu", "swish": "silu"}
_VIT_PROCESSOR = ImageFormat(224, 224, (0.5,) * 3, (0.5,) * 3, "bilinear", stretch=True)

_SIZES = {"small": (384, 12, 6, 1536), "base": (768, 12, 12, 3072)}
_DINOV2 = {size: ViTShape(*sizes, 14, 37, layer_scale=True) for size, sizes in _SIZES.items()}
# These shapes are known without a network, for `plan`, and get their authors' preprocessing.
WELL_KNOWN = {
    # DINO was trained with an epsilon of 1e-6, but its conversion kept transformers' default.
    **{
        f"facebook/dino-vit{size[0]}{patch}": ViTShape(
            *sizes, patch, 224 // patch, norm_epsilon=1e-12
        )
        for size, sizes in _SIZES.items()
        for patch in (8, 16)
    },
    **{f"facebook/dinov2-{size}": shape for size, shape in _DINOV2.items()},
    **{
        f"facebook/dinov2-with-registers-{size}": dataclasses.replace(
            shape, registers=4, antialias_positions=True
        )
        for size, shape in _DINOV2.items()
    },
}


class ViTEncoder(Family):
    """The `Encoder` of a vision transformer, whose module can take prompts.

    `ViTEncoder(shape)` starts from scratch, with the architecture of a `ViTShape`. For pretrained
    weights, use `load_encoder`.
    """

    shape: ViTShape

    family = "vit"
    title = "a ViT, DINO or DINOv2 in transformers' format"
    shape_type = ViTShape
    architectures = "vit|dinov2|dinov2_with_registers"
    prefix = rf"({architectures})\."  # a model that was saved with a classifier
    unused = r"embeddings\.mask_token|pooler\.|classifier\."

    @property
    def width(self) -> int:
        return self.shape.projection or self.shape.width

    @property
    def smallest_image(self) -> int:
        return self.shape.patch_size

    @functools.cached_property
    def image_format(self) -> ImageFormat | None:
        return self.usual_format if self.source in WELL_KNOWN else super().image_format

    def module(
        self,
        *,
        dtype: DTypeLike = jnp.float32,
        remat: bool = False,
        prompts: int = 0,
        supervised_prompts: int = 2,
    ) -> PromptedViT:
        """Returns a `PromptedViT` with this many `prompts` in each block.

        The first `supervised_prompts` of them are averaged into the prompt embedding. `variables()`
        does not include the "prompts" parameter, so take it from `init`.
        """
        return PromptedViT(self.shape, prompts, supervised_prompts, dtype, remat)

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ViTShape:
        kind = config["model_type"]
        if kind == "vit":
            return read_sizes(config, norm_epsilon=1e-12)
        mlp_width = int(config["hidden_size"] * config["mlp_ratio"])
        options: dict[str, Any] = {}
        if config.get("use_swiglu_ffn"):
            mlp_width = (int(mlp_width * 2 / 3) + 7) // 8 * 8
            options = {"gated_mlp": True, "activation": "silu"}
        has_registers = kind == "dinov2_with_registers"
        return dataclasses.replace(
            read_sizes({**config, "intermediate_size": mlp_width}, norm_epsilon=1e-6),
            registers=config["num_register_tokens"] if has_registers else 0,
            layer_scale=True,
            antialias_positions=has_registers,
            **options,
        )

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        shape, width = self.shape, self.shape.width
        positions = 1 + shape.position_grid**2
        embedding = {
            "class_token": weights.take("embeddings.cls_token", 1, 1, width)[0],
            "positions": weights.take("embeddings.position_embeddings", 1, positions, width)[0],
            "patches": weights.patches(
                "embeddings.patch_embeddings.projection", shape.patch_size, width
            ),
        }
        if count := shape.registers:
            embedding["registers"] = weights.take("embeddings.register_tokens", 1, count, width)[0]
        blocks = {
            name: self._block(weights, f"encoder.layer.{index}.", config.get("qkv_bias", True))
            for index, name in enumerate(self.taps)
        }
        return {"embedding": embedding, **blocks, "norm": weights.norm("layernorm", width)}

    def _block(self, weights: Weights, at: str, qkv_bias: bool) -> dict[str, Any]:
        width, hidden, is_v2 = self.shape.width, self.shape.mlp_width, self.shape.layer_scale
        block: dict[str, Any] = {
            name: weights.dense(f"{at}attention.attention.{name}", width, width, qkv_bias)
            for name in ("query", "key", "value")
        }
        block["out"] = weights.dense(f"{at}attention.output.dense", width, width)
        norms = ("norm1", "norm2") if is_v2 else ("layernorm_before", "layernorm_after")
        for place, part in enumerate(("attention", "mlp")):
            block[f"{part}_norm"] = weights.norm(at + norms[place], width)
            if is_v2:
                block[f"{part}_scale"] = weights.take(f"{at}layer_scale{place + 1}.lambda1", width)
        if self.shape.gated_mlp:
            both = weights.dense(f"{at}mlp.weights_in", width, 2 * hidden)
            block["mlp_out"] = weights.dense(f"{at}mlp.weights_out", hidden, width)
            return block | unpack(both, "mlp_gate", "mlp_in")
        first, second = ("mlp.fc1", "mlp.fc2") if is_v2 else ("intermediate.dense", "output.dense")
        block["mlp_in"] = weights.dense(at + first, width, hidden)
        block["mlp_out"] = weights.dense(at + second, hidden, width)
        return block

    def _processor_defaults(self) -> ImageFormat:
        is_first_vit = self._files.config["model_type"] == "vit"
        return _VIT_PROCESSOR if is_first_vit else self.usual_format

    def _assumed_format(self) -> ImageFormat:
        kind = self._files.config["model_type"]
        if kind == "vit" and not self.pinned:  # a stored result keeps the input that it had
            dino = {"size": {"shortest_edge": 256}, "crop_size": 224, "resample": 3}
            dino_statistics = {"image_mean": IMAGENET.mean, "image_std": IMAGENET.std}
            raise ValueError(
                f"{self.source} has no preprocessor_config.json, and ViTs differ in the pixels "
                "that they expect. Save its image processor in a folder with it, or write that "
                "file yourself.\n  For Google's ViT: {}\n"
                f"  For DINO or MAE: {json.dumps(dino | dino_statistics)}"
            )
        is_certain = kind.startswith("dinov2")  # all DINOv2 models expect the same input
        return self.usual_format if is_certain else super()._assumed_format()


def read_sizes(config: Mapping[str, Any], norm_epsilon: float, **options: Any) -> ViTShape:
    """Reads a shape from the config keys that all of transformers' ViTs share, plus `options`."""
    require(config, num_channels=3)
    activation = config.get("hidden_act", "gelu")
    return ViTShape(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_width=config["intermediate_size"],
        patch_size=config["patch_size"],
        position_grid=config["image_size"] // config["patch_size"],
        norm_epsilon=config.get("layer_norm_eps", norm_epsilon),
        activation=_ACTIVATIONS.get(activation, activation),
        **options,
    )
