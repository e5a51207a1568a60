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

    Attributes:
        size: The side of the central square that is cropped for the model, in pixels.
        resize: The length to which the image's short side is resized before cropping.
        mean: The mean of each channel, which is subtracted from pixels in [0, 1].
        std: The standard deviation of each channel, by which the pixels are then divided.
        interpolation: How the image is resized: "bicubic" or "bilinear".
        stretch: Whether both sides are resized to `resize`, which distorts the image.
        pad: Whether the image is first padded to a square, with its border's median colour.
    """

    size: int
    resize: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    stretch: bool = False
    pad: bool = False


class Encoder(Protocol):
    """The protocol of an image model that gives embeddings, as `load_encoder` returns it.

    An encoder describes an architecture and where its weights come from. It holds no arrays.
    """

    @property
    def width(self) -> int:
        """The embedding dimension."""
        ...

    @property
    def taps(self) -> tuple[str, ...]:
        """The blocks' names, from input to output. Each is a tap and a top-level parameter."""
        ...

    @property
    def smallest_image(self) -> int:
        """The smallest image side that the model accepts, in pixels."""
        ...

    @property
    def image_format(self) -> ImageFormat | None:
        """The input that the pretrained weights expect, or None without pretrained weights."""
        ...

    @property
    def revision(self) -> str | None:
        """Identifies the pretrained weights: a repository's commit, or a digest of local files."""
        ...

    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> nn.Module:
        """Returns a Linen module from standardised images [n, height, width, 3] to `Embeddings`.

        It computes in `dtype`, and with `remat` recomputes its blocks in the backward pass. It has
        no variables but "params", behaves the same in training and evaluation, and declares its
        taps for `with_taps`.
        """
        ...

    def variables(self) -> dict[str, Any]:
        """Loads the module's pretrained variables. Empty for a model that starts from scratch."""
        ...

    def record(self) -> Mapping[str, Any]:
        """Returns the architecture as JSON data, from which `restore_encoder` rebuilds it."""
        ...
