"""`export --format transformers`. The tests that load it in PyTorch have the marker `parity`."""

import re

import jax
import numpy as np
import pytest
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import train
from graphprompt.cli import main
from graphprompt.runs.prediction import Predictor
from promptcal_jax import load_encoder
from tests.encoders import tiny as encoders
from tests.encoders.test_runs import discovering, finetuning

_VIT = encoders.CONFIGS["siglip"]["vision_config"]
CONFIGS = {name: own for name, own in encoders.CONFIGS.items() if name != "clip"} | {
    "dinov2": {"model_type": "dinov2", **_VIT, "mlp_ratio": 3, "use_swiglu_ffn": True},
    "vit": {"model_type": "vit", **_VIT, "qkv_bias": False},
    "clip_tower": {"model_type": "clip_vision_model", "architectures": ["CLIPVisionModel"], **_VIT},
}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize(
    (64, 48), Image.Resampling.BICUBIC
)


def exported(tmp_path, config):
    """Trains, and returns the folder, the evaluation crop of the photo and its embedding."""
    train(config, run := tmp_path / "run")
    assert main(["export", str(run), "--format", "transformers", "--out", str(tmp_path / "m")]) == 0
    predictor = Predictor.from_run(run)
    crop = predictor.summary.preprocessing(np.asarray(PHOTO))[None]
    embedding = jax.jit(predictor.method.embed)(predictor.variables, crop)
    return tmp_path / "m", predictor.summary.preprocessing.normalise(crop), embedding


def base(tmp_path, name):
    folder = write_checkpoint(tmp_path / "base", CONFIGS[name])
    (folder / "preprocessor_config.json").write_text('{"size": 8, "image_mean": 0.4}')
    return folder


def fine_tuned(tmp_path, name, *overrides):
    """Every weight moves, and the images are not of the size that the positions were made for."""
    rates = "optimizer.backbone_learning_rate=0.02", "train.epochs=2", "train.report=false"
    config = finetuning(base(tmp_path, name), "data.image_size=12", *rates, *overrides)
    return exported(tmp_path, config)


def assert_parallel(found, expected, tolerance):
    found = np.asarray(found).reshape(expected.shape)
    np.testing.assert_allclose(found / np.linalg.norm(found), expected, atol=tolerance)


@pytest.mark.parametrize(
    "name", [x if x == "vit" else pytest.param(x, marks=pytest.mark.slow) for x in CONFIGS]
)
def test_our_own_reader_gets_the_same_model_back(name, tmp_path):
    folder, pixels, embedding = fine_tuned(tmp_path, name)
    encoder = load_encoder(folder)
    assert_parallel(
        jax.jit(encoder.module().apply)(encoder.variables(), pixels).cls, embedding, 1e-5
    )
    assert encoder.image_format.size == 12
    assert str(tmp_path) not in (folder / "README.md").read_text("utf-8")


def test_a_prompted_model_cannot_be_loaded_without_its_prompts(finished, tmp_path, capsys):
    line = ["export", str(finished("promptcal")), "--format=transformers", "--out", str(tmp_path)]
    assert main(line) == 0
    assert not (tmp_path / "model.safetensors").exists()
    assert "trust_remote_code=True" in (tmp_path / "README.md").read_text("utf-8")
    assert main(line) == 2
    assert "holds files already" in capsys.readouterr().err


def test_a_model_that_transformers_lacks_is_refused(finished, tmp_path, capsys):
    line = ["export", str(finished("gcr")), "--format=transformers", "--out", str(tmp_path / "m")]
    assert main(line) == 2
    assert "transformers has no small_cnn" in capsys.readouterr().err
    assert not (tmp_path / "m").exists()


def assert_the_card_gives_our_embedding(folder, pixels, embedding, monkeypatch):
    import torch

    monkeypatch.chdir(folder)
    PHOTO.save("photo.png")
    card = {}
    exec(
        re.search(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)[1], card
    )
    with torch.no_grad():
        found = card["model"](torch.tensor(pixels).permute(0, 3, 1, 2)).pooler_output
    assert_parallel(found, embedding, 1e-5)
    assert_parallel(card["embed"]("photo.png"), embedding, 0.02)  # resizing rounds differently


@pytest.mark.parity
@pytest.mark.parametrize("name", CONFIGS)
def test_automodel_gives_the_same_embeddings(name, tmp_path, monkeypatch):
    from transformers import AutoModel

    fit = {"vit": "pad", "dinov2": "crop"}.get(name, "stretch")
    found = fine_tuned(tmp_path, name, f"data.fit={fit}")
    assert_the_card_gives_our_embedding(*found, monkeypatch)
    _, problems = AutoModel.from_pretrained(found[0], output_loading_info=True)
    assert not any(problems.values())


@pytest.mark.parity
@pytest.mark.parametrize("name", [name for name in CONFIGS if "resnet" not in name])
def test_automodel_puts_the_prompts_in(name, tmp_path, monkeypatch):
    stored = ["store.views=1", f"store.path={tmp_path}/tokens"] if name == "dinov2" else []
    config = discovering(base(tmp_path, name), "promptcal.stage2_epochs=0", *stored)
    assert_the_card_gives_our_embedding(*exported(tmp_path, config), monkeypatch)
