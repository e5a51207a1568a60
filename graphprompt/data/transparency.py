"""Choosing what lies behind a transparent picture, so that its content stays visible."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from graphprompt.data import tiff

_SAMPLED_SIDE = 512
_LIGHT, _WHITE = 224, 245  # the least value of any channel
_FAINT = 32  # an alpha below this hides nearly everything
_MUCH_WHITE = 1 / 3  # of what is visible
_MUCH_CLEAR = 0.1  # more than rounded corners


class Backdrop(NamedTuple):
    """The grey level behind a picture, and the lowest alpha that counts as opaque."""

    level: int = 255
    opaque: int = 255

    def behind(self, part: Image.Image) -> Image.Image:
        """Lays a part of the picture over this backdrop, and returns it as RGB."""
        if part.has_transparency_data:
            part = part.convert("RGBA")
            if self.opaque < 255:
                alphas = [255 * alpha // self.opaque for alpha in range(self.opaque)]
                part.putalpha(part.getchannel("A").point(alphas + [255] * (256 - self.opaque)))
            plain = Image.new("RGBA", part.size, (self.level, self.level, self.level, 255))
            part = Image.alpha_composite(plain, part)
        return part if part.mode == "RGB" else part.convert("RGB")


def backdrop_for(picture: Image.Image, is_tiff: bool) -> Backdrop:
    """Chooses white, or mid-grey if the content would vanish against white."""
    if not picture.has_transparency_data:
        return Backdrop()
    sample = np.asarray(_sample(picture).convert("RGBA"))
    alpha = sample[..., 3]
    if (least := alpha.min()) == 255:
        return Backdrop()
    darkest = np.minimum(np.minimum(sample[..., 0], sample[..., 1]), sample[..., 2])
    if (most := int(alpha.max())) < _FAINT:  # the sample may have missed a few pixels
        with_alpha = picture if "A" in picture.getbands() else picture.convert("RGBA")
        most = int(np.max(with_alpha.getchannel("A").getextrema()))
    has_colours = (sample[..., :3] != sample[0, 0, :3]).any()
    if least == most:  # some programs leave the alpha channel at 0
        return Backdrop(opaque=0) if most < _FAINT and has_colours else Backdrop()
    if is_tiff and has_colours and np.mean((alpha > 0) & (alpha < 255)) > 0.9:
        raise ValueError(
            "its last band is marked as transparency, but looks like a measurement such as "
            f"infrared; {tiff.CHOOSE_BANDS}"
        )
    level = 128 if _vanishes_in_white(darkest, alpha) else 255
    return Backdrop(level, most if most < _FAINT else 255)


def _sample(picture: Image.Image) -> Image.Image:
    width, height = (min(length, _SAMPLED_SIDE) for length in picture.size)
    return picture.resize((width, height), Image.Resampling.NEAREST)


def _vanishes_in_white(darkest: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether all that is visible is light, or much of it is white without an outline."""
    if not (visible := alpha.sum()):
        return False
    if not alpha[darkest < _LIGHT].any():
        return True
    is_white, is_clear = darkest >= _WHITE, alpha < alpha.max() / 2
    if is_clear.mean() < _MUCH_CLEAR or alpha[is_white].sum() < _MUCH_WHITE * visible:
        return False
    from scipy import ndimage  # slow to import, and seldom needed

    merged = ndimage.binary_propagation(is_clear, mask=is_white | is_clear)
    return alpha[merged & is_white].sum() >= _MUCH_WHITE * visible
