"""What a model's input is: the size, the evaluation crop and the pixel statistics."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resizes the short side to `resize` (default: `image_size`) and crops the centre.

    With `fit` "pad" or "stretch", the whole image becomes a square of that side first. Padding
    has the median colour of the border. `mean` and `std` are per channel, for pixels in [0, 1].
    """

    image_size: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    resize: int | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    fit: Literal["crop", "pad", "stretch"] = "crop"

    def __post_init__(self) -> None:
        if self.resize is not None and self.resize < self.image_size:
            raise ValueError(f"resize={self.resize} is below image_size={self.image_size}.")

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3] to uint8 [S, S, 3]."""
        height, width = self.resized_shape(image)
        size = self.image_size
        return self.crop(image, round((height - size) / 2), round((width - size) / 2))

    @property
    def decoded_side(self) -> int:
        """The shortest side to which decoding may shrink a large image, leaving room for crops."""
        return max(512, 2 * self.image_size)

    def resized_shape(self, image: np.ndarray) -> tuple[int, int]:
        """The image's height and width between resizing and cropping."""
        height, width = image.shape[:2]
        side, short = self.resize or self.image_size, min(height, width)
        if self.fit != "crop":
            return side, side
        return side * height // short, side * width // short

    def crop(self, image: np.ndarray, top: int, left: int) -> np.ndarray:
        """The S×S window of the resized image at this corner; black beyond the image's edges."""
        size, (height, width) = self.image_size, self.resized_shape(image)
        if self.fit == "pad":
            image = self._padded(image, height)
        y0, y1 = max(top, 0), min(top + size, height)
        x0, x1 = max(left, 0), min(left + size, width)
        if (height, width) == image.shape[:2]:
            window = image[y0:y1, x0:x1]
        else:
            # Resampling only the window is quicker, and safe for any aspect ratio.
            rows, columns = image.shape[:2]
            box = (x0 * columns / width, y0 * rows / height)
            box_end = (x1 * columns / width, y1 * rows / height)
            resample = Image.Resampling[self.interpolation.upper()]
            picture = Image.fromarray(image).resize((x1 - x0, y1 - y0), resample, box + box_end)
            window = np.asarray(picture)
        if window.shape[:2] == (size, size):
            return window
        canvas = np.zeros((size, size, 3), np.uint8)
        canvas[y0 - top : y1 - top, x0 - left : x1 - left] = window
        return canvas

    def normalise(self, images: Any) -> Any:
        """uint8 [..., 3] to standardised float32, for NumPy and JAX arrays, also under `jit`."""
        mean, std = np.asarray(self.mean, np.float32), np.asarray(self.std, np.float32)
        return (images.astype(np.float32) - 255 * mean) / (255 * std)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as JSON-compatible values."""
        fields = dataclasses.asdict(self) | {"mean": list(self.mean), "std": list(self.std)}
        # these fields name caches, and the default must keep the names from before `fit` existed
        if self.fit == "crop":
            del fields["fit"]
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})

    def _padded(self, image: np.ndarray, side: int) -> np.ndarray:
        longest = max(image.shape[:2])
        height, width = (max(round(side * length / longest), 1) for length in image.shape[:2])
        resample = Image.Resampling[self.interpolation.upper()]
        inner = np.asarray(Image.fromarray(image).resize((width, height), resample))
        border = np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]])
        canvas = np.full((side, side, 3), np.median(border, 0), np.uint8)
        top, left = (side - height) // 2, (side - width) // 2
        canvas[top : top + height, left : left + width] = inner
        return canvas
