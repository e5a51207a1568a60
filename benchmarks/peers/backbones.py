"""The benchmarked backbones in eager PyTorch. Each yields its taps before the global pool."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.peers.layers import Layers


def mobilenet(net: Layers, x: Tensor) -> Iterator[Tensor]:
    def unit(x: Tensor, name: str, stride: int) -> Tensor:
        x = net.conv_bn(x, f"{name}.depthwise", stride).relu_()
        return net.conv_bn(x, f"{name}.pointwise").relu_()

    yield (x := unit(net.conv_bn(x, "stem_conv").relu_(), "stem_block", 1))
    for stage in range(1, 5):
        for index, name in enumerate(_blocks(net, stage)):
            x = unit(x, name, 1 if index else 2)
        yield x


def resnet(net: Layers, x: Tensor) -> Iterator[Tensor]:
    """A ResNet or a ResNeXt. The weights' shapes give the number of groups."""
    yield (x := net.conv_bn(x, "stem_conv").relu_())
    for stage in range(1, 5):
        for index, name in enumerate(_blocks(net, stage)):
            stride = 2 if stage > 1 and not index else 1
            if f"{name}.conv3.kernel" in net.weights:
                y = net.conv_bn(x, f"{name}.conv1").relu_()
                y = net.conv_bn(net.conv_bn(y, f"{name}.conv2", stride).relu_(), f"{name}.conv3")
            else:
                y = net.conv_bn(net.conv_bn(x, f"{name}.conv1", stride).relu_(), f"{name}.conv2")
            if f"{name}.projection.kernel" in net.weights:
                x = net.conv_bn(x, f"{name}.projection", stride)
            x = (x + y).relu_()
        yield x


def shufflenet(net: Layers, x: Tensor) -> Iterator[Tensor]:
    yield (x := net.conv_bn(x, "stem_conv").relu_())
    for stage in range(1, 4):
        for index, name in enumerate(_blocks(net, stage)):
            y = F.channel_shuffle(net.conv_bn(x, f"{name}.reduce").relu_(), 3)
            y = net.conv_bn(
                net.conv_bn(y, f"{name}.depthwise", 1 if index else 2), f"{name}.expand"
            )
            x = (x + y if index else torch.cat([F.avg_pool2d(x, 3, 2, 1), y], 1)).relu_()
        yield x


def mobilevit(net: Layers, x: Tensor) -> Iterator[Tensor]:
    def unit(x: Tensor, name: str, stride: int) -> Tensor:
        y = F.silu(net.conv_bn(net.conv_bn(x, f"{name}.expand"), f"{name}.depthwise", stride))
        y = net.conv_bn(y, f"{name}.reduce")
        return x + y if x.shape == y.shape else y

    yield (x := unit(net.conv(x, "stem_conv", 2), "stem_block", 1))
    for index, name in enumerate(_blocks(net, 1)):
        x = unit(x, name, 1 if index else 2)
    yield x
    for stage, depth in ((2, 2), (3, 4), (4, 3)):
        x = _mobilevit_block(net, unit(x, f"stage{stage}_block1", 2), f"stage{stage}_block2", depth)
        yield net.conv(x, "stage4_conv") if stage == 4 else x


def _mobilevit_block(net: Layers, x: Tensor, name: str, depth: int) -> Tensor:
    y = F.silu(net.conv_bn(F.silu(net.conv_bn(x, f"{name}.local")), f"{name}.embedding"))
    n, width, side, _ = y.shape
    half = -(-side // 2)
    y = F.pad(y, (0, side % 2, 0, side % 2)).reshape(n, width, half, 2, half, 2)
    y = y.permute(0, 3, 5, 2, 4, 1).reshape(n, 4, half * half, width)
    for layer in (f"{name}.layer{i + 1}" for i in range(depth)):
        q, k, v = net.linear(net.layer_norm(y, f"{layer}.norm1"), f"{layer}.qkv").chunk(3, -1)
        attended = F.scaled_dot_product_attention(q, k, v, scale=width**-0.5)
        y = y + net.linear(attended, f"{layer}.projection")
        hidden = F.silu(net.linear(net.layer_norm(y, f"{layer}.norm2"), f"{layer}.mlp1"))
        y = y + F.dropout(net.linear(F.dropout(hidden, 0.1), f"{layer}.mlp2"), 0.1)
    y = y.reshape(n, 2, 2, half, half, width).permute(0, 3, 1, 4, 2, 5)
    y = y.reshape(n, 2 * half, 2 * half, width)[:, :side, :side].permute(0, 3, 1, 2)
    return net.conv(torch.cat([x, net.conv(y, f"{name}.projection")], 1), f"{name}.fusion")


def _blocks(net: Layers, stage: int) -> Iterator[str]:
    present = {name.partition(".")[0] for name in net.weights}
    names = (f"stage{stage}_block{index}" for index in itertools.count(1))
    return itertools.takewhile(present.__contains__, names)


BACKBONES = {
    "mobilenet": mobilenet,
    "resnet18": resnet,
    "resnext50": resnet,
    "shufflenet": shufflenet,
    "mobilevit_xxs": mobilevit,
}
