"""What every backbone has in common: its call signature, taps and rematerialisation.

A new backbone subclasses `Backbone`, and defines `default_taps` and `_classify`. Build it from
`layers`, and use only its `batch_norm` and `nn.Dropout` for whatever depends on the batch, because
`global_batch` reaches nothing else. Wrap block classes in `rematerialised`, and give no submodule
the name of a tap. List the fields that callers may set in `_options`, and return any limits on the
image size from `_size_rule`.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import ClassVar, TypeVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Images = Float[Array, "n height width channels"]
Tokens = Float[Array, "n tokens width"]
Kernel = Float[Array, "height width channels_per_group features"]
Logits = Float[Array, "n classes"]
Block = TypeVar("Block", bound=type[nn.Module])

FOUR_STAGE_TAPS = ("stem", "stage1", "stage2", "stage3", "stage4", "pool")


def check_images(images: Images, model: str, *, min_size: int = 1, multiple_of: int = 1) -> None:
    """Raises ValueError unless `images` is a batch that `model` can take."""
    shape = images.shape
    if len(shape) != 4 or (shape[1] in (1, 3) and shape[3] > 4):
        raise ValueError(
            f"{model} takes images of shape [batch, height, width, channels], but got {shape}. "
            "Add the missing axis or move the channels last."
        )
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(
            f"{model} takes floating-point images, but got {images.dtype}. "
            "Scale and normalise the pixels first."
        )
    if any(side < min_size or side % multiple_of for side in shape[1:3]):
        rule = f" and a multiple of {multiple_of}" if multiple_of > 1 else ""
        raise ValueError(
            f"{model} cannot take {shape[1]}×{shape[2]} images. "
            f"Resize them so that each side is at least {max(min_size, multiple_of)} px{rule}."
        )


def check_positive(**sizes: object) -> None:
    """Raises ValueError unless every value is a whole number above zero."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
            raise ValueError(f"{name} must be a positive integer, but got {size!r}.")


def rematerialised(block: Block, remat: bool) -> Block:
    """Returns the block class, wrapped to be recomputed in the backward pass if `remat`.

    Give every instance a name: automatic names differ between the two forms.
    """
    return nn.remat(block) if remat else block


class Backbone(nn.Module):
    """A classifier that sows named activations into the collection "taps".

    Attributes:
        num_classes: The number of logits.
        dtype: The type to compute in. Parameters, batch statistics and logits stay float32.
        remat: Whether to recompute each block in the backward pass.
    """

    num_classes: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    # The fields that `create_model` lets a caller set.
    _options: ClassVar[tuple[str, ...]] = ()

    @property
    def default_taps(self) -> tuple[str, ...]:
        """The taps that GCR's placements choose from, in forward order."""
        return FOUR_STAGE_TAPS

    @property
    def all_taps(self) -> tuple[str, ...]:
        """Every tap that the model sows, in forward order."""
        return self.default_taps

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> Logits:
        check_images(images, type(self).__name__, **self._size_rule())
        # Every layer computes in the type of its input, so this one cast sets them all.
        return self._classify(jnp.asarray(images, self.dtype), train).astype(jnp.float32)

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        """The model's limits on the image size, as keyword arguments of `check_images`."""
        return {}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        raise NotImplementedError

    @nn.nowrap
    def _tap(self, name: str, x: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
        """Sows and returns `x`. Flax forbids a submodule of the same name as a tap."""
        if not self.is_initializing():
            self.sow("taps", name, x)
        return x


class DropPathBackbone(Backbone):
    """A backbone whose drop-path rate rises linearly from 0 to `drop_path` over its blocks."""

    drop_path: float = 0.0

    _options = ("drop_path",)

    def __post_init__(self) -> None:
        if not isinstance(self.drop_path, int | float) or not 0 <= self.drop_path < 1:
            raise ValueError(f"drop_path must be a number in [0, 1), but got {self.drop_path!r}.")
        super().__post_init__()

    @nn.nowrap
    def _drop_rates(self, blocks: int) -> Iterator[float]:
        return (self.drop_path * i / max(blocks - 1, 1) for i in range(blocks))
