"""The sizes and options that tell one vision transformer from another."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from gcr_jax.arrays import gelu

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "tanh_gelu": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class ViTShape:
    """An architecture.

    Attributes:
        position_grid: The side, in patches, of the stored position table.
        activation: "gelu", "tanh_gelu", "quick_gelu" or "silu".
        gated_mlp: The activation of one layer multiplies another, as in SwiGLU.
        input_norm: The tokens are normalised before the first block, as in CLIP.
        projection: If not 0, the width to which a last layer takes the outputs, as in CLIP.
        attention_pool: A learned query pools the patches, in place of a class token, as in SigLIP.
        rotary_base: If not 0, positions rotate queries and keys, in place of a table (DINOv3).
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
        """The number of tokens in a square image, without prompts, and their width."""
        leading = self.registers + (0 if self.attention_pool else 1)
        return leading + (side // self.patch_size) ** 2, self.width

    @property
    def folds_last_block(self) -> bool:
        """Whether the last block can skip projecting the patches, which is most of its work."""
        return not (self.attention_pool or self.rotary_base)
