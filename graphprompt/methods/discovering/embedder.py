"""Embeds batches of pixels, in the precision and the batch size that suit the devices."""

import os
from operator import attrgetter
from typing import Any, Self

import jax
import numpy as np

from graphprompt.config import with_values
from graphprompt.methods.discovering.model import DiscoveryModel
from graphprompt.runtime.cpu_compiler import has_bfloat16_instructions
from graphprompt.runtime.devices import at_precision, per_device, replicate
from graphprompt.training.task import Tree
from promptcal_jax import ViTEncoder
from promptcal_jax.encoders.joined import JoinedEncoder

_IMAGES_PER_DEVICE = 16
_LEAST_BFLOAT16_WIDTH = 192
_PIXELS_PER_CORE = 2 * 224**2  # The activations of more would not stay in a CPU's cache.


class Embedder:
    """Runs a method's attribute `forward` on this host's devices, `batch_size` images at a time."""

    def __init__(self, method: DiscoveryModel, forward: str = "embed") -> None:
        self.dtype = np.dtype(method.dtype)
        embed = at_precision(method.config.train.precision, attrgetter(forward)(method))
        self._mapped = method.task.tuned_for(method, jax.pmap(embed, in_axes=(None, 0)))
        images = _IMAGES_PER_DEVICE
        if jax.default_backend() == "cpu":
            pixels = _PIXELS_PER_CORE * (os.cpu_count() or 1)
            images = min(max(pixels // method.summary.preprocessing.image_size**2, 1), images)
        self.batch_size = images * jax.local_device_count()

    @classmethod
    def quickest(cls, method: DiscoveryModel, forward: str = "embed") -> Self:
        """With `train.precision=auto`, a ViT uses bfloat16 on a CPU that has its instructions."""
        encoder, is_free = method.encoder, method.config.train.precision == "auto"
        members = encoder.members if isinstance(encoder, JoinedEncoder) else [encoder]
        gains = all(isinstance(x, ViTEncoder) and x.width >= _LEAST_BFLOAT16_WIDTH for x in members)
        if is_free and gains and jax.default_backend() == "cpu" and has_bfloat16_instructions():
            config = with_values(method.config, "train", precision="bfloat16")
            return cls(type(method)(config, method.summary), forward)
        return cls(method, forward)

    def place(self, variables: Tree) -> Tree:
        """Copies the variables to the devices, with the kernels in the type they are used in."""

        def cast(path: tuple[Any, ...], array: np.ndarray) -> np.ndarray:
            return array.astype(self.dtype) if path[-1].key == "kernel" else array

        return replicate(jax.tree.map_with_path(cast, variables))

    def __call__(self, placed: Tree, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self._mapped(placed, per_device(pixels))).reshape(len(pixels), -1)
