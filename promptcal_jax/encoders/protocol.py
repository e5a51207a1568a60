"""What every encoder provides."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike


@dataclasses.dataclass(frozen=True)
class ImageFormat:
    """The input that pretrained weights expect.

    The short side is resized to `resize` (with `stretch`, both sides are), the centre is cropped to
    `size`, and pixels in [0, 1] are standardised by channel with `mean` and `std`. With `pad`, the
    image is first made square with the median colour of its border.
    """

    size: int
    resize: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    stretch: bool = False
    pad: bool = False


class Encoder(Protocol):
    """An image model's architecture, and where its weights come from. It holds no arrays."""

    @property
    def width(self) -> int:
        """The length of an embedding."""
        ...

    @property
    def taps(self) -> tuple[str, ...]:
        """The blocks, from input to output. Each names a tap and a top-level parameter."""
        ...

    @property
    def smallest_image(self) -> int:
        """The least side of an image, in pixels."""
        ...

    @property
    def image_format(self) -> ImageFormat | None:
        """The input of the pretrained weights, or None if there are none."""
        ...

    @property
    def revision(self) -> str | None:
        """Identifies the pretrained weights: a repository's commit, or a digest of a folder's."""
        ...

    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> nn.Module:
        """A Linen module from standardised images [n, height, width, 3] to `Embeddings`.

        It has "params" only, acts alike in training and evaluation, and declares its taps.
        """
        ...

    def variables(self) -> dict[str, Any]:
        """Loads the module's pretrained variables. Empty for a model that starts from scratch."""
        ...

    def record(self) -> Mapping[str, Any]:
        """The architecture as JSON, from which `restore_encoder` rebuilds it without any file."""
        ...
