"""The sizes and options that tell one vision transformer from another."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from gcr_jax._internal.arrays import gelu

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "tanh_gelu": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class ViTShape:
    """The architecture of a vision transformer.

    Attributes:
        width: The dimension of the tokens. It must be a multiple of `heads`.
        depth: The number of blocks.
        heads: The number of attention heads.
        mlp_width: The width of the hidden layer in each block's MLP.
        patch_size: The side of a patch, in pixels.
        position_grid: The side of the position table, in patches. It is resized for other images.
        registers: The number of register tokens.
        layer_scale: Whether each residual branch has a learned scale for each channel.
        norm_epsilon: The ε of the layer norms.
        antialias_positions: Whether the position table is resized with antialiasing.
        activation: The MLP's activation: "gelu", "tanh_gelu", "quick_gelu" or "silu".
        gated_mlp: Whether the MLP multiplies its activation by a second layer, as SwiGLU does.
        input_norm: Whether the tokens are normalised before the first block, as in CLIP.
        projection: If not 0, the output width of a final linear layer, as in CLIP.
        attention_pool: Whether a learned query pools the patches instead of a class token, as in
            SigLIP.
        rotary_base: If not 0, the base of rotary positions, which replace the table, as in DINOv3.
    """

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
    activation: str = "gelu"
    gated_mlp: bool = False
    input_norm: bool = False
    projection: int = 0
    attention_pool: bool = False
    rotary_base: float = 0.0

    def __post_init__(self) -> None:
        sizes = ("width", "depth", "heads", "mlp_width", "patch_size", "position_grid")
        for name, least in (dict.fromkeys(sizes, 1) | {"registers": 0, "projection": 0}).items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < least:
                raise ValueError(f"{name} must be at least {least} and an integer, not {value!r}.")
        if not isinstance(self.norm_epsilon, int | float) or not self.norm_epsilon > 0:
            raise ValueError(f"norm_epsilon must be a positive number, not {self.norm_epsilon!r}.")
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.activation not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"activation must be one of {known}, not {self.activation!r}.")

    def tokens_of(self, side: int) -> tuple[int, int]:
        """Returns the number of tokens of a `side` px square, without prompts, and their width."""
        leading = self.registers + (0 if self.attention_pool else 1)
        return leading + (side // self.patch_size) ** 2, self.width

    @property
    def folds_last_block(self) -> bool:
        """Whether the last block can skip projecting the patches, which is most of its work."""
        return not (self.attention_pool or self.rotary_base)
