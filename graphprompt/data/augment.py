"""Random training views. Each takes a uint8 [H, W, 3] image and returns uint8 [S, S, 3]."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from graphprompt.data.preprocessing import Preprocessing
from graphprompt.data.randaugment import rand_augment

Augment = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclasses.dataclass(frozen=True)
class CentreCrop:
    """The evaluation view: no augmentation."""

    preprocessing: Preprocessing

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.preprocessing(image)


@dataclasses.dataclass(frozen=True)
class RandomCrop:
    """Resizes, pads with black, crops anywhere, flips, and rotates by up to `degrees`."""

    preprocessing: Preprocessing
    padding: int = 0
    degrees: float = 0.0

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        height, width = self.preprocessing.resized_shape(image)
        slack = 2 * self.padding + 1 - self.preprocessing.image_size
        down, across, flip, turn = rng.random(4).tolist()
        top = int(down * (height + slack)) - self.padding
        left = int(across * (width + slack)) - self.padding
        picture = Image.fromarray(self.preprocessing.crop(image, top, left))
        if flip < 0.5:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if self.degrees:
            picture = picture.rotate((2 * turn - 1) * self.degrees, Image.Resampling.NEAREST)
        return np.asarray(picture)


@dataclasses.dataclass(frozen=True)
class Deit:
    """DeiT's recipe: random-resized crop, flip, RandAugment, and random erasing one time in 4."""

    preprocessing: Preprocessing

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self.preprocessing.image_size
        mean, std = 255 * np.array([self.preprocessing.mean, self.preprocessing.std])
        height, width = image.shape[:2]
        box = _random_box(rng, height, width, area=(0.08, 1.0), aspect=4 / 3)
        picture = Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC, box)
        if rng.random() < 0.5:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        view = np.array(rand_augment(picture, rng, fill=tuple(round(value) for value in mean)))
        if rng.random() < 0.25 and (box := _random_box(rng, size, size, (0.02, 1 / 3), 1 / 0.3)):
            patch = view[box[1] : box[3], box[0] : box[2]]
            patch[:] = np.clip(mean + std * rng.standard_normal(patch.shape), 0, 255)
        return view


def _random_box(
    rng: np.random.Generator, height: int, width: int, area: tuple[float, float], aspect: float
) -> tuple[int, int, int, int] | None:
    """Draws a box as (left, top, right, bottom), or returns None if ten tries find none that fits.

    `area` is the range of the fraction of the image to cover, and `aspect` the largest aspect
    ratio.
    """
    for _ in range(10):
        pixels, ratio = height * width * rng.uniform(*area), aspect ** rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1))
            return left, top, left + columns, top + rows
    return None


@dataclasses.dataclass(frozen=True)
class Warp:
    """A small affine warp and pixel noise, without flips: for digits and letters.

    Each strength is the half-width of a uniform distribution, except `noise`, which is a standard
    deviation for pixels in [0, 1]. `shift` is a fraction of the side. On tiny images, call overhead
    outweighs the arithmetic, so `apply` warps a whole batch at once.
    """

    preprocessing: Preprocessing
    degrees: float = 12.0
    zoom: float = 0.1
    shear: float = 0.1
    shift: float = 0.08
    noise: float = 0.05

    @property
    def draws(self) -> int:
        """The number of uniform random numbers that one view needs."""
        return 6 + self.preprocessing.image_size**2

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.apply(self.preprocessing(image)[None], rng.random((1, self.draws)))[0]

    def apply(self, images: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Warps uint8 [n, S, S, 3] images, given [n, draws] numbers in [0, 1)."""
        count, size = images.shape[:2]
        signed = (2 * uniform - 1).astype(np.float32)
        turn, zoom_x, zoom_y, shear, right, down = signed[:, :6].T[:, :, None, None]
        angle, centre = turn * math.radians(self.degrees), (size - 1) / 2
        axis = np.arange(size, dtype=np.float32) - centre
        v = axis[:, None] * (1 + self.zoom * zoom_y)
        u = axis * (1 + self.zoom * zoom_x) + self.shear * shear * v
        x = np.cos(angle) * u - np.sin(angle) * v + self.shift * size * right
        y = np.sin(angle) * u + np.cos(angle) * v + self.shift * size * down

        # Bilinear sampling, from a black frame that is wide enough for every clipped corner.
        side = size + 3
        framed = np.zeros((3, count, side, side), np.float32)
        framed[:, :, 1:-2, 1:-2] = images.transpose(3, 0, 1, 2)
        x, y = np.clip(x + centre + 1, 0, size + 1), np.clip(y + centre + 1, 0, size + 1)
        column, row = np.floor(x), np.floor(y)
        corner = (row * side + column).astype(np.intp) + side**2 * np.arange(count)[:, None, None]
        a, b, c, d = (framed.reshape(3, -1).take(corner + k, 1) for k in (0, 1, side, side + 1))
        upper, lower = a + (b - a) * (x - column), c + (d - c) * (x - column)
        warped = upper + (lower - upper) * (y - row)

        warped += 255 * math.sqrt(3) * self.noise * signed[:, 6:].reshape(count, size, size)
        return np.clip(warped + 0.5, 0, 255).astype(np.uint8).transpose(1, 2, 3, 0)
