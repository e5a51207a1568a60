"""A vision transformer with deep prompts, laid out to take pretrained weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from gcr_jax._internal.mesh import for_each_sample, reshape_samples
from gcr_jax.capture.linen import sow_as
from promptcal_jax.models.vit_layers import AttentionPool, Block, Dense, layer_norm
from promptcal_jax.models.vit_shape import ViTShape


class Embeddings(NamedTuple):
    """An encoder module's outputs, in float32 and not scaled to unit length.

    `cls` is the image's embedding: the class token after the final norm, or the pooled output of a
    model without one. `prompts` holds the outputs of the last block's prompts. `prompt` is the mean
    of the supervised prompts, or None if the model has no prompts.
    """

    cls: Float[Array, "n d"]
    prompt: Float[Array, "n d"] | None
    prompts: Float[Array, "n prompts d"]


class Tokens(NamedTuple):
    """The output of a `PromptedViT`'s `plain_blocks`, which the model accepts instead of images."""

    values: Float[ArrayLike, "n t d"]


class PromptedViT(nn.Module):
    """A ViT with deep prompts: each block gets its own learned tokens. It returns `Embeddings`.

    The top-level parameters are "embedding", "prompts" (absent if there are none), "block_0", ...
    and "norm". If the collection "taps" is mutable, it receives each block's class token. If
    "attention" is mutable, it receives the last block's attention "weights", of shape [n, heads,
    class + prompts, class + prompts + registers + patches], with the patches row by row. With
    `shape.attention_pool`, a tap is the mean patch, and the patches replace the class token.

    Attributes:
        shape: The architecture.
        num_prompts: The number of prompts in each block; 0 gives a plain ViT.
        supervised_prompts: How many of the prompts are averaged into `Embeddings.prompt`, from 1 to
            `num_prompts`.
        dtype: The type of the matrix products. Parameters and outputs stay float32.
        remat: Whether to recompute each block in the backward pass, to save memory.
        plain_blocks: How many of the first blocks get no prompts. While those blocks are frozen,
            their output can be stored.

    >>> import jax
    >>> shape = ViTShape(width=16, depth=2, heads=2, mlp_width=32, patch_size=4, position_grid=2)
    >>> images = jnp.zeros((3, 8, 12, 1))
    >>> out, _ = jax.eval_shape(PromptedViT(shape).init_with_output, jax.random.key(0), images)
    >>> out.cls.shape, out.prompt.shape, out.prompts.shape
    ((3, 16), (3, 16), (3, 5, 16))
    """

    shape: ViTShape
    num_prompts: int = 5
    supervised_prompts: int = 2
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    plain_blocks: int = 0

    def __post_init__(self) -> None:
        if self.num_prompts and not 1 <= self.supervised_prompts <= self.num_prompts:
            raise ValueError(
                f"supervised_prompts ({self.supervised_prompts}) must be between 1 and "
                f"num_prompts ({self.num_prompts}), unless num_prompts is 0."
            )
        super().__post_init__()

    @property
    def all_taps(self) -> tuple[str, ...]:
        return tuple(f"block_{index}" for index in range(self.shape.depth))

    def __call__(self, images: Float[Array, "n height width channels"] | Tokens) -> Embeddings:
        if isinstance(images, Tokens):
            return self.from_tokens(jnp.asarray(images.values), self.plain_blocks)
        return self.from_tokens(self.tokens(images, 0), 0, images.shape[1:3])

    @nn.compact
    def tokens(
        self, images: Float[Array, "n height width channels"], blocks: int
    ) -> Float[Array, "n t d"]:
        """Returns the class token, the registers and the patches after the first `blocks` blocks.

        `blocks` must be less than the depth, since the last block does not update the patches.
        """
        self._check_split(blocks)
        tokens = _Embedding(self.shape, self.dtype, name="embedding")(images)
        return self._blocks(tokens, range(blocks), images.shape[1:3]) if blocks else tokens

    @nn.compact
    def from_tokens(
        self, tokens: Float[Array, "n t d"], blocks: int, size: Sequence[int] | None = None
    ) -> Embeddings:
        """Runs the rest of the model on the output of `tokens(images, blocks)`.

        It needs no parameters of the earlier part. `size` is the images' height and width, which
        only rotary positions on non-square images need.
        """
        self._check_split(blocks)
        shape = self.shape
        outputs = tokens.shape[1] if shape.attention_pool else 1
        size = size or (math.isqrt(tokens.shape[1] - 1 - shape.registers) * shape.patch_size,) * 2
        tokens = self._blocks(tokens.astype(jnp.float32), range(blocks, shape.depth), size)
        tokens = layer_norm(shape, "norm")(tokens)
        if shape.attention_pool:
            pooled = AttentionPool(shape, self.dtype, name="pool")(tokens[:, :outputs])
            tokens = jnp.concatenate([pooled, _after(tokens, outputs)], 1)
        if shape.projection:
            tokens = nn.Dense(shape.projection, name="projection")(tokens)
        prompts = _after(tokens, 1)
        prompt = prompts[:, : self.supervised_prompts].mean(1) if self.num_prompts else None
        return Embeddings(tokens[:, 0], prompt, prompts)

    @nn.nowrap
    def _check_split(self, blocks: int) -> None:
        if not 0 <= blocks < self.shape.depth:
            raise ValueError(f"blocks must be from 0 to {self.shape.depth - 1}, not {blocks}.")

    @nn.nowrap
    def _blocks(self, tokens: Array, indices: range, size: Sequence[int]) -> Array:
        """Runs these blocks. The last block returns only the output tokens and the prompts."""
        shape = self.shape
        table = jnp.zeros((shape.depth, self.num_prompts, shape.width))
        if self.num_prompts and indices.stop > self.plain_blocks:
            table = self.param("prompts", nn.initializers.normal(0.02), table.shape)
        angles = _rotary_angles(shape, size) if shape.rotary_base else None
        block = nn.remat(Block) if self.remat else Block
        outputs = tokens.shape[1] if shape.attention_pool else 1
        for index in indices:
            name, is_last = self.all_taps[index], index == shape.depth - 1
            own = table[index] if index >= self.plain_blocks else jnp.zeros((0, shape.width))
            prompts = for_each_sample(tokens, own)
            # Tokens whose outputs are never read serve only as keys and values: the prompts, which
            # the next block replaces, and in the last block the registers and patches.
            context, after_patches = prompts, len(own)
            if is_last:
                context, after_patches = _after(tokens, outputs), 0
                tokens = jnp.concatenate([tokens[:, :outputs], prompts], 1)
            turns = None
            if angles is not None:  # Only patches have a position.
                others = tokens.shape[1] + context.shape[1] - len(angles)
                turns = jnp.pad(angles, ((others - after_patches, after_patches), (0, 0)))
            is_folded = is_last and self.plain_blocks > 0 and shape.folds_last_block
            tokens, attention = block(shape, self.dtype, is_folded, name=name)(
                tokens, context, turns
            )
            sow_as(self, "taps", name, tokens[:, :outputs].mean(1))
            if is_last:
                sow_as(self, "attention", "weights", attention)
        return tokens


