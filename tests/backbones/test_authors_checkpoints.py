"""State dicts that the papers' own model code writes give the same outputs here.

Set GCR_CODE and PROMPTCAL_CODE to clones of the authors' repositories (see docs/methods.md).
"""

import importlib.util
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from gcr_jax import create_model
from graphprompt.methods.base.classifying.torch_checkpoint import MODELS, read_checkpoint
from promptcal_jax import load_encoder

pytestmark = pytest.mark.parity

# Their file and function, where these are not the model's name without and with its depth.
THEIRS = {
    "se_resnet18": ("senet", "seresnet18"),
    "stochastic_resnet18": ("stochasticdepth", "stochastic_depth_resnet18"),
}


@pytest.fixture
def their_module(monkeypatch):
    def load(variable, name):
        if not (root := os.getenv(variable)):
            pytest.skip(f"set {variable}")
        monkeypatch.syspath_prepend(root)
        for loaded in [x for x in sys.modules if x.partition(".")[0] == "models"]:
            monkeypatch.delitem(sys.modules, loaded)
        spec = importlib.machinery.ModuleSpec("models", None, is_package=True)
        spec.submodule_search_locations = [str(Path(root) / "models")]
        monkeypatch.setitem(sys.modules, "models", importlib.util.module_from_spec(spec))
        return importlib.import_module(f"models.{name}")

    return load


def assert_agree(name, ours, theirs):
    print(f"{name}: {np.abs(ours - theirs).max():.1e} in values up to {np.abs(theirs).max():.1f}")
    assert np.ptp(theirs, axis=0).max() > 0.01  # the images must matter
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_gcrs_cnns(name, their_module, tmp_path, monkeypatch):
    import torch

    # Their stochastic depth is written for TorchScript, which PyTorch no longer has.
    monkeypatch.setattr(torch.jit, "ScriptModule", torch.nn.Module, raising=False)
    monkeypatch.setattr(torch.jit, "script_method", lambda method: method, raising=False)
    torch.manual_seed(0)
    file, function = THEIRS.get(name, (name.rstrip("0123456789"), name))
    net, images = getattr(their_module("GCR_CODE", file), function)(), torch.randn(16, 3, 32, 32)

    def forward(x):
        return net(x) if name in THEIRS else net(x, [0] * 20)[0]

    # Scales below 1 keep a hundred untrained layers from amplifying rounding.
    for norm in (x for x in net.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.momentum = 1
        norm.weight.data.uniform_(0.2, 1)
        norm.bias.data.normal_(0, 0.3)
    with torch.no_grad():
        forward(images)  # gives every batch norm statistics of its own
        net.eval()
        expected = forward(images[:4]).numpy()
    torch.save(net.state_dict(), tmp_path / "best.pth")

    model, x = create_model(name, expected.shape[1]), images[:4].permute(0, 2, 3, 1).numpy()
    variables = read_checkpoint(str(tmp_path / "best.pth"), name, lambda key: model.init(key, x))
    assert_agree(name, jax.jit(model.apply)(variables, x), expected)


@pytest.mark.parametrize("prompts", [5, 0])
def test_promptcals_vit(prompts, their_module, tmp_path):
    import torch

    torch.manual_seed(0)
    code = their_module("PROMPTCAL_CODE", "vpt_" * bool(prompts) + "vision_transformer")
    net = code.vit_base(**{"num_prompts": prompts} if prompts else {}).eval()
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        expected = net(images, return_all_patches=True)[:, : 1 + prompts].numpy()
    torch.save(torch.nn.DataParallel(net).state_dict(), tmp_path / "model.pt")

    encoder = load_encoder(tmp_path / "model.pt")
    found = jax.jit(encoder.module().apply)(encoder.variables(), images.permute(0, 2, 3, 1).numpy())
    assert_agree("ViT-B/16", np.concatenate([found.cls[:, None], found.prompts], 1), expected)
