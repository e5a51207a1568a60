"""PromptCAL's projection heads, and the model that joins them to the prompted ViT."""

from collections import OrderedDict
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from gcr_jax.arrays import gelu, inverse_length, unit_rows
from gcr_jax.platforms import by_platform


class Branch(NamedTuple):
    """One embedding before (`h`) and after (`z`) its head, both of unit length."""

    h: Float[Array, "n d"]
    z: Float[Array, "n outputs"]


class ProjectionHead(nn.Module):
    """DINO's head: an MLP, a unit-length bottleneck, and a layer of unit-length weight vectors."""

    hidden: int = 2048
    bottleneck: int = 256
    outputs: int = 65536
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, embeddings: Float[Array, "n d"]) -> Float[Array, "n outputs"]:
        def dense(width: int, name: str) -> nn.Dense:
            init = nn.initializers.normal(0.02)
            return nn.Dense(width, dtype=self.dtype, kernel_init=init, name=name)

        def uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return jax.random.uniform(key, shape, minval=-1) * self.bottleneck**-0.5

        x = gelu(dense(self.hidden, "hidden_0")(embeddings))
        x = gelu(dense(self.hidden, "hidden_1")(x))
        x = unit_rows(dense(self.bottleneck, "bottleneck")(x))
        directions = self.param("directions", uniform, (self.bottleneck, self.outputs))
        # Scaling the product spares a normalised copy of the model's largest matrix.
        z = jnp.dot(
            x.astype(self.dtype), directions.astype(self.dtype), preferred_element_type=jnp.float32
        )
        squared = by_platform(  # a CPU sums columns this far apart 15 times faster by a product
            jnp.square(directions),
            cpu=lambda squares: jnp.ones(len(squares)) @ squares,
            plain=lambda squares: squares.sum(0),
        )
        return unit_rows(z * inverse_length(squared))


class PromptCALModel(nn.Module):
    """Images to the "class" branch and, if the backbone has prompts, the "prompt" branch.

    The top-level parameters are "backbone", "class_head" and, with prompts, "prompt_head".
    """

    backbone: nn.Module
    head_hidden: int = 2048
    head_bottleneck: int = 256
    head_outputs: int = 65536
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Float[Array, "n height width channels"]) -> OrderedDict[str, Branch]:
        embeddings = self.backbone(images)
        sizes = (self.head_hidden, self.head_bottleneck, self.head_outputs)
        return OrderedDict(
            (name, Branch(unit_rows(e), ProjectionHead(*sizes, self.dtype, name=f"{name}_head")(e)))
            for name, e in (("class", embeddings.cls), ("prompt", embeddings.prompt))
            if e is not None
        )
