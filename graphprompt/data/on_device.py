"""Holds a small data set on the devices, which crop, resize, flip and rotate it inside the step.

The views are bit for bit those that the host makes with Pillow. The host draws the same random
numbers, and the devices repeat Pillow's fixed-point arithmetic with Pillow's own weights.
"""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8
from PIL import Image

from graphprompt.data.augment import Augment, CentreCrop, RandomCrop
from graphprompt.data.examples import Examples, loaders
from graphprompt.data.images import UnreadableImage
from graphprompt.data.preprocessing import Preprocessing
from graphprompt.runtime.devices import highest_of_hosts, say, warn

_AUTO_BYTES, _AUTO_SIDE = 512 << 20, 128
_READ_AT_ONCE = 512
_WEIGHT_BITS, _POSITION_BITS = 22, 16  # Pillow's fractional bits, in resizing and in rotating


class Held(NamedTuple):
    """The arrays that every device holds.

    `down` and `across` hold the resampling weights along each axis, for each position of the crop.
    """

    pixels: UInt8[np.ndarray, "n height*width*3"]  # flat, or a TPU would pad the short axes
    down: Int[np.ndarray, "tops side height"]
    across: Int[np.ndarray, "lefts side width"]


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceImages:
    """A data set's pixels, and the two halves of its augmentation: `choose` and `render`."""

    held: Held
    degrees: float
    flips: bool

    def choose(self, draws: np.ndarray) -> np.ndarray:
        """Turns the [..., 4] uniform draws of `RandomCrop` into int32 [..., 9] choices.

        They are the crop's vertical and horizontal position, whether to flip, and the 2×3
        fixed-point matrix of the rotation.
        """
        down, across, flip, turn = np.moveaxis(draws, -1, 0)
        place = down * len(self.held.down), across * len(self.held.across)
        angle = -np.radians((2 * turn - 1) * self.degrees % 360)
        cos, sin, centre = np.cos(angle), np.sin(angle), self.held.down.shape[1] / 2
        matrix = [x for a, b in ((cos, sin), (-sin, cos)) for x in (a, b, _shift(a, b, centre))]
        fixed = np.floor(np.array(matrix) * 2**_POSITION_BITS + 0.5)
        return np.stack([*place, (flip < 0.5) & self.flips, *fixed], -1).astype(np.int32)

    def render(
        self, held: Held, indices: Int[Array, " n"], choices: Int[Array, "n views 9"]
    ) -> UInt8[Array, "n views side side 3"]:
        """The views that `choices` describe. `held` is the device's copy of `self.held`."""

        def view(image: Array, choice: Array) -> Array:
            across = held.across[choice[1]]
            image = _resample("sw,hwc->hsc", jnp.where(choice[2], across[::-1], across), image)
            image = _resample("sh,hwc->swc", held.down[choice[0]], image)
            return _rotate(image, choice[3:].reshape(2, 3)) if self.degrees else image

        shape = (-1, held.down.shape[2], held.across.shape[2], 3)
        return jax.vmap(jax.vmap(view, (None, 0)))(held.pixels[indices].reshape(shape), choices)


class _Unsuited(Exception):
    """Says why these images cannot be held on the devices."""


def hold_images(
    examples: Examples, augment: Augment, wanted: bool | Literal["auto"]
) -> DeviceImages | None:
    """Reads the images for `data.on_device`. None means that the host makes the views."""
    if wanted is False or (wanted == "auto" and jax.default_backend() == "cpu"):
        return None
    reason = ""
    try:
        if not isinstance(augment, RandomCrop | CentreCrop):
            raise _Unsuited("this data.augmentation does more than crop, flip and rotate")
        if augment.preprocessing.fit == "pad":
            raise _Unsuited("the images are padded to squares")
        pixels = _read_all(examples, augment.preprocessing, only_small=wanted == "auto")
        held = device_images(pixels, augment)
    except _Unsuited as error:
        reason = str(error)
    if highest_of_hosts(bool(reason)):  # all hosts must compile the same step
        if wanted is True:
            reason = reason or "another host cannot read an image"
            warn(f"data.on_device=true has no effect: {reason}. The host makes the same batches.")
        return None
    say(f"holding {len(pixels):,} images on each device ({pixels.nbytes / 2**20:,.0f} MiB)")
    return held


