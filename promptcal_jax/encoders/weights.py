"""Hands out a checkpoint's tensors in Flax's layout, and collects every mismatch."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import safetensors

from promptcal_jax.encoders.torch_archive import read_state_dict

Layer = dict[str, np.ndarray]


class Weights:
    """The tensors in the files `paths`, each read on request. `prefix` is cut from their names.

    `asked` records the name and shape of every request. So a conversion that runs without any paths
    lists what a checkpoint must hold.
    """

    def __init__(self, paths: Iterable[Path] = (), prefix: str = "") -> None:
        self.asked: dict[str, tuple[int, ...]] = {}
        self._problems: list[str] = []
        self._left = {
            re.sub(f"^(?:{prefix})", "", name): read
            for path in paths
            for name, read in _readers(path).items()
        }

    @classmethod
    def of(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        """Wraps tensors that are already in memory."""
        weights = cls()
        weights._left = {name: tensor.view for name, tensor in tensors.items()}
        return weights

    def take(self, name: str, *shape: int) -> np.ndarray:
        """Returns a tensor in float32. A missing or misshapen one is noted, and read as ones."""
        self.asked[name] = shape
        if name not in self._left:
            self._problems.append(f"missing: {name}")
        elif (tensor := self._left.pop(name)()).shape != shape:
            self._problems.append(f"misshapen: {name} is {tensor.shape}, not {shape}")
        else:
            return np.asarray(tensor, np.float32)
        return np.broadcast_to(np.float32(1), shape)

    def dense(self, name: str, inputs: int, outputs: int, bias: bool = True) -> Layer:
        """Returns a dense layer's parameters. Without a stored `bias`, it gets a bias of zeros."""
        kernel = self.take(f"{name}.weight", outputs, inputs).T
        return {"kernel": kernel, "bias": self._bias(name, outputs, bias)}

    def patches(self, name: str, side: int, outputs: int, bias: bool = True) -> Layer:
        """A convolution over whole patches, as a dense layer."""
        kernel = self.kernel(name, side, 3, outputs).reshape(-1, outputs)
        return {"kernel": kernel, "bias": self._bias(name, outputs, bias)}

    def kernel(self, name: str, side: int, inputs: int, outputs: int) -> np.ndarray:
        return self.take(f"{name}.weight", outputs, inputs, side, side).transpose(2, 3, 1, 0)

    def norm(self, name: str, width: int) -> Layer:
        return {"scale": self.take(f"{name}.weight", width), "bias": self._bias(name, width, True)}

    def problems(self, unused: str) -> list[str]:
        """Lists the mismatches, and the leftover tensors whose names do not match `unused`."""
        left = sorted(name for name in self._left if not re.match(unused, name))
        return self._problems + [f"unmapped: {name}" for name in left]

    def _bias(self, name: str, width: int, is_stored: bool) -> np.ndarray:
        return self.take(f"{name}.bias", width) if is_stored else np.zeros(width, np.float32)


def unpack(layer: Layer, *names: str) -> dict[str, Layer]:
    """Splits a dense layer that computes several at once, such as queries, keys and values."""
    return {
        name: {key: np.split(x, len(names), -1)[place] for key, x in layer.items()}
        for place, name in enumerate(names)
    }


def _readers(path: Path) -> dict[str, Callable[[], np.ndarray]]:
    if path.suffix == ".bin":
        return {name: tensor.view for name, tensor in read_state_dict(path).items()}
    try:
        file = safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(f"Cannot read {path}: {error}. Delete it and fetch it again.") from error
    return {name: functools.partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
