"""DINOv3's vision transformers (Siméoni et al., 2025), in transformers' layout."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from promptcal_jax.encoders.image_formats import IMAGENET
from promptcal_jax.encoders.vit import ViTEncoder, read_sizes
from promptcal_jax.encoders.weights import Weights
from promptcal_jax.models.vit import ViTShape


class DINOv3Encoder(ViTEncoder):
    """DINOv3's ViT. It has rotary positions instead of a position table."""

    family = "dinov3"
    title = "a DINOv3 ViT in transformers' format"
    architectures = "dinov3_vit"
    prefix = r"(dinov3_vit\.)?(model\.)?"
    unused = r"embeddings\.mask_token|classifier\."
    usual_format = dataclasses.replace(IMAGENET, resize=224, interpolation="bilinear", stretch=True)

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ViTShape:
        return read_sizes(
            config,
            1e-5,
            registers=config.get("num_register_tokens", 0),
            layer_scale=True,
            gated_mlp=config.get("use_gated_mlp", False),
            rotary_base=config.get("rope_theta", 100.0),
        )

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        shape, width = self.shape, self.shape.width
        embedding = {
            "class_token": weights.take("embeddings.cls_token", 1, 1, width)[0],
            "patches": weights.patches("embeddings.patch_embeddings", shape.patch_size, width),
        }
        registers = weights.take("embeddings.register_tokens", 1, shape.registers, width)[0]
        if shape.registers:
            embedding["registers"] = registers
        params: dict[str, Any] = {"embedding": embedding, "norm": weights.norm("norm", width)}
        for index, name in enumerate(self.taps):
            at = f"layer.{index}."
            params[name] = {
                ours: weights.dense(at + theirs, *sizes, config.get(bias, bias != "key_bias"))
                for ours, (theirs, sizes, bias) in self._dense_layers().items()
            }
            for place, part in enumerate(("attention", "mlp"), 1):
                params[name][f"{part}_norm"] = weights.norm(f"{at}norm{place}", width)
                scale = weights.take(f"{at}layer_scale{place}.lambda1", width)
                params[name][f"{part}_scale"] = scale
        return params

    def _dense_layers(self) -> dict[str, tuple[str, tuple[int, int], str]]:
        """Maps each of our layers to its stored name, its sizes, and its bias's config key."""
        width, hidden = self.shape.width, self.shape.mlp_width
        gate = {"mlp_gate": ("mlp.gate_proj", (width, hidden), "mlp_bias")}
        return {
            "query": ("attention.q_proj", (width, width), "query_bias"),
            "key": ("attention.k_proj", (width, width), "key_bias"),
            "value": ("attention.v_proj", (width, width), "value_bias"),
            "out": ("attention.o_proj", (width, width), "proj_bias"),
            "mlp_in": ("mlp.up_proj", (width, hidden), "mlp_bias"),
            "mlp_out": ("mlp.down_proj", (hidden, width), "mlp_bias"),
        } | (gate if self.shape.gated_mlp else {})
