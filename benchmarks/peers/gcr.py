"""A GCR step with all taps, in eager PyTorch."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import inputs
from benchmarks.harness import Work
from benchmarks.peers.backbones import BACKBONES
from benchmarks.peers.layers import DEVICE, Layers, load_weights, normalise, sgd


def step(folder: Path, model: str, batch: int, side: int, channels_last: bool) -> Work:
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if channels_last else torch.contiguous_format
    net = Layers(load_weights(folder, layout))
    optimizer = sgd(list(net.weights.values()))
    images = inputs.images(batch, side)[:, 0]
    labels = torch.tensor(inputs.labels(batch), dtype=torch.long, device=DEVICE)
    pairs = tuple(torch.triu_indices(batch, batch, 1, device=DEVICE))

    def work() -> float:
        taps = list(BACKBONES[model](net, normalise(images).contiguous(memory_format=layout)))
        pooled = F.adaptive_avg_pool2d(taps[-1], 1).flatten(1)
        logits = net.linear(pooled, "head")
        if channels_last:  # flattening in the stored order needs no copy
            taps = [tap.permute(0, 2, 3, 1) for tap in taps]
        target = (_graph(logits.detach().softmax(1)) * (labels[:, None] == labels))[pairs]
        errors = torch.stack([F.mse_loss(_graph(tap)[pairs], target) for tap in [*taps, pooled]])
        loss = F.cross_entropy(logits, labels) + errors @ (-errors.detach()).softmax(0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return work


def _graph(features: Tensor) -> Tensor:
    """The cosine graph. Like our side, it scales the products instead of normalising the tap."""
    rows = features.flatten(1)
    products = rows @ rows.T
    scales = products.diagonal().clamp_min(1e-24).rsqrt()
    return F.relu(products * scales[:, None] * scales)
