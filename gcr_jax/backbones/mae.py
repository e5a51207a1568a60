"""A masked autoencoder (He et al., 2022) at CIFAR scale, and the classifier fine-tuned from it.

Both keep the encoder's parameters under "encoder": fine-tuning copies that subtree. The GCR paper
does not state its model's size, so the defaults are those of the CIFAR port IcarusWizard/MAE.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from gcr_jax.backbones.base import Images, check_images, check_positive
from gcr_jax.backbones.initializers import Init, fan_in_uniform
from gcr_jax.backbones.layers import linear
from gcr_jax.backbones.transformer import add_positions, transformer_blocks
from gcr_jax.backbones.vit import TOKEN_INIT, Encoder, ViT


def _check_sizes(model: "MAEClassifier | MaskedAutoencoder") -> None:
    check_positive(**{name: getattr(model, name) for name in MAEClassifier._options})
    if model.width % model.heads:
        raise ValueError(f"width ({model.width}) must be a multiple of heads ({model.heads}).")


class MAEClassifier(ViT):
    width: int = 192
    heads: int = 3
    patch_size: int = 2
    qkv_bias: bool = False
    class_position: bool = False
    weights: Init = fan_in_uniform

    _options = ("width", "depth", "heads", "patch_size")

    def __post_init__(self) -> None:
        _check_sizes(self)
        super().__post_init__()


class MaskedAutoencoder(nn.Module):
    """Pre-trains the encoder of `mae_tiny` by reconstructing hidden patches.

    `width`, `depth`, `heads` and `patch_size` must equal the options of the classifier.

    Example:
        >>> import jax
        >>> model = MaskedAutoencoder(width=8, depth=1, heads=2, decoder_depth=1)
        >>> images = jnp.zeros((3, 8, 8, 1))
        >>> noise = jax.random.uniform(jax.random.key(0), (3, model.num_patches(8)))
        >>> losses, variables = jax.jit(model.init_with_output)(jax.random.key(1), images, noise)
        >>> losses.shape, "encoder" in variables["params"]
        ((3,), True)
    """

    dtype: DTypeLike = jnp.float32
    remat: bool = False
    mask_ratio: float = 0.75
    width: int = MAEClassifier.width
    depth: int = MAEClassifier.depth
    heads: int = MAEClassifier.heads
    patch_size: int = MAEClassifier.patch_size
    decoder_depth: int = 4

    def __post_init__(self) -> None:
        _check_sizes(self)
        check_positive(decoder_depth=self.decoder_depth)
        if not 0 < self.mask_ratio < 1:
            raise ValueError(f"mask_ratio must lie between 0 and 1, but got {self.mask_ratio!r}.")
        super().__post_init__()

    @nn.nowrap
    def num_patches(self, image_size: int) -> int:
        """The length of a row of `noise` for square images of this side."""
        if image_size < 1 or image_size % self.patch_size:
            raise ValueError(
                f"image_size ({image_size}) must be a multiple of patch_size ({self.patch_size})."
            )
        return (image_size // self.patch_size) ** 2

    @nn.compact
    def __call__(self, images: Images, noise: Float[Array, "n patches"]) -> Float[Array, " n"]:
        """Returns each sample's pixel MSE on its hidden patches.

        The patches with the lowest `noise` stay visible.
        """
        check_images(images, type(self).__name__, multiple_of=self.patch_size)
        target = _patches(jnp.asarray(images, jnp.float32), self.patch_size)
        n, total, pixels = target.shape
        if noise.shape != (n, total):
            raise ValueError(f"noise must have shape {(n, total)}, but got {noise.shape}.")
        shown = round(total * (1 - self.mask_ratio))
        if not 0 < shown < total:
            raise ValueError(
                f"mask_ratio={self.mask_ratio} leaves {shown} of {total} patches visible, but "
                "some must be visible and some hidden. Change mask_ratio or lower patch_size."
            )
        order = jnp.argsort(noise, axis=1)
        rank = jnp.argsort(order, axis=1)

        sizes = (self.width, self.depth, self.heads, self.patch_size)
        encoder = Encoder(*sizes, self.remat, name="encoder")
        encoded = encoder(jnp.asarray(images, self.dtype), order[:, :shown])["output"]

        mask = self.param("mask_token", TOKEN_INIT, (self.width,), jnp.float32).astype(self.dtype)
        masks = jnp.broadcast_to(mask, (n, total - shown, self.width))
        ranked = jnp.concatenate([encoded[:, 1:], masks], axis=1)
        in_place = jnp.take_along_axis(ranked, rank[..., None], axis=1)
        x = jnp.concatenate([encoded[:, :1], in_place], axis=1)
        x = add_positions(self, x, "decoder_positions", TOKEN_INIT)
        names = [f"decoder_layer{i + 1}" for i in range(self.decoder_depth)]
        x = transformer_blocks(self, x, names, self.remat, self.heads, False)[-1]
        predicted = linear(x[:, 1:].astype(jnp.float32), pixels, "decoder_head")
        return jnp.square(predicted - target).mean(axis=2).mean(axis=1, where=rank >= shown)


def _patches(images: Images, size: int) -> Float[Array, "n patches pixels"]:
    n, height, width, channels = images.shape
    rows, columns = height // size, width // size
    cells = images.reshape(n, rows, size, columns, size, channels).swapaxes(2, 3)
    return cells.reshape(n, rows * columns, size * size * channels)
