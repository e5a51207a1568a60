"""`discover` with other encoders than DINOv2, and with long, thin images."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import data, load_config
from graphprompt.discovery import discover, load_predictor
from graphprompt.runs.tasks import create_task
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import RunFolder
from tests.discovery.test_discover_images import SHORT, assert_sorted_by_colour
from tests.encoders.tiny import CONFIGS, saved

pytestmark = pytest.mark.usefixtures("no_report")


def test_joined_encoders_get_their_own_input_and_new_weights_embed_anew(photos, tmp_path):
    folders = [saved(tmp_path / name, name) for name in ("siglip", "timm_resnet")]

    def run():
        overrides = [f"model.name={folders[0]}+{folders[1]}"]
        return discover(photos, classes=3, train=False, out=tmp_path / "out", overrides=overrides)

    assert_sorted_by_colour(found := run())
    predictor = load_predictor(tmp_path / "out")
    expected = data.Preprocessing(8, (0.4,) * 3, (0.5,) * 3, 8, fit="stretch")
    assert predictor.summary.preprocessing == expected
    assert predictor.predict(data.image_files(photos)[0]).labels == found.labels
    saved(folders[1], "timm_resnet", seed=1)
    changed = np.abs(run().embeddings - found.embeddings).max(0) > 1e-4
    assert (changed[:16].any(), changed[16:].any()) == (False, True)


def test_a_clip_tower_of_version_0_1_predicts_as_then_and_embeds_anew(
    photos, tmp_path, monkeypatch
):
    config = CONFIGS["timm_vit"] | {"architecture": "vit_base_patch16_clip_224"}
    config["pretrained_cfg"] = config["pretrained_cfg"] | {"tag": "openai"}
    out, overrides = tmp_path / "out", [f"model.name={write_checkpoint(tmp_path / 'clip', config)}"]

    def run():
        return discover(photos, classes=3, train=False, out=out, overrides=overrides).embeddings

    def predicted():
        model = load_predictor(out)
        pixels = np.stack(
            [model.summary.preprocessing(x) for x in data.image_files(photos)[0].images]
        )
        return jax.jit(model.method.embed)(model.variables, pixels)

    with monkeypatch.context() as earlier:
        earlier.setattr("promptcal_jax.encoders.timm_vit._QUICK_GELU", "none")
        then = run()
    record = json.loads((out / "discovery.json").read_text())
    del record["encoder"], record["versions"]
    (out / "discovery.json").write_text(json.dumps(record))
    np.testing.assert_allclose(predicted(), then, atol=1e-5)
    now = run()
    assert np.abs(now - then).max() > 1e-4
    np.testing.assert_allclose(predicted(), now, atol=1e-5)


@pytest.mark.slow
def test_a_resnet_trains_on_the_input_that_it_was_embedded_with(photos, tmp_path, capsys):
    overrides = [f"model.name={saved(tmp_path / 'model', 'timm_resnet')}", *SHORT]
    found = discover(photos, classes=3, out=tmp_path / "out", overrides=overrides)
    assert "this model takes no prompts" in capsys.readouterr().out
    assert found.held_out_accuracy.keys() == {"frozen", "trained"}
    assert stored_summary(RunFolder(tmp_path / "out/run")).preprocessing.std == (0.25,) * 3


@pytest.fixture
def strips(tmp_path):
    """Grey strips that differ only at one end, which a centre crop never sees."""
    for number in range(12):
        pixels = np.full((10, 40, 3), 128, np.uint8)
        name, pixels[:, :10] = ("dark", number) if number % 2 else ("light", 255 - number)
        (tmp_path / "strips" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "strips" / name / f"{number}.png")
    return tmp_path / "strips"


def test_long_images_are_seen_whole(strips, tiny, capsys):
    found = discover(strips, labels="none", classes=2, train=False, overrides=tiny)
    assert "100% of the images are at least twice as long" in capsys.readouterr().out
    assert found.labels == [found.labels[0]] * 6 + [found.labels[-1]] * 6
    assert found.labels[0] != found.labels[-1]


def test_fine_tuning_pads_only_long_images_and_only_unless_told(strips, photos, tiny):
    def fit(folder, *overrides):
        overrides = [*tiny, f"data.path={folder}", "train.batch_size=4", *overrides]
        task = create_task(load_config("gcr/finetune", overrides))
        assert task.augment.preprocessing.fit == task.summary.preprocessing.fit
        return task.summary.preprocessing.fit

    assert (fit(strips), fit(strips, "data.fit=crop"), fit(photos)) == ("pad", "crop", "crop")
