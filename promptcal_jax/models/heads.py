"""PromptCAL's projection heads, and the model that joins them to the prompted ViT."""

import functools
from collections import OrderedDict
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from gcr_jax._internal.arrays import dot_rows, gelu, gram_matrix, inverse_length, unit_rows
from gcr_jax._internal.collectives import device_count, global_rows, global_sum
from gcr_jax._internal.platforms import by_platform


class Factored(NamedTuple):
    """A projection head's output, as the two factors of its last layer.

    The output would be `bottleneck @ directions`, with the columns of `directions` and then the
    rows of the product scaled to unit length.
    """

    bottleneck: Float[Array, "n width"]
    directions: Float[Array, "width outputs"]


class Branch(NamedTuple):
    """An embedding before and after its projection head, both of unit length.

    `h` is the backbone's embedding, which SemiAG, the memory, the affinity loss and the clusterer
    use. `z` is the head's output, which the self-supervised and supervised contrastive losses use.
    """

    h: Float[Array, "n d"]
    z: Float[Array, "n outputs"] | Factored


def narrow_pair(
    anchors: Factored, keys: Factored | None, axis_name: str | None
) -> tuple[Float[Array, "n width"], Float[Array, "n width"]]:
    """Returns rows of the bottleneck's width, with the same dot products as the heads' outputs.

    Outputs x·W and y·V have the dot product x·(W Vᵀ)·y. Each device forms that small Gram matrix
    for its share of the outputs, so no device sends or receives a wide row. The keys are by
    default the anchors themselves.
    """

    def own_columns(head: Factored) -> Array:
        directions = head.directions
        share = -(-directions.shape[1] // device_count(axis_name))
        padding = share * device_count(axis_name) - directions.shape[1]
        first = global_rows(share, axis_name)[0]
        padded = jnp.pad(directions, ((0, 0), (0, padding)))
        own = jax.lax.dynamic_slice_in_dim(padded, first, share, axis=1)
        return own * inverse_length(jnp.square(own).sum(0))

    def scaled(rows: Array, own_gram: Array) -> Array:
        """Scales the rows so that the full outputs would have unit length."""
        return rows * inverse_length((dot_rows(rows, own_gram) * rows).sum(1, keepdims=True))

    columns = own_columns(anchors)
    between = global_sum(gram_matrix(columns), axis_name)
    left = right = scaled(anchors.bottleneck, between)
    if keys is not None:
        theirs = own_columns(keys)
        right = scaled(keys.bottleneck, global_sum(gram_matrix(theirs), axis_name))
        between = global_sum(dot_rows(theirs, columns), axis_name)
    return dot_rows(left, between), right


class ProjectionHead(nn.Module):
    """DINO's head: an MLP, a unit-length bottleneck, and a layer of unit-length weight vectors."""

    hidden: int = 2048
    bottleneck: int = 256
    outputs: int = 65536
    dtype: DTypeLike = jnp.float32
    factored: bool = False

    @nn.compact
    def __call__(self, embeddings: Float[Array, "n d"]) -> Float[Array, "n outputs"] | Factored:
        def dense(width: int, name: str) -> nn.Dense:
            init = nn.initializers.normal(0.02)
            return nn.Dense(width, dtype=self.dtype, kernel_init=init, name=name)

        def uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return jax.random.uniform(key, shape, minval=-1) * self.bottleneck**-0.5

        x = gelu(dense(self.hidden, "hidden_0")(embeddings))
        x = gelu(dense(self.hidden, "hidden_1")(x))
        x = unit_rows(dense(self.bottleneck, "bottleneck")(x))
        directions = self.param("directions", uniform, (self.bottleneck, self.outputs))
        if self.factored:
            return Factored(x, directions)
        # Scaling the product avoids a normalised copy of the model's largest matrix.
        z = jnp.dot(
            x.astype(self.dtype), directions.astype(self.dtype), preferred_element_type=jnp.float32
        )
        squared = by_platform(  # a CPU sums these strided columns 15 times faster as a product
            jnp.square(directions),
            cpu=lambda squares: jnp.ones(len(squares)) @ squares,
            plain=lambda squares: squares.sum(0),
        )
        return unit_rows(z * inverse_length(squared))


class PromptCALModel(nn.Module):
    """A backbone with PromptCAL's projection heads. It maps images to a `Branch` by name.

    The output has the "class" branch and, if the backbone has prompts, the "prompt" branch. The
    top-level parameters are "backbone", "class_head" and, with prompts, "prompt_head".

    Attributes:
        backbone: A module that returns `Embeddings`, such as a `PromptedViT`.
        head_hidden: The width of each head's two hidden layers.
        head_bottleneck: The width of each head's bottleneck, before its last layer.
        head_outputs: The dimension of `z`.
        dtype: The type that the heads compute in.
        factored: Whether each `z` is returned as the two factors of the head's last layer, instead
            of their product. PromptCAL's objectives then give the same values and gradients, and
            devices exchange only rows of the bottleneck's width.
    """

    backbone: nn.Module
    head_hidden: int = 2048
    head_bottleneck: int = 256
    head_outputs: int = 65536
    dtype: DTypeLike = jnp.float32
    factored: bool = False

    @nn.compact
    def __call__(self, images: Float[Array, "n height width channels"]) -> OrderedDict[str, Branch]:
        embeddings = self.backbone(images)
        sizes = (self.head_hidden, self.head_bottleneck, self.head_outputs)
        head = functools.partial(ProjectionHead, *sizes, self.dtype, self.factored)
        return OrderedDict(
            (name, Branch(unit_rows(e), head(name=f"{name}_head")(e)))
            for name, e in (("class", embeddings.cls), ("prompt", embeddings.prompt))
            if e is not None
        )
