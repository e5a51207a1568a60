"""Embeds batches of pixels, in the precision and the batch size that suit the devices."""

from operator import attrgetter
from typing import Any, Self

import jax
import numpy as np

from graphprompt.config import with_values
from graphprompt.data.prefetching import usable_cores
from graphprompt.methods.base.discovering.model import DiscoveryModel
from graphprompt.runtime.cpu_compiler import has_bfloat16_instructions
from graphprompt.runtime.devices import at_precision, per_device, replicate
from graphprompt.training.task import Tree
from promptcal_jax import ViTEncoder
from promptcal_jax.encoders.joined import JoinedEncoder

_IMAGES_PER_DEVICE = 16
_LEAST_BFLOAT16_WIDTH = 192
_PIXELS_PER_CORE = 2 * 224**2  # With more, the activations would not fit a CPU's cache.


class Embedder:
    """Runs a method's forward pass on this host's devices, `batch_size` images at a time.

    `forward` is the dotted name of the method's attribute to call.
    """

    def __init__(self, method: DiscoveryModel, forward: str = "embed") -> None:
        self.dtype = np.dtype(method.dtype)
        embed = at_precision(method.config.train.precision, attrgetter(forward)(method))
        self._mapped = method.compile(jax.pmap(embed, in_axes=(None, 0)))
        images = _IMAGES_PER_DEVICE
        if jax.default_backend() == "cpu":
            pixels = _PIXELS_PER_CORE * usable_cores()
            images = min(max(pixels // method.summary.preprocessing.image_size**2, 1), images)
        self.batch_size = images * jax.local_device_count()

    @classmethod
    def quickest(cls, method: DiscoveryModel, forward: str = "embed") -> Self:
        """An embedder in the fastest precision that the config allows.

        With `train.precision=auto`, a ViT uses bfloat16 on a CPU that has instructions for it.
        """
        encoder, is_auto = method.encoder, method.config.train.precision == "auto"
        members = encoder.members if isinstance(encoder, JoinedEncoder) else [encoder]
        is_wide_vit = all(
            isinstance(x, ViTEncoder) and x.width >= _LEAST_BFLOAT16_WIDTH for x in members
        )
        if (
            is_auto
            and is_wide_vit
            and jax.default_backend() == "cpu"
            and has_bfloat16_instructions()
        ):
            config = with_values(method.config, "train", precision="bfloat16")
            return cls(type(method)(config, method.summary), forward)
        return cls(method, forward)

    def place(self, variables: Tree) -> Tree:
        """Copies the variables to the devices, casting the kernels to the compute dtype."""

        def cast(path: tuple[Any, ...], array: np.ndarray) -> np.ndarray:
            return array.astype(self.dtype) if path[-1].key == "kernel" else array

        return replicate(jax.tree.map_with_path(cast, variables))

    def __call__(self, placed: Tree, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self._mapped(placed, per_device(pixels))).reshape(len(pixels), -1)
