"""Backbones by name."""

import difflib
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike

from gcr_jax.backbones.base import Backbone, check_positive
from gcr_jax.backbones.ceit import CeiT
from gcr_jax.backbones.densenet import DenseNet
from gcr_jax.backbones.googlenet import GoogLeNet
from gcr_jax.backbones.iformer import IFormer
from gcr_jax.backbones.mae import MAEClassifier
from gcr_jax.backbones.mobilenet import MobileNet
from gcr_jax.backbones.mobilevit import MobileViT
from gcr_jax.backbones.resnet import Bottleneck, ResNet, ResNeXtBlock, SEBlock, StochasticResNet
from gcr_jax.backbones.shufflenet import ShuffleNet
from gcr_jax.backbones.small_cnn import SmallCNN
from gcr_jax.backbones.squeezenet import SqueezeNet
from gcr_jax.backbones.stems import LARGE_SIDE, StemmedBackbone
from gcr_jax.backbones.swin import Swin
from gcr_jax.backbones.vig import ViG
from gcr_jax.backbones.vit import ViT

_MODELS: dict[str, tuple[type[Backbone], dict[str, Any]]] = {
    "small_cnn": (SmallCNN, {}),
    "mobilenet": (MobileNet, {}),
    "shufflenet": (ShuffleNet, {}),
    "squeezenet": (SqueezeNet, {}),
    "googlenet": (GoogLeNet, {}),
    "resnet18": (ResNet, {}),
    "resnet34": (ResNet, {"depths": (3, 4, 6, 3)}),
    "resnet50": (ResNet, {"block": Bottleneck, "depths": (3, 4, 6, 3)}),
    "resnet101": (ResNet, {"block": Bottleneck, "depths": (3, 4, 23, 3)}),
    "resnext50": (ResNet, {"block": ResNeXtBlock, "depths": (3, 4, 6, 3)}),
    "resnext101": (ResNet, {"block": ResNeXtBlock, "depths": (3, 4, 23, 3)}),
    "se_resnet18": (ResNet, {"block": SEBlock, "bias": True}),
    "stochastic_resnet18": (StochasticResNet, {}),
    "densenet121": (DenseNet, {}),
    "vit_b16": (ViT, {}),
    "vit_b32": (ViT, {"patch_size": 32}),
    "ceit": (CeiT, {}),
    "mobilevit_xxs": (MobileViT, {}),
    "mobilevit_xs": (
        MobileViT,
        {"expansion": 4, "channels": (32, 48, 64, 80, 96, 384), "widths": (96, 120, 144)},
    ),
    "mobilevit_s": (
        MobileViT,
        {"expansion": 4, "channels": (32, 64, 96, 128, 160, 640), "widths": (144, 192, 240)},
    ),
    "swin_t": (Swin, {"depths": (2, 2, 6, 2), "drop_path": 0.2}),
    "swin_s": (Swin, {"drop_path": 0.3}),
    "swin_b": (Swin, {"width": 128, "drop_path": 0.1}),
    "mae_tiny": (MAEClassifier, {}),
    "iformer_s": (IFormer, {"drop_path": 0.2}),
    "iformer_b": (
        IFormer,
        {
            "widths": (96, 192, 384, 512),
            "heads": ((1,) * 4, (3,) * 6, (8,) * 7 + (10,) * 7, (15,) * 6),
            "drop_path": 0.4,
        },
    ),
    "vig_b": (ViG, {"drop_path": 0.1}),
}


def list_models() -> list[str]:
    """Returns the sorted names that `create_model` accepts.

    They are the 26 classifiers of the GCR paper, and `small_cnn` for first runs on a CPU.
    """
    return sorted(_MODELS)


def options_for(name: str, side: int) -> dict[str, Any]:
    """Returns the options that adapt a backbone to images of `side` px, if it needs any.

    >>> options_for("resnet18", 224), options_for("mae_tiny", 224), options_for("resnet18", 64)
    ({'stem': 'imagenet'}, {'patch_size': 16}, {})
    """
    if name not in _MODELS or side < LARGE_SIDE:
        return {}
    if issubclass(model := _MODELS[name][0], StemmedBackbone):
        return {"stem": "imagenet"}
    if model is MAEClassifier:  # the largest patches that tile the image at least 14 to a side
        return {"patch_size": max(x for x in range(1, side // 14 + 1) if not side % x)}
    return {}


def create_model(
    name: str,
    num_classes: int,
    *,
    dtype: DTypeLike = jnp.float32,
    remat: bool = False,
    **options: Any,
) -> Backbone:
    """Builds an untrained classifier by name. It takes the image size from its input at `init`.

    The result is a Linen module. `model.apply(variables, images, train=False)` maps floating-point
    NHWC images to logits, and sows the activations named in `model.all_taps` into the collection
    "taps". `model.default_taps` lists the taps that GCR's placements choose from. To train, pass
    `train=True, mutable=["batch_stats"], rngs={"dropout": key}`. The model has custom gradients, so
    it does not support `jax.jvp` or `jax.jacfwd`.

    Args:
        name: One of `list_models()`.
        num_classes: The number of logits.
        dtype: The floating-point type to compute in. Parameters, batch statistics and logits stay
            float32.
        remat: Whether to recompute each block in the backward pass, to save memory. The parameters
            are the same either way.
        **options: The model's own options. Every CNN but `small_cnn` takes `stem`: "cifar" (the
            default) for images of up to 64 px, or "imagenet", which downsamples, for 128 px and
            more. Swin, iFormer and ViG take `drop_path`, the last block's rate, in [0, 1).
            `small_cnn` takes `width` (32). `mae_tiny` takes `width` (192), `depth` (12), `heads`
            (3) and `patch_size` (2).

    Raises:
        ValueError: The name, an option or a value is not valid.

    Example:
        >>> import jax
        >>> model = create_model("small_cnn", 10, width=4)
        >>> images = jnp.zeros((2, 8, 8, 3))
        >>> variables = jax.jit(model.init)(jax.random.key(0), images)
        >>> logits, sown = model.apply(variables, images, mutable=["taps"])
        >>> logits.shape, sown["taps"]["stem"][0].shape
        ((2, 10), (2, 4, 4, 4))
    """
    if name not in _MODELS:
        raise ValueError(f"Unknown model {name!r}. {_suggest(name, list_models(), 'models')}")
    model, architecture = _MODELS[name]
    for option in options:
        if option not in model._options:
            valid = ["dtype", "remat", *model._options]
            raise ValueError(
                f"{name} has no option {option!r}. {_suggest(option, valid, 'options')}"
            )
    check_positive(num_classes=num_classes)
    if not isinstance(remat, bool):
        raise ValueError(f"remat must be True or False, but got {remat!r}.")
    return model(num_classes, _compute_type(dtype), remat, **architecture | options)


def _suggest(given: str, valid: list[str], kind: str) -> str:
    closest = difflib.get_close_matches(str(given).lower(), valid)
    guess = f"Did you mean {' or '.join(closest)}? " if closest else ""
    return f"{guess}The {kind} are: {', '.join(valid)}."


def _compute_type(dtype: DTypeLike) -> DTypeLike:
    try:
        if jnp.issubdtype(jnp.dtype(dtype), jnp.floating):
            return jnp.dtype(dtype)
    except TypeError:
        pass
    raise ValueError(f"dtype must be a floating-point type such as 'bfloat16', but got {dtype!r}.")
