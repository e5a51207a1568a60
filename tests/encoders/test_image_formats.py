"""Each model's input is read from its own files."""

import json

import numpy as np
import pytest

from benchmarks.random_checkpoint import write_checkpoint
from promptcal_jax import ImageFormat, load_encoder
from promptcal_jax.encoders.image_formats import IMAGENET
from tests.encoders.tiny import CONFIGS

HALF, VIT = (0.5,) * 3, CONFIGS["dinov2"] | {"model_type": "vit"}
HALVES = {"image_mean": [0.5] * 3, "image_std": 0.5}


def read(folder, config, processor, file="preprocessor_config.json"):
    (write_checkpoint(folder, config) / file).write_text(json.dumps(processor))
    return load_encoder(folder).image_format


@pytest.mark.parametrize(
    ("config", "processor", "expected"),
    [
        (VIT, {"size": 8}, ImageFormat(8, 8, HALF, HALF, "bilinear", stretch=True)),
        (
            CONFIGS["dinov2"],
            {"size": {"shortest_edge": 10}, "crop_size": {"height": 8, "width": 8}, **HALVES},
            ImageFormat(8, 10, HALF, HALF),
        ),
        (CONFIGS["clip"], {"size": 8, "crop_size": 8, **HALVES}, ImageFormat(8, 8, HALF, HALF)),
        (
            CONFIGS["siglip"],
            {"size": {"height": 8, "width": 8}, "resample": 2, "do_center_crop": None},
            ImageFormat(8, 8, HALF, HALF, "bilinear", stretch=True),
        ),
        (CONFIGS["resnet"], {"size": 224, "crop_pct": 0.875}, IMAGENET),
        (
            CONFIGS["resnet"],
            {"size": 384, "crop_pct": 0.875, "do_normalize": False},
            ImageFormat(384, 384, (0, 0, 0), (1, 1, 1), stretch=True),
        ),
        (CONFIGS["timm_resnet"], {}, ImageFormat(8, 9, HALF, (0.25,) * 3)),
    ],
)
def test_the_files_decide(config, processor, expected, tmp_path):
    assert read(tmp_path, config, processor) == expected


def test_a_whole_processor_with_another_scale(tmp_path):
    settings = {"image_processor": {"rescale_factor": 2 / 255, "image_mean": 1, "image_std": 1}}
    found = read(tmp_path, CONFIGS["siglip"], settings, "processor_config.json")
    np.testing.assert_allclose([found.mean, found.std], 0.5)


def test_a_vit_without_a_processor_is_refused_with_files_that_work(tmp_path):
    encoder = load_encoder(write_checkpoint(tmp_path, VIT))
    with pytest.raises(ValueError, match=r"no preprocessor_config\.json") as refusal:
        _ = encoder.image_format
    with pytest.warns(UserWarning, match="0.485"):  # as a stored result opens it
        assert load_encoder(tmp_path, encoder.revision).image_format == IMAGENET
    google, dino = (json.loads(x.partition(": ")[2]) for x in str(refusal.value).splitlines()[1:])
    assert read(tmp_path, VIT, google) == ImageFormat(224, 224, HALF, HALF, "bilinear", True)
    assert read(tmp_path, VIT, dino) == IMAGENET


def test_a_familys_usual_input_is_announced_and_a_bad_file_refused(tmp_path):
    with pytest.warns(UserWarning, match="no preprocessor_config.json.*0.485"):
        assert load_encoder(write_checkpoint(tmp_path, CONFIGS["resnet"])).image_format == IMAGENET
    with pytest.raises(ValueError, match=r"Cannot use .*preprocessor_config\.json"):
        read(tmp_path, VIT, {"image_mean": [0.5, 0.5]})


def test_a_timm_model_that_transformers_saved(tmp_path):
    config = {"architecture": "resnet18", "model_type": "timm_wrapper", "model_args": None}
    config["pretrained_cfg"] = CONFIGS["timm_resnet"]["pretrained_cfg"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load_encoder(tmp_path).image_format == ImageFormat(8, 9, HALF, (0.25,) * 3)


@pytest.mark.parametrize(
    ("architecture", "given", "used"),
    [
        ("vit_small_patch14_dinov2", 518, 224),
        ("vit_small_patch14_reg4_dinov2", 336, 336),
        ("vit_base_patch14_224", 518, 518),
    ],
)
def test_timms_dinov2_gets_its_authors_size(architecture, given, used, tmp_path):
    settings = {"input_size": [3, given, given], "crop_pct": 1.0}
    config = {"architecture": architecture, "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load_encoder(tmp_path).image_format == ImageFormat(
        used, used, IMAGENET.mean, IMAGENET.std
    )


@pytest.mark.parametrize(
    ("tag", "classes", "activation"),
    [
        ("openai", 512, "quick_gelu"),
        ("openai", 37, "gelu"),
        ("openai_ft_in1k", 1000, "gelu"),
        ("laion2b", 512, "gelu"),
    ],
)
def test_timms_clip_towers_get_the_activation_they_were_trained_with(
    tag, classes, activation, tmp_path
):
    config = {"architecture": "vit_base_patch16_clip_224", "num_classes": classes}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": {"tag": tag}}))
    assert load_encoder(tmp_path).shape.activation == activation
