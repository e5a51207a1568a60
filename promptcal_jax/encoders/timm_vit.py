"""ViT, DeiT, DINO, DINOv2 and CLIP's image tower in timm's layout."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from promptcal_jax.encoders.family import require, timm_arguments
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.vit import ViTEncoder
from promptcal_jax.encoders.weights import Weights, unpack
from promptcal_jax.models.vit import ViTShape

# timm's config gives only a name. These are its embed_dim, depth, num_heads and mlp_ratio.
_SIZES = {
    "tiny": (192, 12, 3, 4),
    "small": (384, 12, 6, 4),
    "base": (768, 12, 12, 4),
    "large": (1024, 24, 16, 4),
    "huge": (1280, 32, 16, 4),
    "giant": (1408, 40, 16, 48 / 11),
}
_GIANT_DINOV2 = (1536, 40, 24, 2.66667 * 2)
# These CLIP towers were trained with QuickGELU, which their names on the Hub do not say.
_QUICK_GELU = (
    r".*_clip_\d+\.(openai|dfn5b|metaclip_(400m|2pt5b))|vit_large_patch14_clip_224\.dfn2b"
    r"|vit_base_patch32_clip_224\.laion400m_e32|vit_huge_patch14_clip_224\.metaclip2_worldwide"
)
# A tower whose head has another width has been fine-tuned, with the activation in its name.
_PROJECTIONS = (0, 512, 768, 1024)
# DINOv2 was trained and evaluated at 224 px. timm's config has the size of its last training steps
# instead, which needs 28 times as many attention scores.
_DINOV2_SIDE, _DINOV2_LAST_SIDE = 224, 518


class TimmViTEncoder(ViTEncoder):
    family = "timm_vit"
    title = "a plain ViT, DeiT, DINO, DINOv2 or CLIP tower in timm's format"
    architectures = (
        rf"(?P<kind>vit|deit3?)_(?P<size>{'|'.join(_SIZES)})_patch(?P<patch>\d+)"
        r"(?P<registers>_reg4(?=_dinov2))?(?P<recipe>_dinov2|_clip|_clip_quickgelu)?(_\d{3})?"
    )
    prefix = ""
    unused = r"head\."

    @functools.cached_property
    def image_format(self) -> ImageFormat | None:
        own = super().image_format
        if own and own.size == _DINOV2_LAST_SIDE and "dinov2" in self._files.config["architecture"]:
            resize = own.resize * _DINOV2_SIDE // own.size
            return dataclasses.replace(own, size=_DINOV2_SIDE, resize=resize)
        return own

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ViTShape:
        require(config, global_pool="token")
        name = re.fullmatch(cls.architectures, config["architecture"])
        assert name
        recipe = name["recipe"] or ""
        is_gated = (name["size"], recipe) == ("giant", "_dinov2")
        settings = config.get("pretrained_cfg", config)
        is_quick = "quick" in recipe or (
            re.fullmatch(_QUICK_GELU, f"{name[0]}.{settings.get('tag')}")
            and config.get("num_classes", 0) in _PROJECTIONS
        )
        keys = ("embed_dim", "depth", "num_heads", "mlp_ratio")
        sizes: dict[str, Any] = dict(
            zip(keys, _GIANT_DINOV2 if is_gated else _SIZES[name["size"]], strict=True),
            patch_size=int(name["patch"]),
            img_size=settings.get("input_size", [224])[-1],
        )
        sizes = timm_arguments(config, sizes)
        return ViTShape(
            width=sizes["embed_dim"],
            depth=sizes["depth"],
            heads=sizes["num_heads"],
            mlp_width=int(sizes["embed_dim"] * sizes["mlp_ratio"]) // (2 if is_gated else 1),
            patch_size=sizes["patch_size"],
            position_grid=int(np.max(sizes["img_size"])) // sizes["patch_size"],
            registers=4 if name["registers"] else 0,
            layer_scale=recipe == "_dinov2" or name["kind"] == "deit3",
            norm_epsilon=1e-5 if "clip" in recipe else 1e-6,
            antialias_positions=True,
            activation="silu" if is_gated else "quick_gelu" if is_quick else "gelu",
            gated_mlp=is_gated,
            input_norm="clip" in recipe,
        )

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        shape, width = self.shape, self.shape.width
        # If the checkpoint has no position for the class token, ours gets a row of zeros.
        absent = int(bool(shape.registers) or config["architecture"].startswith("deit3"))
        positions = weights.take("pos_embed", 1, 1 - absent + shape.position_grid**2, width)[0]
        embedding = {
            "class_token": weights.take("cls_token", 1, 1, width)[0],
            "positions": np.pad(positions, ((absent, 0), (0, 0))),
            "patches": weights.patches(
                "patch_embed.proj", shape.patch_size, width, bias=not shape.input_norm
            ),
        }
        if shape.registers:
            embedding["registers"] = weights.take("reg_token", 1, shape.registers, width)[0]
        if shape.input_norm:
            embedding["norm"] = weights.norm("norm_pre", width)
        params: dict[str, Any] = {"embedding": embedding, "norm": weights.norm("norm", width)}
        first = ("mlp_gate", "mlp_in") if shape.gated_mlp else ("mlp_in",)
        for index, name in enumerate(self.taps):
            at, hidden = f"blocks.{index}.", shape.mlp_width
            params[name] = {
                **unpack(weights.dense(f"{at}attn.qkv", width, 3 * width), "query", "key", "value"),
                "out": weights.dense(f"{at}attn.proj", width, width),
                **unpack(weights.dense(f"{at}mlp.fc1", width, len(first) * hidden), *first),
                "mlp_out": weights.dense(f"{at}mlp.fc2", hidden, width),
            }
            for place, part in enumerate(("attention", "mlp"), 1):
                params[name][f"{part}_norm"] = weights.norm(f"{at}norm{place}", width)
                if shape.layer_scale:
                    params[name][f"{part}_scale"] = weights.take(f"{at}ls{place}.gamma", width)
        return params
