"""The encoder that a category-discovery config names, and which of its weights train."""

import difflib
from pathlib import Path
from typing import Any, Literal

import flax.linen as nn
import numpy as np
from jaxtyping import Array

from gcr_jax._internal.arrays import unit_rows
from graphprompt import data
from graphprompt.config import SCRATCH, BaseConfig, flatten
from graphprompt.methods.base.discovering.token_store import packed, unpacked
from graphprompt.methods.base.pretrained import load_named, pretrained_pipeline
from graphprompt.runtime.devices import compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error, unknown
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import Encoder, ViTEncoder, ViTShape, restore_encoder
from promptcal_jax.models.vit import Tokens

_SCRATCH_OPTIONS = {"width": 48, "depth": 2, "heads": 3, "patch_size": 4}
_SUGGESTIONS = (SCRATCH, "facebook/dinov2-small", "facebook/dinov2-base", "facebook/dino-vitb16")

_LARGE_WIDTH, _LARGE_PATCHES = 384, 196

Blocks = int | Literal["all"]


class Encoding:
    """A config's encoder as a Linen module, with its input and its trainable and frozen parts.

    Attributes:
        module: The encoder's Linen module, before a method adds prompts to it.
        trained_blocks: The names of the last blocks, which train. The config key `blocks_key` says
            how many.
        plain_blocks: With stored tokens, the number of frozen blocks before those. Otherwise 0.
    """

    def __init__(self, config: BaseConfig, summary: DataSummary, blocks_key: str | None) -> None:
        self._preprocessing, side = summary.preprocessing, summary.preprocessing.image_size
        record = summary.encoder or find_encoder(config, side).record()
        with as_user_error():
            origin = (config.model.name, summary.revision) if is_pretrained(config) else ()
            self.encoder = restore_encoder(record, *origin)
        if side < (least := self.encoder.smallest_image):
            raise UserError(
                f"data.image_size={side} is below the model's patch size. Use {least} or more."
            )
        self.dtype = compute_dtype(config.train.precision)
        self._blocks: Blocks = flatten(config.model_dump())[blocks_key] if blocks_key else "all"
        self.trained_blocks = _trained_blocks(self.encoder, self._blocks, str(blocks_key))
        self.module: nn.Module = self.encoder.module(dtype=self.dtype, remat=config.model.remat)
        self.plain_blocks = 0
        if config.store.views:
            _check_storable(self.encoder, config, self._blocks if blocks_key else None)
            self.plain_blocks = len(self.encoder.taps) - len(self.trained_blocks)
            self.module = self.module.clone(plain_blocks=self.plain_blocks)

    @property
    def token_shape(self) -> tuple[int, ...]:
        """The shape of the stored tokens of one view."""
        assert isinstance(self.encoder, ViTEncoder)
        return self.encoder.shape.tokens_of(self._preprocessing.image_size)

    @property
    def gains_from_fast_products(self) -> bool:
        """Whether `with_fast_products` speeds this model up: it does so for a large float32 ViT."""
        patches = (self._preprocessing.image_size // self.encoder.smallest_image) ** 2
        is_large = self.encoder.width >= _LARGE_WIDTH and patches >= _LARGE_PATCHES
        is_vit = isinstance(self.encoder, ViTEncoder)
        return is_large and is_vit and self.dtype == np.float32 and not self.plain_blocks

    def input(self, images: Any) -> Any:
        """Converts uint8 images or stored tokens into the module's input."""
        if isinstance(images, Tokens):
            return Tokens(unpacked(images.values))
        return self._preprocessing.normalise(images)

    def embed(self, variables: Tree, images: Any, module: nn.Module | None = None) -> Array:
        """The class token at unit length. `module` may replace ours, with the same parameters."""
        params = {"params": variables["params"]["backbone"]}
        found: Any = (module or self.module).apply(params, self.input(images))
        return unit_rows(found.cls)

    def tokens(self, variables: Tree, images: Array) -> Array:
        """The output of the frozen blocks, packed for storage."""
        params, pixels = {"params": variables["params"]["backbone"]}, self.input(images)
        tokens: Any = self.module.apply(params, pixels, self.plain_blocks, method="tokens")
        return packed(tokens)

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """The trainable parameters, and the frozen ones."""
        if self._blocks == "all":
            return params, {}
        backbone, unfrozen = params["backbone"], ("prompts", *self.trained_blocks)
        trainable = {name: tree for name, tree in backbone.items() if name in unfrozen}
        frozen = {name: tree for name, tree in backbone.items() if name not in unfrozen}
        return params | {"backbone": trainable}, {"backbone": frozen}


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
        similar = difflib.get_close_matches(name, _SUGGESTIONS, cutoff=0.5) or _SUGGESTIONS
        raise UserError(
            f"Unknown model {name!r}. Category discovery takes a Hugging Face name, a folder of "
            f"weights, or {SCRATCH}. Did you mean {' or '.join(similar)}?"
        )
    return load_named(config)


def input_pipeline(
    dataset: data.Dataset, config: BaseConfig, stored: DataSummary | None = None
) -> tuple[data.Preprocessing, data.Augment]:
    """The preprocessing for evaluation and the augmentation for training.

    A stored run of a pretrained model keeps the preprocessing that it began with.
    """
    if not is_pretrained(config):
        return data.pipeline(dataset, config.data, pretrained=False)
    return pretrained_pipeline(dataset, config, stored.preprocessing if stored else None)


def _trained_blocks(encoder: Encoder, blocks: Blocks, key: str) -> tuple[str, ...]:
    """The names of the last `blocks` blocks, which the config key `key` asks to train."""
    depth = len(encoder.taps)
    if blocks != "all" and blocks > depth:
        raise UserError(
            f"{key}={blocks}, but the model has {depth} blocks. Lower it, or use `all`."
        )
    return encoder.taps if blocks == "all" else encoder.taps[depth - blocks :]


def _check_storable(encoder: Encoder, config: BaseConfig, blocks: Blocks | None) -> None:
    """Refuses stored tokens if the encoder, or the choice of trained `blocks`, rules them out."""
    if blocks is None:
        obstacle = f"{config.method} does not say which blocks it trains"
    elif not (is_pretrained(config) and isinstance(encoder, ViTEncoder)):
        obstacle = f"{config.model.name} is not one pretrained ViT"
    elif encoder.module().num_prompts:
        obstacle = f"{config.model.name} has prompts"
    elif blocks == "all" or not 0 < blocks < len(encoder.taps):
        obstacle = "the first block must be frozen, and the last must train"
    else:
        return
    raise UserError(f"Tokens cannot be stored: {obstacle}. Set store.views=0.")
