"""Embeddings and preprocessing against transformers and timm. `-s` shows the differences."""

import json

import chex
import jax
import numpy as np
import pytest
from PIL import Image

from promptcal_jax import load_encoder
from promptcal_jax.encoders.files import ModelFiles
from promptcal_jax.encoders.timm_vit import TimmViTEncoder
from promptcal_jax.encoders.vit import WELL_KNOWN, ViTEncoder
from promptcal_jax.encoders.weights import Weights

pytestmark = pytest.mark.parity

SIZES = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 96, "image_size": 40, "patch_size": 8}


def assert_same_embeddings(theirs, source, size):
    """`theirs` maps PyTorch's images to embeddings. The error is relative to the largest entry."""
    import torch

    images = np.random.default_rng(0).normal(size=(2, *size, 3)).astype(np.float32)
    with torch.no_grad():
        expected = theirs(torch.from_numpy(images).permute(0, 3, 1, 2)).flatten(1).numpy()
    encoder = load_encoder(source)
    ours = jax.jit(encoder.module().apply)(encoder.variables(), images).cls
    error = np.abs(ours - expected).max() / np.abs(expected).max()
    print(f"{source} at {size}: {error:.1e}")
    assert error < 2e-5


def embedding_of(model):
    kind = model.eval().config.model_type
    if kind in ("clip", "siglip"):
        return lambda x: model.get_image_features(x).pooler_output
    if kind == "vit":
        return lambda x: model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    return lambda x: model(x).pooler_output


def assert_same_pixels(theirs, source):
    """`theirs` maps a picture to channels-first pixels. Libraries round a resize differently."""
    import torch

    photo = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    photo = Image.fromarray(photo).resize((600, 400), Image.Resampling.BICUBIC)
    wanted = load_encoder(source).image_format
    shape = (wanted.resize if wanted.stretch else wanted.resize * 3 // 2, wanted.resize)
    ours = np.asarray(photo.resize(shape, Image.Resampling[wanted.interpolation.upper()]))
    left, top = (round((side - wanted.size) / 2) for side in shape)
    ours = ours[top : top + wanted.size, left : left + wanted.size]
    pixels = torch.as_tensor(theirs(photo)).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(ours, 255 * (pixels * wanted.std + wanted.mean), atol=2.1)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("facebook/dinov2-small", (224, 224)),
        ("facebook/dinov2-small", (98, 150)),
        ("facebook/dinov2-with-registers-small", (224, 224)),
        ("facebook/dinov2-with-registers-small", (98, 154)),
        ("google/vit-base-patch16-224", (224, 224)),
        ("google/siglip-base-patch16-224", (224, 224)),
        ("microsoft/resnet-50", (224, 200)),
    ],
)
def test_pretrained_in_transformers_layout(name, size):
    import transformers

    assert_same_embeddings(embedding_of(transformers.AutoModel.from_pretrained(name)), name, size)
    folder = ModelFiles(name).find("preprocessor_config.json").parent
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    for source in (name, folder):
        assert_same_pixels(lambda photo: processor(photo).pixel_values[0], source)
    if name in WELL_KNOWN:
        assert ViTEncoder.read_shape(ModelFiles(name).config) == WELL_KNOWN[name]


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_pretrained_in_timms_layout(name):
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    assert_same_embeddings(model, name, (224, 200))
    settings = timm.data.resolve_model_data_config(model)
    assert_same_pixels(timm.data.create_transform(**settings), name)


@pytest.mark.parametrize("name", ["vit_base_patch16_224.dino", "vit_small_patch14_dinov2.lvd142m"])
def test_pretrained_vits_in_timms_layout(name):
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True).eval()
    for size in ((224, 224), (112, 336)):
        assert_same_embeddings(model, f"timm/{name}", size)
    settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    assert_same_pixels(timm.data.create_transform(**settings), f"timm/{name}")


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"])
def test_a_timm_model_saved_by_transformers(name, tmp_path):
    import transformers

    transformers.AutoModel.from_pretrained(f"timm/{name}").save_pretrained(tmp_path)
    ours, expected = load_encoder(tmp_path), load_encoder(f"timm/{name}")
    assert (ours.shape, ours.image_format) == (expected.shape, expected.image_format)
    chex.assert_trees_all_equal(ours.variables(), expected.variables())


