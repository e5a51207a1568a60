"""PyTorch's layers over a flat set of named weights, which start equal to our side's."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import inputs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # JAX's defaults


class Layers:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        self._running: dict[str, tuple[Tensor, Tensor]] = {}

    def linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}.kernel"], self.weights.get(f"{name}.bias"))

    def layer_norm(self, x: Tensor, name: str, epsilon: float = 1e-5) -> Tensor:
        scale, bias = self.weights[f"{name}.scale"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, scale.shape, scale, bias, epsilon)

    def conv(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel, bias = self.weights[f"{name}.kernel"], self.weights.get(f"{name}.bias")
        groups = x.shape[1] // kernel.shape[1]
        return F.conv2d(x, kernel, bias, stride, kernel.shape[2] // 2, groups=groups)

    def conv_bn(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        scale, bias = self.weights[f"{name}_bn.scale"], self.weights[f"{name}_bn.bias"]
        if name not in self._running:
            self._running[name] = torch.zeros_like(scale), torch.ones_like(scale)
        return F.batch_norm(self.conv(x, name, stride), *self._running[name], scale, bias, True)


def load_weights(
    folder: Path, layout: torch.memory_format = torch.contiguous_format
) -> dict[str, Tensor]:
    weights = {}
    for name, array in np.load(folder / "weights.npz").items():
        x = torch.tensor(array, device=DEVICE)
        if name.endswith("kernel") and x.ndim == 4:
            x = x.permute(3, 2, 0, 1).clone(memory_format=layout)
        elif name.endswith(("kernel", "directions")):
            x = x.T.contiguous()
        weights[name] = x
    return weights


def sgd(weights: list[Tensor]) -> torch.optim.SGD:
    return torch.optim.SGD(
        [x.requires_grad_() for x in weights],
        inputs.LEARNING_RATE,
        inputs.MOMENTUM,
        weight_decay=inputs.WEIGHT_DECAY,
        fused=True,
    )


def normalise(images: np.ndarray) -> Tensor:
    """uint8 [n, side, side, 3] to standardised [n, 3, side, side]."""
    mean, std = (torch.tensor(x, device=DEVICE) for x in (inputs.MEAN, inputs.STD))
    return ((torch.from_numpy(images).to(DEVICE) / 255 - mean) / std).permute(0, 3, 1, 2)
