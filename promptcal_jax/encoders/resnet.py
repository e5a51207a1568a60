"""Pretrained ResNets (He et al., 2016), in timm's and in transformers' layout.

Batch norm keeps its pretrained statistics, which are folded into the convolutions. So the module
has only parameters, behaves the same in training and evaluation, and suits batches of any size.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from gcr_jax.backbones.base import Images, check_images, check_positive, rematerialised
from gcr_jax.backbones.convolution import Conv
from gcr_jax.backbones.layers import max_pool_3x3
from gcr_jax.capture.linen import sow_as
from promptcal_jax.encoders.family import Family, require, timm_arguments
from promptcal_jax.encoders.weights import Weights
from promptcal_jax.models.vit import Embeddings

EPSILON = 1e-5
_TIMM_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet26": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


class _Layer(NamedTuple):
    inputs: int
    outputs: int
    size: int
    stride: int = 1


@dataclasses.dataclass(frozen=True)
class ResNetShape:
    """A ResNet's architecture. Stage i has `depths[i]` blocks and `widths[i]` output channels."""

    stem_width: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    bottleneck: bool

    def __post_init__(self) -> None:
        check_positive(stem_width=self.stem_width, stages=len(self.widths))
        for width, depth in zip(self.widths, self.depths, strict=True):
            check_positive(width=width, depth=depth)

    @property
    def stem(self) -> _Layer:
        return _Layer(3, self.stem_width, 7, 2)

    def blocks(self, stage: int) -> Iterator[tuple[list[_Layer], _Layer | None]]:
        """Yields each block's layers, and its shortcut layer, or None for an identity."""
        inputs, width = (self.stem_width, *self.widths)[stage : stage + 2]
        stride, inner = 2 if stage else 1, width // 4
        for _ in range(self.depths[stage]):
            branch = [_Layer(inputs, width, 3, stride), _Layer(width, width, 3)]
            if self.bottleneck:
                middle = _Layer(inner, inner, 3, stride)
                branch = [_Layer(inputs, inner, 1), middle, _Layer(inner, width, 1)]
            is_identity = (inputs, stride) == (width, 1)
            yield branch, None if is_identity else _Layer(inputs, width, 1, stride)
            inputs, stride = width, 1


class PretrainedResNet(nn.Module):
    """A ResNet whose embedding is the spatial mean of its last stage. Taps are feature maps."""

    shape: ResNetShape
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    @property
    def all_taps(self) -> tuple[str, ...]:
        return ("stem", *(f"stage{place + 1}" for place in range(len(self.shape.widths))))

    @nn.compact
    def __call__(self, images: Images) -> Embeddings:
        check_images(images, "ResNet")
        x = _ScaledConv(self.shape.stem, name="stem")(jnp.asarray(images, self.dtype))
        x = max_pool_3x3(nn.relu(x), 2)
        sow_as(self, "taps", "stem", x)
        for stage, name in enumerate(self.all_taps[1:]):
            x = rematerialised(_Stage, self.remat)(self.shape, stage, name=name)(x)
            sow_as(self, "taps", name, x)
        pooled = x.mean((1, 2), jnp.float32)
        return Embeddings(pooled, None, jnp.zeros((x.shape[0], 0, x.shape[-1])))


class _Stage(nn.Module):
    shape: ResNetShape
    stage: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        for block, (branch, shortcut) in enumerate(self.shape.blocks(self.stage)):
            y = x
            for place, layer in enumerate(branch):
                y = _ScaledConv(layer, name=f"block{block}_{place}")(nn.relu(y) if place else y)
            if shortcut:
                x = _ScaledConv(shortcut, name=f"block{block}_shortcut")(x)
            x = nn.relu(x + y)
        return x


class _ScaledConv(nn.Module):
    layer: _Layer

    @nn.compact
    def __call__(self, x: Images) -> Images:
        _, outputs, size, stride = self.layer
        y = Conv(outputs, size, stride, name="conv")(x)
        y *= self.param("scale", nn.initializers.ones, (outputs,))
        return (y + self.param("bias", nn.initializers.zeros, (outputs,))).astype(x.dtype)


class ResNetEncoder(Family):
    shape: ResNetShape

    family = "resnet"
    title = "a plain ResNet in timm's or transformers' format"
    shape_type = ResNetShape
    architectures = "|".join(["resnet", *_TIMM_DEPTHS])
    prefix = r"resnet\."
    unused = r"fc\.|classifier\.|.*\.num_batches_tracked"

    @property
    def width(self) -> int:
        return self.shape.widths[-1]

    @property
    def smallest_image(self) -> int:
        return 1

    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> PretrainedResNet:
        return PretrainedResNet(self.shape, dtype, remat)

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> ResNetShape:
        if name := config.get("architecture"):
            require(config, global_pool="avg")
            usual = {"channels": (64, 128, 256, 512), "layers": _TIMM_DEPTHS[name]}
            given, bottleneck = timm_arguments(config, usual), name not in ("resnet18", "resnet34")
            widths = tuple(width * (4 if bottleneck else 1) for width in given["channels"])
            return ResNetShape(64, widths, tuple(given["layers"]), bottleneck)
        require(config, num_channels=3, hidden_act="relu")
        require(config, downsample_in_first_stage=False, downsample_in_bottleneck=False)
        sizes = tuple(config["hidden_sizes"]), tuple(config["depths"])
        return ResNetShape(config["embedding_size"], *sizes, config["layer_type"] == "bottleneck")

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        def fold(layer: _Layer, timm: tuple[str, str], transformers: str) -> dict[str, Any]:
            names = f"{transformers}.convolution", f"{transformers}.normalization"
            return _fold(weights, layer, *(timm if "architecture" in config else names))

        params = {"stem": fold(self.shape.stem, ("conv1", "bn1"), "embedder.embedder")}
        for stage, name in enumerate(self.taps[1:]):
            layers = params[name] = {}
            for block, (branch, shortcut) in enumerate(self.shape.blocks(stage)):
                at, other = f"layer{stage + 1}.{block}", f"encoder.stages.{stage}.layers.{block}"
                for place, layer in enumerate(branch):
                    timm = f"{at}.conv{place + 1}", f"{at}.bn{place + 1}"
                    layers[f"block{block}_{place}"] = fold(layer, timm, f"{other}.layer.{place}")
                if shortcut:
                    timm = f"{at}.downsample.0", f"{at}.downsample.1"
                    layers[f"block{block}_shortcut"] = fold(shortcut, timm, f"{other}.shortcut")
        return params


def _fold(weights: Weights, layer: _Layer, conv: str, norm: str) -> dict[str, Any]:
    """Folds a batch norm's statistics into its convolution.

    The kernel is divided by the standard deviation, so that one learning rate suits checkpoints of
    any scale.
    """
    kernel = weights.kernel(conv, layer.size, layer.inputs, layer.outputs)
    affine = weights.norm(norm, layer.outputs)
    mean, variance = (weights.take(f"{norm}.running_{x}", layer.outputs) for x in ("mean", "var"))
    deviation = np.sqrt(variance + EPSILON)
    bias = affine["bias"] - affine["scale"] * mean / deviation
    return {"conv": {"kernel": kernel / deviation}, "scale": affine["scale"], "bias": bias}