def device_images(
    pixels: UInt8[np.ndarray, "n height width 3"], augment: RandomCrop | CentreCrop
) -> DeviceImages:
    """Returns these images with the weight tables from which the devices reproduce `augment`."""
    preprocessing, tables = augment.preprocessing, []
    shapes = pixels.shape[1:3], preprocessing.resized_shape(pixels[0])
    for length, resized in zip(*shapes, strict=True):
        slack = resized - preprocessing.image_size
        starts = range(round(slack / 2), round(slack / 2) + 1)
        if isinstance(augment, RandomCrop):
            starts = range(-augment.padding, slack + augment.padding + 1)
        tables.append(np.array([_weights(preprocessing, length, resized, x) for x in starts]))
    held = Held(pixels.reshape(len(pixels), -1), *tables)
    if isinstance(augment, CentreCrop):
        return DeviceImages(held, degrees=0.0, flips=False)
    return DeviceImages(held, augment.degrees, flips=True)


def _read_all(examples: Examples, preprocessing: Preprocessing, only_small: bool) -> np.ndarray:
    count = len(examples)
    images: list[np.ndarray] = []
    for first in range(0, count, _READ_AT_ONCE):
        indices = range(first, min(first + _READ_AT_ONCE, count))
        for index, load in zip(indices, loaders(examples.images, indices), strict=True):
            try:
                image = load(preprocessing.decoded_side)
            except UnreadableImage:
                raise _Unsuited(f"{examples.names[index]} is unreadable") from None
            if only_small and (max(image.shape) > _AUTO_SIDE or count * image.size > _AUTO_BYTES):
                raise _Unsuited("the images are large")
            if images and image.shape != images[0].shape:
                raise _Unsuited("the images differ in size")
            images.append(image)
    return np.array(images)


def _weights(preprocessing: Preprocessing, length: int, resized: int, start: int) -> np.ndarray:
    """Returns the int32 [side, length] weights that `Preprocessing.crop` applies along one axis.

    They are measured by letting Pillow resize an identity matrix.
    """
    side = preprocessing.image_size
    first, stop = max(start, 0), min(start + side, resized)
    impulses = Image.fromarray(np.eye(length, dtype=np.int32) << _WEIGHT_BITS)
    box = (0, first * length / resized, length, stop * length / resized)
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    inside = np.asarray(impulses.resize((length, stop - first), resample, box))
    return np.pad(inside, ((first - start, start + side - stop), (0, 0)))


def _resample(subscripts: str, weights: Array, image: Array) -> Array:
    """Applies fixed-point weights one byte at a time, so that even bfloat16 products are exact."""
    total = jnp.int32(1 << (_WEIGHT_BITS - 1))
    for shift, byte in ((0, weights & 255), (8, (weights >> 8) & 255), (16, weights >> 16)):
        part = jnp.einsum(subscripts, byte.astype(jnp.float32), image.astype(jnp.float32))
        total += part.astype(jnp.int32) << shift
    return jnp.clip(total >> _WEIGHT_BITS, 0, 255).astype(jnp.uint8)


def _shift(along_x: np.ndarray, along_y: np.ndarray, centre: float) -> np.ndarray:
    """Returns one source coordinate of the first pixel's middle, in a rotation about the centre."""
    return centre + (along_x + along_y) * (0.5 - centre)


def _rotate(image: Array, matrix: Int[Array, "2 3"]) -> Array:
    axis = jnp.arange(len(image))
    x, y = ((a * axis + b * axis[:, None] + c) >> _POSITION_BITS for a, b, c in matrix)
    return image.at[y, x].get(mode="fill", fill_value=0, wrap_negative_indices=False)
