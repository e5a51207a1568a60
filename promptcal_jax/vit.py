"""A vision transformer with deep prompts, laid out to take DINO and DINOv2 weights."""

import dataclasses
import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from gcr_jax.arrays import gelu
from gcr_jax.attention import attend, attention_weights


@dataclasses.dataclass(frozen=True)
class ViTShape:
    """An architecture. `position_grid` is the side, in patches, of the stored position table."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    patch_size: int
    position_grid: int
    registers: int = 0
    layer_scale: bool = False
    norm_epsilon: float = 1e-6
    antialias_positions: bool = False

    def __post_init__(self) -> None:
        sizes = ("width", "depth", "heads", "mlp_width", "patch_size", "position_grid")
        for name, least in (dict.fromkeys(sizes, 1) | {"registers": 0}).items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < least:
                raise ValueError(f"{name} must be at least {least} and an integer, not {value!r}.")
        if not isinstance(self.norm_epsilon, int | float) or not self.norm_epsilon > 0:
            raise ValueError(f"norm_epsilon must be a positive number, not {self.norm_epsilon!r}.")
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")


class Embeddings(NamedTuple):
    """Outputs after the final norm, in float32 and not of unit length."""

    cls: Float[Array, "n d"]
    prompt: Float[Array, "n d"] | None  # The mean of the supervised prompts; None without any.
    prompts: Float[Array, "n prompts d"]


class PromptedViT(nn.Module):
    """A ViT whose every block gets its own `num_prompts` learned tokens.

    The top-level parameters are "embedding", "prompts" (absent if there are none), "block_0", ...
    and "norm". Where the collections are mutable, "taps" receives each block's class token, and
    "attention" the last block's "weights": [n, heads, class + prompts, class + prompts +
    registers + patches], the patches row by row.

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

    @nn.compact
    def __call__(self, images: Float[Array, "n height width channels"]) -> Embeddings:
        shape = self.shape
        tokens = _Embedding(shape, self.dtype, name="embedding")(images)
        size = (shape.depth, self.num_prompts, shape.width)
        table = jnp.zeros(size)
        if self.num_prompts:
            table = self.param("prompts", nn.initializers.normal(0.02), size)

        block = nn.remat(_Block) if self.remat else _Block
        for index, name in enumerate(self.all_taps):
            prompts = jnp.broadcast_to(table[index], (len(tokens), *size[1:]))
            # Tokens whose outputs nobody reads serve as keys and values only: the prompts, which
            # the next block replaces, and in the last block the registers and patches.
            if index < shape.depth - 1:
                context = prompts
            else:
                tokens, context = jnp.concatenate([tokens[:, :1], prompts], 1), tokens[:, 1:]
            tokens, attention = block(shape, self.dtype, name=name)(tokens, context)
            self._expose("taps", name, tokens[:, 0])
        self._expose("attention", "weights", attention)

        tokens = _norm(shape, "norm")(tokens)
        prompts = tokens[:, 1:]
        prompt = prompts[:, : self.supervised_prompts].mean(1) if self.num_prompts else None
        return Embeddings(tokens[:, 0], prompt, prompts)

    @nn.nowrap
    def _expose(self, collection: str, name: str, value: Array) -> None:
        # Not `sow`, which refuses a name that a submodule already has.
        if self.is_mutable_collection(collection) and not self.is_initializing():
            earlier = self.get_variable(collection, name, ())
            self.put_variable(collection, name, (*earlier, value))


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
        n, channels = len(images), images.shape[3]
        stored: dict[str, Array] | None = self.get_variable("params", "patches")
        if stored is not None and len(stored["kernel"]) != side * side * channels:
            raise ValueError(
                f"The weights are for {len(stored['kernel']) // side**2} channels, but images have "
                f"shape {images.shape}. Put the channels last, and repeat a grey one for RGB."
            )
        rows, columns = images.shape[1] // side, images.shape[2] // side
        patches = images[:, : rows * side, : columns * side]
        patches = patches.reshape(n, rows, side, columns, side, channels).swapaxes(2, 3)
        patches = patches.reshape(n, rows * columns, side * side * channels)
        patches = nn.Dense(width, dtype=self.dtype, name="patches")(patches)

        grid = shape.position_grid
        small, visible = nn.initializers.normal(0.02), nn.initializers.normal(width**-0.5)
        positions = self.param("positions", visible, (1 + grid * grid, width))
        table = positions[1:].reshape(grid, grid, width)
        if (rows, columns) != (grid, grid):
            down, across = (_bicubic(grid, to, shape.antialias_positions) for to in (rows, columns))
            table = jnp.einsum("ri,cj,ijd->rcd", down, across, table, precision="highest")
        lead = self.param("class_token", small, (1, width)) + positions[:1]
        if shape.registers:
            lead = jnp.concatenate([lead, self.param("registers", small, (shape.registers, width))])
        # The residual stream stays in float32: a few of DINOv2's activations dwarf the rest.
        patches = patches.astype(jnp.float32) + table.reshape(rows * columns, width)
        return jnp.concatenate([jnp.broadcast_to(lead, (n, *lead.shape)), patches], 1)


class _Block(nn.Module):
    """Updates `tokens`, which attend to themselves and to `context`."""

    shape: ViTShape
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "n t d"], context: Float[Array, "n c d"]
    ) -> tuple[Float[Array, "n t d"], Float[Array, "n heads t t+c"]]:
        shape = self.shape
        head_width = shape.width // shape.heads
        dense = functools.partial(nn.Dense, dtype=self.dtype)

        def heads(name: str, x: Array) -> Array:
            return dense(shape.width, name=name)(x).reshape(*x.shape[:2], shape.heads, head_width)

        def scaled(name: str, x: Array) -> Array:
            if not shape.layer_scale:
                return x
            return x * self.param(name, nn.initializers.ones, (shape.width,))

        x = _norm(shape, "attention_norm")(jnp.concatenate([tokens, context], 1))
        query, key = heads("query", x[:, : tokens.shape[1]]), heads("key", x)
        weights = attention_weights(query, key, head_width**-0.5)  # computed only if they are read
        x = attend(query, key, heads("value", x), head_width**-0.5)
        tokens += scaled("attention_scale", dense(shape.width, name="out")(x.reshape(tokens.shape)))

        x = dense(shape.mlp_width, name="mlp_in")(_norm(shape, "mlp_norm")(tokens))
        x = dense(shape.width, name="mlp_out")(gelu(x))
        return tokens + scaled("mlp_scale", x), weights


def _norm(shape: ViTShape, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(shape.norm_epsilon, jnp.float32, use_fast_variance=False, name=name)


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