def test_quick_gelu_goes_to_the_towers_that_timm_notes_it_for(tmp_path):
    import re

    import timm

    checked = set()
    for name in timm.list_pretrained("vit_*_clip_[0-9]*"):
        architecture, settings = name.partition(".")[0], timm.get_pretrained_cfg(name).to_dict()
        if re.fullmatch(TimmViTEncoder.architectures, architecture):
            config = {"architecture": architecture, "num_classes": settings["num_classes"]}
            shape = TimmViTEncoder.read_shape(config | {"pretrained_cfg": settings})
            assert (shape.activation == "quick_gelu") == ("QuickGELU" in str(settings)), name
            checked.add(shape.activation)
    assert checked == {"gelu", "quick_gelu"}


def shaken(model):
    """Fresh biases, norms and registers are constant, and would hide a mix-up."""
    import torch

    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor) * (0.1 if tensor.ndim == 4 else 1)
            tensor += name.endswith("gamma")
    return model.eval()


def random_model(kind, **options):
    import transformers

    if kind in ("clip", "siglip"):
        text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        options = {"vision_config": SIZES, "text_config": text, **options}
    elif kind != "resnet":
        options = SIZES | options
    config = transformers.AutoConfig.for_model(kind, **options)
    return shaken(transformers.AutoModel.from_config(config))


@pytest.mark.parametrize(
    ("kind", "options", "size"),
    [
        ("vit", {"qkv_bias": False}, (24, 64)),
        ("dinov2", {"use_swiglu_ffn": True}, (40, 40)),
        ("dinov2_with_registers", {}, (24, 64)),
        ("dinov3_vit", {}, (40, 40)),
        ("dinov3_vit", {"num_register_tokens": 4, "query_bias": False}, (24, 64)),
        ("dinov3_vit", {"use_gated_mlp": True, "hidden_act": "silu"}, (24, 64)),
        ("clip", {"projection_dim": 20}, (40, 40)),
        ("clip_vision_model", {}, (40, 40)),
        ("siglip_vision_model", {}, (40, 40)),
        ("resnet", {"layer_type": "basic", "hidden_sizes": [64, 32], "depths": [2, 1]}, (33, 40)),
    ],
)
def test_random_models_saved_by_transformers(kind, options, size, tmp_path):
    model = random_model(kind, **options)
    model.save_pretrained(tmp_path)
    assert_same_embeddings(embedding_of(model), tmp_path, size)


@pytest.mark.parametrize(
    "name",
    [
        "vit_base_patch16_224",
        "deit3_small_patch16_224",
        "vit_small_patch14_dinov2",
        "vit_giant_patch14_reg4_dinov2",
        "vit_base_patch32_clip_quickgelu_224",
    ],
)
def test_random_vits_saved_by_timm(name, tmp_path):
    import timm

    sizes = {"embed_dim": 48, "depth": 2, "num_heads": 4, "patch_size": 8, "img_size": 40}
    model = shaken(timm.create_model(name, dynamic_img_size=True, **sizes))
    timm.models.save_for_hf(model, tmp_path, model_args=sizes, safe_serialization=True)
    model.reset_classifier(0)
    assert_same_embeddings(model, tmp_path, (24, 64))


def test_every_name_that_is_accepted_describes_timms_model(tmp_path):
    import re

    import timm
    import torch

    from promptcal_jax.encoders.resnet import ResNetEncoder

    pattern = f"{TimmViTEncoder.architectures}|{ResNetEncoder.architectures}"
    names = [name for name in timm.list_models() if re.fullmatch(pattern, name)]
    assert len(names) > 50
    for name in names:
        with torch.device("meta"):
            model = timm.create_model(name, num_classes=0)
        config = {"architecture": name, "pretrained_cfg": model.pretrained_cfg | {"tag": ""}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        encoder, weights = load_encoder(tmp_path), Weights()
        encoder.convert(weights, config)
        stored = {key: tuple(x.shape) for key, x in model.state_dict().items() if x.ndim}
        assert weights.asked == stored, name
        if isinstance(encoder, ViTEncoder):
            theirs = model.blocks[0].attn.num_heads, model.norm.eps, model.global_pool
            assert (encoder.shape.heads, encoder.shape.norm_epsilon, "token") == theirs, name
            activation = type(model.blocks[0].mlp.act).__name__.lower()
            assert encoder.shape.activation.replace("_", "") == activation, name


def test_a_bin_written_by_pytorch(tmp_path):
    import safetensors.torch
    import torch

    random_model("vit").save_pretrained(tmp_path)
    expected, path = load_encoder(tmp_path).variables()["params"], tmp_path / "model.safetensors"
    state = torch.nn.Module().state_dict()  # An OrderedDict with PyTorch's metadata.
    state.update(safetensors.torch.load_file(path))
    torch.save(state, tmp_path / "pytorch_model.bin")
    path.unlink()
    chex.assert_trees_all_equal(load_encoder(tmp_path).variables()["params"], expected)
