"""Outputs against transformers' models. Run with `-s` to see the largest differences."""

import chex
import jax
import numpy as np
import pytest

from promptcal_jax import PromptedViT, load_pretrained
from promptcal_jax.encoders.dino import pretrained_shape

pytestmark = pytest.mark.parity


def difference(theirs, source, size, **options):
    import torch

    images = np.random.default_rng(0).normal(size=(2, *size, 3)).astype(np.float32)
    with torch.no_grad():
        output = theirs.eval()(torch.from_numpy(images).permute(0, 3, 1, 2), **options)
    shape, params = load_pretrained(source)
    ours = jax.jit(PromptedViT(shape, num_prompts=0).apply)({"params": params}, images)
    error = np.abs(ours.cls - output.last_hidden_state[:, 0].numpy()).max()
    print(f"{type(theirs).__name__} at {size}: {error:.1e}")
    return error


@pytest.mark.parametrize("size", [(224, 224), (56, 56), (98, 150)])
def test_dinov2_small(size):
    import transformers

    name = "facebook/dinov2-small"
    assert load_pretrained(name)[0] == pretrained_shape(name)
    assert difference(transformers.AutoModel.from_pretrained(name), name, size) < 1e-4


def random_model(kind):
    import torch
    import transformers

    sizes = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 96} if kind == "vit" else {}
    config = transformers.AutoConfig.for_model(kind, image_size=40, patch_size=8, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    with (
        torch.no_grad()
    ):  # Fresh biases, norms and registers are constant, and would hide a mix-up.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("size", [(40, 40), (24, 64)])
@pytest.mark.parametrize("kind", ["vit", "dinov2_with_registers"])
def test_randomly_initialised_variants(kind, size, tmp_path):
    model = random_model(kind)
    model.save_pretrained(tmp_path)
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    assert difference(model, tmp_path, size, **options) < 1e-4


def test_a_bin_written_by_pytorch(tmp_path):
    import safetensors.torch
    import torch

    random_model("vit").save_pretrained(tmp_path)
    expected, path = load_pretrained(tmp_path)[1], tmp_path / "model.safetensors"
    state = torch.nn.Module().state_dict()  # An OrderedDict with PyTorch's metadata.
    state.update(safetensors.torch.load_file(path))
    torch.save(state, tmp_path / "pytorch_model.bin")
    path.unlink()
    chex.assert_trees_all_equal(load_pretrained(tmp_path)[1], expected)
