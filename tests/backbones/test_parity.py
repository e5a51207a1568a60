"""With the same random weights, outputs equal those of timm and torchvision."""

import functools
import re

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from gcr_jax import create_model
from gcr_jax.backbones.densenet import DenseLayer
from gcr_jax.backbones.mobilenet import SeparableUnit
from gcr_jax.backbones.mobilevit import InvertedResidual
from gcr_jax.backbones.resnet import ResNeXtBlock, SqueezeExcitation
from gcr_jax.backbones.shufflenet import shuffle_channels
from gcr_jax.backbones.swin import SwinBlock

pytestmark = pytest.mark.parity


# Imported on demand, so that collecting the default tests never loads PyTorch.
@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision")


@pytest.fixture
def timm():
    return pytest.importorskip("timm")


# Each table rewrites our dotted parameter paths into PyTorch's, one pattern after the other.
LEAVES = {r"(kernel|scale)$": "weight", r"\.(mean|var)$": r".running_\1"}
RESNET = {
    r"stem_conv": "conv1",
    r"stage(\d)_block(\d+)": lambda m: f"layer{m[1]}.{int(m[2]) - 1}",
    r"conv(\d)_bn": r"bn\1",
    r"projection_bn": "downsample.1",
    r"projection": "downsample.0",
    r"head": "fc",
}
VIT = {
    r"encoder\.": "",
    r"embedding": "patch_embed.proj",
    r"class_token": "cls_token",
    r"positions": "pos_embed",
    r"layer(\d+)": lambda m: f"blocks.{int(m[1]) - 1}",
    r"qkv": "attn.qkv",
    r"projection": "attn.proj",
    r"mlp(\d)": r"mlp.fc\1",
}
SWIN = {
    r"embedding_norm": "features.0.2",
    r"embedding": "features.0.0",
    r"stage(\d)_block(\d+)": lambda m: f"features.{2 * int(m[1]) - 1}.{int(m[2]) - 1}",
    r"stage(\d)_merge": lambda m: f"features.{2 * int(m[1])}",
    r"relative_bias": "attn.relative_position_bias_table",
    r"qkv": "attn.qkv",
    r"projection": "attn.proj",
    r"mlp1": "mlp.0",
    r"mlp2": "mlp.3",
}


@pytest.fixture
def compare(torch):
    def random_like(name, tensor):
        """Values at which every weight matters, unlike the zeros and ones of a new model."""
        if "running_var" in name or (tensor.ndim == 1 and name.endswith("weight")):
            return torch.rand_like(tensor) + 0.5
        fan_in = tensor[0].numel() if name.endswith("weight") else 4
        return torch.randn_like(tensor) / fan_in**0.5

    def run(ours, theirs, names, shape, *, train=False, channels_last=False):
        torch.manual_seed(0)
        state = {k: v for k, v in theirs.state_dict().items() if v.is_floating_point()}
        for name, tensor in state.items():
            tensor.copy_(random_like(name, tensor))
        x = torch.randn(shape)

        variables = {}
        shapes = jax.eval_shape(ours.init, jax.random.key(0), x.numpy())
        for path, leaf in flatten_dict(shapes).items():
            name = ".".join(path[1:])
            for pattern, replacement in (names | LEAVES).items():
                name = re.sub(pattern, replacement, name)
            value = state.pop(name).numpy().copy()
            if path[-1] == "kernel":
                value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
            variables[path] = value.reshape(leaf.shape)
        assert not state, "PyTorch has weights that were not copied"

        apply = jax.jit(functools.partial(ours.apply, mutable=["batch_stats"]))
        actual, _ = apply(unflatten_dict(variables), x.numpy())
        with torch.no_grad():
            y = theirs.train(train)(x if channels_last else x.permute(0, 3, 1, 2))
        expected = (y if channels_last or y.ndim == 2 else y.permute(0, 2, 3, 1)).numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())

    return run


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_imagenet_resnet(compare, torchvision, name):
    theirs = torchvision.models.get_model(name, num_classes=7)
    compare(create_model(name, 7, stem="imagenet"), theirs, RESNET, (2, 96, 80, 3))


