"""Pretrained encoders in runs: their input, their revision, fine-tuning and discovery."""

import json
import shutil

import chex
import jax
import numpy as np
import pytest

from graphprompt import UserError, load_config, load_export, train
from graphprompt.data import Preprocessing
from graphprompt.methods.base.pretrained import check_same_encoder
from graphprompt.runs.exporting import export
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, variables_of
from promptcal_jax import load_encoder
from tests import manual
from tests.encoders.tiny import saved
from tests.training import tiny

DIGITS = "data.source=digits data.limit=32 data.test_limit=16 train.batch_size=16 train.epochs=1"


def finetuning(folder, *overrides):
    return load_config("gcr/finetune", [*DIGITS.split(), f"model.name={folder}", *overrides])


def discovering(name, *overrides):
    return tiny.config("promptcal", f"model.name={name}", "model.options=null", *overrides)


def test_fine_tuning_moves_the_head_fast_the_backbone_slowly_and_frozen_blocks_never(
    tmp_path, capsys
):
    model, run = saved(tmp_path / "model", "timm_resnet"), tmp_path / "run"
    encoder, config = load_encoder(model), finetuning(model, "gcr.frozen_blocks=2")
    before, revision = encoder.variables()["params"], encoder.revision
    results = train(config, run)
    assert "training 1,034 of 13,298 parameters: stage2, head" in capsys.readouterr().out
    assert "GCR acts here" in (run / "report.html").read_text()

    after = variables_of(load_checkpoint(RunFolder(run)).weights())["params"]
    for name in ("stem", "stage1"):
        chex.assert_trees_all_equal(after["backbone"][name], before[name])
    moved = after["backbone"]["stage2"]["block0_1"]["bias"] - before["stage2"]["block0_1"]["bias"]
    rates = config.optimizer
    assert 0 < np.abs(moved).max() < 2 * rates.backbone_learning_rate
    assert np.abs(after["head"]["kernel"]).max() > rates.learning_rate / 2
    summary = stored_summary(RunFolder(run))
    assert (summary.revision, summary.preprocessing.std) == (revision, (0.25,) * 3)

    shutil.rmtree(model)  # A run holds all its weights.
    assert evaluate(run)["accuracy"] == results["accuracy"]
    export(run, tmp_path / "export")
    assert len(load_export(tmp_path / "export")(np.zeros((9, 9, 3), np.uint8)).labels) == 1


@pytest.mark.parametrize(
    ("name", "blocks", "parts", "taps"),
    [
        ("dinov2", 0, "the whole backbone, head", ["pool"]),
        ("siglip", 1, "norm, pool, block_1, head", ["pool"]),
        ("resnet", "all", "head", ["stage2", "pool"]),
    ],
)
def test_what_trains_and_where_gcr_acts(name, blocks, parts, taps, tmp_path, capsys):
    task = create_task(finetuning(saved(tmp_path, name), f"gcr.frozen_blocks={blocks}"))
    task.first_variables()
    assert capsys.readouterr().out.endswith(f" parameters: {parts}\n")
    assert list(task.only_stage.depths) == taps


def test_fine_tuning_is_planned_with_the_models_own_input(tmp_path):
    config = load_config("gcr/finetune", [f"model.name={saved(tmp_path, 'timm_resnet')}"])
    assert imagined_data(config)[0].preprocessing.image_size == 8


def test_mistakes_in_fine_tuning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "mine", "resnet")
    assert finetuning("./mine").model.name == str(tmp_path / "mine")
    with pytest.raises(UserError, match=r"write model\.name=\./mine"):
        create_task(finetuning("mine"))
    with pytest.raises(UserError, match="has 3 blocks: stem, stage1, stage2"):
        train(finetuning("./mine", "gcr.frozen_blocks=4"), "run")
    with pytest.raises(UserError, match="frozen_blocks needs a pretrained model"):
        finetuning("resnet18", "gcr.frozen_blocks=1")


def test_a_stored_run_keeps_its_input_and_refuses_other_weights(tmp_path):
    config = discovering(saved(tmp_path, "siglip"))
    summary = create_task(config).summary
    assert summary.preprocessing == Preprocessing(8, (0.4,) * 3, (0.5,) * 3, 8, fit="stretch")
    earlier = summary.to_dict() | {"preprocessing": Preprocessing(8, resize=8).to_dict()}
    earlier = type(summary).from_dict(json.loads(json.dumps(earlier)))
    saved(tmp_path, "siglip", seed=1)
    task = create_task(config, earlier)
    assert task.summary == earlier
    assert task.augment.preprocessing == earlier.preprocessing
    with pytest.raises(UserError, match="have changed"):
        task.first_variables()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("timm_resnet", "stage2, class head; this model takes no prompts"),
        ("siglip", "block_1, prompts, class head, prompt head"),
    ],
)
def test_promptcal_trains_any_encoder_and_says_what_of_it(name, parts, tmp_path, capsys):
    short = "promptcal.stage1_epochs=1", "promptcal.stage2_epochs=1", "train.report=true"
    results = train(discovering(saved(tmp_path / "model", name), *short), tmp_path / "run")
    assert f" parameters: {parts}\n" in capsys.readouterr().out
    assert results["spread"] != results["frozen"]["spread"]
    page = (tmp_path / "run/report.html").read_text()
    assert "t-SNE" in page
    assert ("mean patch" in page) == (name == "siglip")


def test_joined_encoders_each_get_their_own_pixels_and_an_equal_share(tmp_path):
    folders = [saved(tmp_path / name, name) for name in ("dinov2", "timm_resnet")]
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    frozen = "promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0"

    def embed(name):
        method = create_task(discovering(name, *frozen)).method
        return jax.jit(method.embed)(method.first_variables(), images)

    apart = np.concatenate([embed(folder) for folder in folders], 1)
    np.testing.assert_allclose(embed("+".join(map(str, folders))), apart / 2**0.5, atol=1e-5)


def test_the_manual(tmp_path):
    page = manual.run("docs/models.md", name=saved(tmp_path, "dinov2"))
    assert list(page["features"]) == list(page["backbone"].default_taps)
    assert (page["embeddings"].shape, list(page["taps"])) == ((2, 16), ["block_1"])


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ({"activation": "quick_gelu"}, ["data.image_size=8"], "another architecture"),
        ({}, [], "trained at 16 px. Set data.image_size=16"),
    ],
)
def test_a_warm_start_refuses_another_meaning_of_the_models_name(
    change, overrides, message, tmp_path
):
    record = load_encoder(saved(tmp_path, "timm_vit")).record()
    ours = DataSummary((), 0, 0, Preprocessing(8), "", record)
    theirs = DataSummary((), 0, 0, Preprocessing(16), "", record | change)
    check_same_encoder(load_config("gcr/finetune", overrides), ours, ours, "run")
    with pytest.raises(UserError, match=message):
        check_same_encoder(load_config("gcr/finetune", overrides), ours, theirs, "run")
