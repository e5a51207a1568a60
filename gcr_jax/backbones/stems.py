"""The CNNs' two stems: the paper's, for small images, and the original, which downsamples."""

import warnings

import flax.linen as nn

from gcr_jax.backbones.base import Backbone, Images

LARGE_SIDE, _SMALL_SIDE = 128, 64


class StemmedBackbone(Backbone):
    """A CNN whose `stem` is "cifar", as in the GCR paper, or "imagenet", as first published."""

    stem: str = "cifar"

    _options = ("stem",)

    def __post_init__(self) -> None:
        if self.stem not in ("cifar", "imagenet"):
            raise ValueError(f"stem must be 'cifar' or 'imagenet', but got {self.stem!r}.")
        super().__post_init__()

    @nn.nowrap
    def _downsamples(self, x: Images) -> bool:
        """Whether the stem is "imagenet". Warns if the size of `x` suits the other stem."""
        side, downsamples = min(x.shape[1:3]), self.stem == "imagenet"
        if downsamples and side <= _SMALL_SIDE:
            problem, remedy = "shrinks them before the first block, which costs accuracy", "cifar"
        elif not downsamples and side >= LARGE_SIDE:
            problem, remedy = "makes the network do 4 to 16 times the work", "imagenet"
        else:
            return downsamples
        warnings.warn(
            f"The {self.stem!r} stem does not suit {side} px images: it {problem}. "
            f"For new weights, set the model option stem={remedy!r}.",
            stacklevel=2,
        )
        return downsamples
