"""Load DINO and DINOv2 weights in Hugging Face's format, by name or from a folder."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from promptcal_jax.encoders.torch_archive import read_state_dict
from promptcal_jax.vit import PromptedViT, ViTShape

_SIZES = {"small": (384, 12, 6, 1536), "base": (768, 12, 12, 3072)}
_DINOV2 = {size: ViTShape(*sizes, 14, 37, layer_scale=True) for size, sizes in _SIZES.items()}
# DINO was trained with an epsilon of 1e-6, but its conversion kept transformers' default.
_WELL_KNOWN = {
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

# Ours to theirs, for a parameter or a whole layer. A pair is (DINO v1, DINOv2).
_NAMES: dict[str, str | tuple[str, str]] = {
    "embedding/class_token": "embeddings.cls_token",
    "embedding/registers": "embeddings.register_tokens",
    "embedding/positions": "embeddings.position_embeddings",
    "embedding/patches": "embeddings.patch_embeddings.projection",
    "block/attention_norm": ("layernorm_before", "norm1"),
    "block/query": "attention.attention.query",
    "block/key": "attention.attention.key",
    "block/value": "attention.attention.value",
    "block/out": "attention.output.dense",
    "block/attention_scale": "layer_scale1.lambda1",
    "block/mlp_norm": ("layernorm_after", "norm2"),
    "block/mlp_in": ("intermediate.dense", "mlp.fc1"),
    "block/mlp_out": ("output.dense", "mlp.fc2"),
    "block/mlp_scale": "layer_scale2.lambda1",
    "norm": "layernorm",
}
_SUFFIXES = {"kernel": ".weight", "scale": ".weight", "bias": ".bias"}
_UNUSED = {
    "embeddings.mask_token",
    "pooler.dense.weight",
    "pooler.dense.bias",
    "classifier.weight",
    "classifier.bias",
}
_MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def pretrained_shape(name_or_folder: str | os.PathLike[str]) -> ViTShape:
    """The architecture of a pretrained ViT, without its weights.

    Facebook's small and base DINO and DINOv2 models need no network.

    >>> pretrained_shape("facebook/dino-vitb16").width
    768
    """
    source = os.fspath(name_or_folder)
    if source in _WELL_KNOWN and not Path(source).is_dir():
        return _WELL_KNOWN[source]
    return _read_config(_find(source, ["config.json"]))


def load_pretrained(name_or_folder: str | os.PathLike[str]) -> tuple[ViTShape, dict[str, Any]]:
    """Return a ViT's architecture and its float32 parameters for `PromptedViT`, less "prompts".

    `name_or_folder` is a Hugging Face name such as "facebook/dinov2-small", or a folder with
    config.json and model.safetensors or pytorch_model.bin. A cached model needs no network.
    """
    source = os.fspath(name_or_folder)
    shape = _read_config(_find(source, ["config.json"]))
    path = _find(source, _WEIGHT_FILES)
    # A model saved with a classifier keeps its backbone under the name of its type.
    prefix = re.compile(rf"^({'|'.join(_MODEL_TYPES)})\.")
    weights = {prefix.sub("", name): x for name, x in _read_weights(path).items()}

    params, problems = {}, []
    for ours, theirs, size, stored_size in _layout(shape):
        x = weights.pop(theirs, None)
        if x is None:
            problems.append(f"missing: {theirs}")
        elif x.shape != stored_size:
            problems.append(f"misshapen: {theirs} is {x.shape}, not {stored_size}")
        else:
            x = x.transpose(*range(2, x.ndim), 1, 0) if ours[-1] == "kernel" else x
            params[ours] = np.ascontiguousarray(x, np.float32).reshape(size)
    problems += [f"unmapped: {name}" for name in sorted(weights.keys() - _UNUSED)]
    if problems:
        raise ValueError(
            f"The weights in {path} do not fit its config.json. Use both files of one DINO or "
            "DINOv2 model in transformers' format.\n  " + "\n  ".join(problems)
        )
    return shape, traverse_util.unflatten_dict(params)


def _layout(
    shape: ViTShape,
) -> Iterator[tuple[tuple[str, ...], str, tuple[int, ...], tuple[int, ...]]]:
    """Yield every parameter's path here, its name in the file, and its size in each."""
    side = shape.patch_size
    image = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    model = PromptedViT(shape, num_prompts=0)
    params = jax.eval_shape(lambda x: model.init(jax.random.key(0), x), image)["params"]
    for path, leaf in traverse_util.flatten_dict(params).items():
        suffix = _SUFFIXES.get(path[-1], "")
        top, _, index = path[0].partition("_")
        names = _NAMES["/".join((top, *path[1 : -1 if suffix else None]))]
        name = names if isinstance(names, str) else names[shape.layer_scale]
        stored = leaf.shape
        if path[-1] == "kernel":
            stored = (shape.width, 3, side, side) if top == "embedding" else leaf.shape[::-1]
        elif top == "embedding" and not suffix:
            stored = (1, *leaf.shape)
        yield path, (f"encoder.layer.{index}." if index else "") + name + suffix, leaf.shape, stored


