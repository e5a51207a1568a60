"""The prompted ViT that a config names, and which of its weights train."""

import dataclasses
import difflib
from pathlib import Path

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from gcr_jax import place_taps
from gcr_jax.arrays import unit_rows
from graphprompt.config import SCRATCH, Config
from graphprompt.runtime.devices import compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error, unknown
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import PromptCALModel, PromptedViT, ViTShape
from promptcal_jax.encoders.dino import pretrained_shape

_SCRATCH_OPTIONS = {"width": 48, "depth": 2, "heads": 3, "patch_size": 4}
_SUGGESTIONS = (SCRATCH, "facebook/dinov2-small", "facebook/dinov2-base", "facebook/dino-vitb16")


def is_pretrained(config: Config) -> bool:
    return config.model.name != SCRATCH


def stage_epochs(config: Config) -> dict[str, int]:
    """Stage 1 is there even with no epochs, since its weights are still evaluated."""
    settings = config.promptcal
    epochs = {"stage1": 0 if settings.stage1_from else settings.stage1_epochs}
    if settings.stage2_epochs:
        epochs["stage2"] = settings.stage2_epochs
    return epochs


def vit_shape(config: Config, image_size: int) -> ViTShape:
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
        grid = max(image_size // sizes["patch_size"], 1)
        with as_user_error():
            return ViTShape(**sizes, mlp_width=4 * sizes["width"], position_grid=grid)  # type: ignore[arg-type]
    if options:
        raise UserError(f"{name} is pretrained and takes no options. Set model.options=null.")
    if "/" not in name and not Path(name).expanduser().exists():
        guess = difflib.get_close_matches(name, _SUGGESTIONS, cutoff=0.5) or _SUGGESTIONS
        raise UserError(
            f"Unknown model {name!r}. PromptCAL takes a Hugging Face name, a folder of weights, or "
            f"{SCRATCH}. Did you mean {' or '.join(guess)}?"
        )
    with as_user_error():
        return pretrained_shape(name)


class Embedder:
    """PromptCAL's model on this data's images."""

    def __init__(self, config: Config, summary: DataSummary) -> None:
        self.summary, settings = summary, config.promptcal
        side = summary.preprocessing.image_size
        self.shape = shape = summary.vit or vit_shape(config, side)
        if side < shape.patch_size:
            raise UserError(
                f"data.image_size={side} is below the model's patch size. "
                f"Use {shape.patch_size} or more."
            )
        blocks = settings.trainable_blocks
        if blocks != "all" and blocks > shape.depth:
            raise UserError(
                f"promptcal.trainable_blocks={blocks}, but the model has {shape.depth} blocks. "
                "Lower it, or use `all`."
            )
        self._trainable_blocks = blocks
        # Prompts that nothing trains would only disturb the frozen backbone.
        trains = settings.stage1_epochs or settings.stage2_epochs or settings.stage1_from
        dtype = compute_dtype(config.train.precision)
        self.backbone = PromptedViT(
            shape,
            settings.prompts if trains else 0,
            settings.supervised_prompts,
            dtype,
            config.model.remat,
        )
        self.aligned_blocks = {}
        if settings.gcr_weight:
            with as_user_error():
                self.aligned_blocks = place_taps(self.backbone.all_taps, settings.gcr_placement)
            frozen = 0 if blocks == "all" or settings.prompts else shape.depth - blocks
            if self.aligned_blocks.keys() <= set(self.backbone.all_taps[:frozen]):
                raise UserError(
                    "Without prompts, nothing that trains reaches the blocks of "
                    "promptcal.gcr_placement. Choose later ones, or train more blocks."
                )
        self.promptless = dataclasses.replace(self.backbone, num_prompts=0)
        heads = (settings.head_hidden, settings.head_bottleneck, settings.head_outputs)
        self.model = PromptCALModel(self.backbone, *heads, dtype)
        self.branches = ("class", "prompt") if self.backbone.num_prompts else ("class",)

    def init(self, key: PRNGKeyArray) -> Tree:
        return {"params": self.model.init(key, jnp.zeros(self.summary.image_shape(1)))["params"]}

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """The trainable parameters and the frozen ones."""
        if self._trainable_blocks == "all":
            return params, {}
        depth, backbone = self.shape.depth, params["backbone"]
        moving = {"prompts", *(f"block_{i}" for i in range(depth - self._trainable_blocks, depth))}
        trainable = {name: tree for name, tree in backbone.items() if name in moving}
        frozen = {name: tree for name, tree in backbone.items() if name not in moving}
        return params | {"backbone": trainable}, {"backbone": frozen}

    def embed(
        self, variables: Tree, images: UInt8[Array, "n side side 3"], prompted: bool = True
    ) -> Float[Array, "n d"]:
        """The class token at unit length, which is what gets clustered."""
        backbone = self.backbone if prompted else self.promptless
        pixels = self.summary.preprocessing.normalise(images)
        token = backbone.apply({"params": variables["params"]["backbone"]}, pixels).cls  # type: ignore[union-attr]
        return unit_rows(token)