def test_vit(compare, torch, timm):
    # timm's default for the norm's epsilon is 1e-6.
    theirs = timm.create_model(
        "vit_base_patch32_224", img_size=64, num_classes=7, norm_layer=torch.nn.LayerNorm
    )
    compare(create_model("vit_b32", 7), theirs, VIT, (2, 64, 64, 3))


def test_mae_classifier(compare, torch, timm):
    theirs = timm.models.VisionTransformer(
        img_size=8,
        patch_size=2,
        num_classes=7,
        embed_dim=192,
        num_heads=3,
        qkv_bias=False,
        no_embed_class=True,
        norm_layer=torch.nn.LayerNorm,
    )
    compare(create_model("mae_tiny", 7), theirs, VIT, (2, 8, 8, 3))


def test_swin(compare, torchvision):
    theirs = torchvision.models.swin_t(num_classes=7)
    compare(create_model("swin_t", 7), theirs, SWIN, (1, 224, 224, 3))


def test_swin_block_on_a_map_that_windows_do_not_tile(compare, torchvision):
    theirs = torchvision.models.swin_transformer.SwinTransformerBlock(64, 2, [7, 7], [3, 3])
    compare(SwinBlock(True, 0.0, False), theirs, SWIN, (2, 10, 16, 64), channels_last=True)


@pytest.mark.parametrize("train", [False, True])
def test_resnext_block(compare, torch, torchvision, train):
    nn = torch.nn
    shortcut = nn.Sequential(nn.Conv2d(64, 256, 1, 2, bias=False), nn.BatchNorm2d(256))
    theirs = torchvision.models.resnet.Bottleneck(64, 64, 2, shortcut, groups=32, base_width=4)
    theirs.conv1 = nn.Conv2d(64, 128, 1, groups=32, bias=False)  # The GCR paper groups this too.
    compare(ResNeXtBlock(64, 2, False, train), theirs, RESNET, (3, 8, 8, 64), train=train)


def test_squeeze_excitation(compare, torchvision):
    theirs = torchvision.ops.SqueezeExcitation(64, 4)
    compare(SqueezeExcitation(), theirs, {"squeeze": "fc1", "excite": "fc2"}, (2, 4, 4, 64))


def test_dense_layer(compare, torchvision):
    theirs = torchvision.models.densenet._DenseBlock(1, 16, 4, 32, 0.0)
    compare(DenseLayer(False), theirs, {"^": "denselayer1."}, (2, 6, 6, 16))


def test_mobilenet_unit(compare, torch, timm):
    theirs = timm.models._efficientnet_blocks.DepthwiseSeparableConv(8, 16, stride=2, pw_act=True)
    theirs.conv_pw = torch.nn.Conv2d(8, 16, 1)  # The GCR paper gives it a bias.
    names = {
        "depthwise_bn": "bn1",
        "depthwise": "conv_dw",
        "pointwise_bn": "bn2",
        "pointwise": "conv_pw",
    }
    compare(SeparableUnit(16, 2, False), theirs, names, (2, 8, 8, 8))


def test_mobilevit_inverted_residual(compare, torch, timm):
    theirs = timm.models._efficientnet_blocks.InvertedResidual(
        8, 8, exp_ratio=2, act_layer=torch.nn.SiLU
    )
    theirs.bn1.act = torch.nn.Identity()  # The GCR paper has no activation here.
    names = {
        "expand_bn": "bn1",
        "expand": "conv_pw",
        "depthwise_bn": "bn2",
        "depthwise": "conv_dw",
        "reduce_bn": "bn3",
        "reduce": "conv_pwl",
    }
    compare(InvertedResidual(8, 1, 2, False), theirs, names, (2, 6, 6, 8))


def test_channel_shuffle(torch):
    x = torch.arange(24.0).reshape(2, 12, 1, 1)
    expected = torch.nn.functional.channel_shuffle(x, 3).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(shuffle_channels(x.permute(0, 2, 3, 1).numpy(), 3), expected)