def _read_config(path: Path) -> ViTShape:
    try:
        config = json.loads(path.read_bytes())
        kind = config.get("model_type")
        if kind not in _MODEL_TYPES:
            raise ValueError(f"model_type is {kind!r}, not one of {', '.join(_MODEL_TYPES)}")
        needs = {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "num_channels": 3}
        for key, value in needs.items():
            if config.get(key, value) != value:
                raise ValueError(f"{key} is {config[key]!r}, and only {value!r} is supported")
        v2, registers = kind != "vit", kind == "dinov2_with_registers"
        width, patch = config["hidden_size"], config["patch_size"]
        return ViTShape(
            width=width,
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            mlp_width=int(width * config["mlp_ratio"]) if v2 else config["intermediate_size"],
            patch_size=patch,
            position_grid=config["image_size"] // patch,
            registers=config["num_register_tokens"] if registers else 0,
            layer_scale=v2,
            norm_epsilon=config.get("layer_norm_eps", 1e-6 if v2 else 1e-12),
            antialias_positions=registers,
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(
            f"Cannot use {path}: {cause}. Choose a DINO or DINOv2 model in transformers' format, "
            "such as facebook/dinov2-small."
        ) from error


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".bin":
        return read_state_dict(path)
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(f"Cannot read {path}: {error}. Delete it and fetch it again.") from error


def _find(source: str, names: Sequence[str]) -> Path:
    """The first of the files `names` that a folder or a Hugging Face repository has."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise ValueError(
            f"{folder} has no {' or '.join(names)}. Give a folder written by transformers' "
            "save_pretrained or by `hf download NAME --local-dir FOLDER`."
        )
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ValueError(
            f"{source!r} is neither a folder nor a Hugging Face name. Give the folder that holds "
            f"config.json and the weights, or a name such as: {', '.join(_WELL_KNOWN)}."
        )
    return _download(source, names)


def _download(repository: str, names: Sequence[str]) -> Path:
    import huggingface_hub as hub  # Slow to import, and folders do without it.

    for name in names:
        if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    for name in names:
        try:
            return Path(hub.hf_hub_download(repository, name))
        except Exception as error:  # The types depend on the hub's HTTP library of the day.
            failure = error
            if not isinstance(error, hub.errors.EntryNotFoundError):
                break
    cause = str(failure).strip().partition("\n")[0]
    raise ValueError(
        f"{repository!r} is not a folder, and its {' or '.join(names)} could not be downloaded "
        f"from Hugging Face ({cause}). Check the name and the connection, or download the model "
        f"elsewhere and give its folder. Well-known names: {', '.join(_WELL_KNOWN)}."
    ) from failure
