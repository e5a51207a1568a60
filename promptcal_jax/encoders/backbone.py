"""Uses one of GCR's backbones, trained as a classifier, as an encoder."""

import dataclasses
import json
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from gcr_jax import create_model
from gcr_jax.backbones.base import Images
from gcr_jax.backbones.batch_norm import BatchNorm
from gcr_jax.capture.linen import sow_as
from promptcal_jax.models.vit import Embeddings


@dataclasses.dataclass(frozen=True)
class BackboneShape:
    """The arguments of `create_model`, with its `options` as JSON, and the embedding's width."""

    name: str
    classes: int
    options: str
    width: int = 0


class BackboneModule(nn.Module):
    """Runs a backbone in evaluation mode, and averages its last tap into the embedding.

    The whole backbone counts as a single block, named "network".
    """

    shape: BackboneShape
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    all_taps = ("network",)

    @nn.compact
    def __call__(self, images: Images) -> Embeddings:
        name, classes, options, _ = dataclasses.astuple(self.shape)
        network = create_model(
            name, classes, dtype=self.dtype, remat=self.remat, **json.loads(options)
        ).clone(parent=None)
        one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
        params = self.param(
            "network", lambda key: network.init(key, jnp.zeros(one.shape))["params"]
        )
        statistics = jax.eval_shape(network.init, jax.random.key(0), one).get("batch_stats", {})
        variables = {"params": params, "batch_stats": jax.tree.map_with_path(_neutral, statistics)}
        _, sown = network.apply(variables, images, mutable="taps")
        (last,) = sown["taps"][network.default_taps[-1]]
        sow_as(self, "taps", "network", last)
        pooled = last.reshape(last.shape[0], -1, last.shape[-1]).mean(1, jnp.float32)
        return Embeddings(pooled, None, jnp.zeros((pooled.shape[0], 0, pooled.shape[1])))


def folded(variables: dict[str, Any]) -> dict[str, Any]:
    """Returns a backbone's parameters, with each batch norm's statistics folded into them."""
    params, statistics = (flatten_dict(variables.get(x, {})) for x in ("params", "batch_stats"))
    for layer in {path[:-1] for path in statistics}:
        params[*layer, "scale"] = params[*layer, "scale"] / np.sqrt(
            statistics[*layer, "var"] + BatchNorm.epsilon
        )
        params[*layer, "bias"] = (
            params[*layer, "bias"] - params[*layer, "scale"] * statistics[*layer, "mean"]
        )
    return unflatten_dict(params)


def _neutral(path: tuple[Any, ...], statistic: jax.ShapeDtypeStruct) -> jax.Array:
    """Statistics with which a batch norm only scales and shifts."""
    return jnp.full(statistic.shape, 1 - BatchNorm.epsilon if path[-1].key == "var" else 0.0)
