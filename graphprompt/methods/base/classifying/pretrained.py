"""A classifier made of a pretrained encoder and a new linear head."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from gcr_jax.backbones.base import Images, Logits
from gcr_jax.capture.linen import sow_as
from graphprompt.config import BaseConfig
from graphprompt.config.schema import is_path_or_repository
from graphprompt.methods.base.pretrained import load_named
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.task import DataSummary, Tree
from promptcal_jax import Encoder, restore_encoder


class PretrainedClassifier(nn.Module):
    """A pretrained "backbone" with a linear "head". Its taps are the encoder's, then "pool"."""

    encoder: Encoder
    num_classes: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    @property
    def all_taps(self) -> tuple[str, ...]:
        return (*self.encoder.taps, "pool")

    @nn.compact
    def __call__(self, images: Images) -> Logits:
        backbone = self.encoder.module(dtype=self.dtype, remat=self.remat).copy(name="backbone")
        embedding: Any = backbone(images).cls
        for name in self.encoder.taps:
            sown: Any = backbone.get_variable("taps", name, ())
            for activation in sown:
                sow_as(self, "taps", name, activation)
        sow_as(self, "taps", "pool", embedding)
        # Starting the head at zero keeps random gradients out of the pretrained weights.
        return nn.Dense(self.num_classes, kernel_init=nn.initializers.zeros, name="head")(embedding)

    @nn.nowrap
    def partition(self, params: Tree, blocks: int | Literal["all"]) -> tuple[Tree, Tree]:
        """Splits the parameters into trainable and frozen ones.

        The first `blocks` blocks are frozen, together with the embedding that feeds them.
        """
        taps, backbone = self.encoder.taps, params["backbone"]
        if blocks != "all" and blocks > len(taps):
            raise UserError(
                f"gcr.frozen_blocks={blocks}, but the model has {len(taps)} blocks: "
                f"{', '.join(taps)}. Lower it, or use `all`."
            )
        fixed = backbone if blocks == "all" else ("embedding", *taps[:blocks]) if blocks else ()
        unfrozen = {name: tree for name, tree in backbone.items() if name not in fixed}
        frozen = {name: tree for name, tree in backbone.items() if name in fixed}
        trainable = {"head": params["head"]} | ({"backbone": unfrozen} if unfrozen else {})
        return trainable, {"backbone": frozen} if frozen else {}


def find_encoder(config: BaseConfig, summary: DataSummary | None = None) -> Encoder | None:
    """The pretrained encoder that `model.name` names, or None for another kind of model.

    A run's `summary` describes the encoder, so that its files need not be read.
    """
    if not is_path_or_repository(config.model.name):
        return None
    if summary is None or summary.encoder is None:
        return load_named(config)
    with as_user_error():
        return restore_encoder(summary.encoder, config.model.name, summary.revision)