class _Embedding(nn.Module):
    """Images to tokens: the class token, the registers, then the patches."""

    shape: ViTShape
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "n height width channels"]) -> Float[Array, "n t d"]:
        shape, side, width = self.shape, self.shape.patch_size, self.shape.width
        if images.ndim != 4 or min(images.shape[1:3]) < side:
            raise ValueError(
                f"images must be [n, height, width, channels] and at least one {side}-pixel patch "
                f"high and wide, not {images.shape}."
            )
        channels = images.shape[3]
        stored: dict[str, Array] | None = self.get_variable("params", "patches")
        if stored is not None and len(stored["kernel"]) != side * side * channels:
            raise ValueError(
                f"The weights are for {len(stored['kernel']) // side**2} channels, but images have "
                f"shape {images.shape}. Put the channels last, and repeat a grey one for RGB."
            )
        rows, columns = images.shape[1] // side, images.shape[2] // side
        patches = images[:, : rows * side, : columns * side]
        patches = reshape_samples(patches, rows, side, columns, side, channels).swapaxes(2, 3)
        patches = reshape_samples(patches, rows * columns, side * side * channels)
        # The residual stream stays in float32: a few of DINOv2's activations dwarf the rest.
        tokens = Dense(width, self.dtype, result=jnp.float32, name="patches")(patches)

        small, visible = nn.initializers.normal(0.02), nn.initializers.normal(width**-0.5)
        grid, classes = shape.position_grid, 0 if shape.attention_pool else 1
        positions = None  # A seed's initial weights depend on the order of these parameters.
        if not shape.rotary_base:
            positions = self.param("positions", visible, (classes + grid * grid, width))
        lead = self.param("class_token", small, (1, width)) if classes else jnp.zeros((0, width))
        if positions is not None:
            table = resized_positions(shape, positions[classes:], rows, columns)
            lead, tokens = lead + positions[:classes], tokens + table
        if shape.registers:
            lead = jnp.concatenate([lead, self.param("registers", small, (shape.registers, width))])
        tokens = jnp.concatenate([for_each_sample(tokens, lead), tokens], 1)
        return layer_norm(shape, "norm")(tokens) if shape.input_norm else tokens


def resized_positions(
    shape: ViTShape, table: Float[Array, "grid*grid d"], rows: int, columns: int
) -> Float[Array, "rows*columns d"]:
    """Resizes the patches' position table to a grid of `rows` by `columns`."""
    grid = shape.position_grid
    if (rows, columns) == (grid, grid):
        return table
    down, across = (_bicubic(grid, side, shape.antialias_positions) for side in (rows, columns))
    table = table.reshape(grid, grid, shape.width)
    table = jnp.einsum("ri,cj,ijd->rcd", down, across, table, precision="highest")
    return table.reshape(-1, shape.width)


def _after(tokens: Float[Array, "n t d"], count: int) -> Float[Array, "n t-count d"]:
    """Drops the first `count` tokens. It avoids an empty slice, on which the compiler can abort."""
    _, total, width = tokens.shape
    nothing = jnp.zeros((0, width), tokens.dtype)
    return tokens[:, count:] if count < total else for_each_sample(tokens, nothing)


def _rotary_angles(shape: ViTShape, size: Sequence[int]) -> Float[np.ndarray, "patches w/2"]:
    """Returns each patch's rotary angles: its row and column in [-1, 1], times the frequencies."""
    grid = np.array(size) // shape.patch_size
    centres = (np.indices(tuple(grid)).reshape(2, -1).T + 0.5) / grid * 2 - 1
    frequencies = shape.rotary_base ** -np.arange(0, 1, 4 * shape.heads / shape.width)
    return (2 * np.pi * centres[:, :, None] * frequencies).reshape(len(centres), -1).astype("f4")


def _bicubic(source: int, target: int, antialias: bool) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic resize along one axis, as a matrix.

    Plain, it uses Keys' kernel with a = -0.75 and repeats the edges. Antialiased, it uses
    a = -0.5, widens the kernel when shrinking, and renormalises at the edges.
    """
    a, stretch = (-0.5, max(source / target, 1)) if antialias else (-0.75, 1)
    samples = np.arange(source) if antialias else np.arange(-2, source + 2)
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    x = np.abs(centres[:, None] - samples) / stretch
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    weights = np.select([x < 1, x < 2], [near, far]) @ np.eye(source)[samples.clip(0, source - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
