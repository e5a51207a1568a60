"""The encoder that a category-discovery config names, and which of its weights train."""

import difflib
from pathlib import Path
from typing import Literal

from graphprompt import data
from graphprompt.config import SCRATCH, BaseConfig
from graphprompt.methods.pretrained import load_named, pretrained_pipeline
from graphprompt.runtime.errors import UserError, as_user_error, unknown
from graphprompt.training.task import DataSummary
from promptcal_jax import Encoder, ViTEncoder, ViTShape

_SCRATCH_OPTIONS = {"width": 48, "depth": 2, "heads": 3, "patch_size": 4}
_SUGGESTIONS = (SCRATCH, "facebook/dinov2-small", "facebook/dinov2-base", "facebook/dino-vitb16")

Blocks = int | Literal["all"]


def is_pretrained(config: BaseConfig) -> bool:
    return config.model.name != SCRATCH


def find_encoder(config: BaseConfig, image_size: int) -> Encoder:
    """The pretrained encoder of `model.name`, or a small ViT from scratch for this image size."""
    name, options = config.model.name, config.model.options
    if not is_pretrained(config):
        for option, value in options.items():
            if option not in _SCRATCH_OPTIONS:
                raise unknown(f"option of {SCRATCH}", option, _SCRATCH_OPTIONS)
            if type(value) is not int or value < 1:
                raise UserError(
                    f"model.options.{option} must be a positive integer, not {value!r}."
                )
        sizes = _SCRATCH_OPTIONS | options
        sizes["position_grid"] = max(image_size // sizes["patch_size"], 1)
        with as_user_error():
            return ViTEncoder(ViTShape(**sizes, mlp_width=4 * sizes["width"]))  # type: ignore[arg-type]
    if "/" not in name and "+" not in name and not Path(name).expanduser().exists():
        guess = difflib.get_close_matches(name, _SUGGESTIONS, cutoff=0.5) or _SUGGESTIONS
        raise UserError(
            f"Unknown model {name!r}. Category discovery takes a Hugging Face name, a folder of "
            f"weights, or {SCRATCH}. Did you mean {' or '.join(guess)}?"
        )
    return load_named(config)


def input_pipeline(
    dataset: data.Dataset, config: BaseConfig, stored: DataSummary | None = None
) -> tuple[data.Preprocessing, data.Augment]:
    """The views for evaluation and training. A stored run keeps its pretrained model's input."""
    if not is_pretrained(config):
        return data.pipeline(dataset, config.data, pretrained=False)
    return pretrained_pipeline(dataset, config, stored.preprocessing if stored else None)


def trained_blocks(encoder: Encoder, blocks: Blocks, key: str) -> tuple[str, ...]:
    """The names of the last `blocks` blocks, which the config key `key` asks to train."""
    depth = len(encoder.taps)
    if blocks != "all" and blocks > depth:
        raise UserError(
            f"{key}={blocks}, but the model has {depth} blocks. Lower it, or use `all`."
        )
    return encoder.taps if blocks == "all" else encoder.taps[depth - blocks :]


def plain_blocks(encoder: Encoder, config: BaseConfig, blocks: Blocks | None) -> int:
    """How many blocks precede the `blocks` that train, if their output is stored, and else 0."""
    if not config.store.views:
        return 0
    if obstacle := why_not_storable(encoder, config, blocks):
        raise UserError(f"Tokens cannot be stored: {obstacle}. Set store.views=0.")
    assert isinstance(blocks, int)
    return len(encoder.taps) - blocks


def why_not_storable(encoder: Encoder, config: BaseConfig, blocks: Blocks | None) -> str | None:
    """Why a method that trains these last `blocks` cannot train from stored tokens."""
    if blocks is None:
        return f"{config.method} does not say which blocks it trains"
    if not (is_pretrained(config) and isinstance(encoder, ViTEncoder)):
        return f"{config.model.name} is not one pretrained ViT"
    if blocks == "all" or not 0 < blocks < len(encoder.taps):
        return "the first block must be frozen, and the last must train"
    return None
