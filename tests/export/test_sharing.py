"""What an export gives away about its author."""

import numpy as np
import pytest
from PIL import Image

from graphprompt import cli
from graphprompt.config.schema import Location, Section
from graphprompt.methods import Config, load_config, parse_config
from graphprompt.runs.exporting import load_export, loading
from graphprompt.runs.exporting.sharing import embeddings_notice, is_public, shareable_config
from graphprompt.runs.prediction import Predictor
from tests.encoders.tiny import saved


class Mine(Section):
    table: Location | None = None
    files: tuple[str, ...] = ()


class MySchema(Config):
    mine: Mine = Mine()


def test_no_key_keeps_a_path_or_an_address():
    keys = ["data.path", "data.labels", "store.path", "train.continue_from", "model.name"]
    keys += ["model.init_from", "promptcal.stage1_from", "promptcal.distill_path"]
    overrides = [f"{key}=/home/ada/{index}+ada" for index, key in enumerate(keys)]
    overrides += ["model.options={a: {b: [gs://ada/x, ~/ada]}, c: 3}", "train.epochs=0"]
    text = shareable_config(load_config(None, [*overrides, "split.known_classes=[/m/01]"]), None)
    assert "ada" not in text.replace("adaptive", "")
    config = parse_config(text, "config.yaml")
    assert (config.data.path, config.data.labels, config.store.path) == (None, None, None)
    assert (config.split.known_classes, config.model.options["c"]) == (("/m/01",), 3)
    own = MySchema(mine=Mine(table="/home", files=["/home"]))
    assert "/home" not in shareable_config(own, None)


def test_a_checkpoint_is_still_both_the_model_and_its_start(tmp_path):
    (tmp_path / "best.pt").touch()
    config = load_config("promptcal/cub", [f"model.init_from={tmp_path / 'best.pt'}"])
    model = parse_config(shareable_config(config, None), "config.yaml").model
    assert model.name == model.init_from == "omitted://1"


def test_only_a_name_without_any_path_is_public():
    assert is_public("facebook/dinov2-small+timm/resnet18.a1_in1k")
    assert not is_public("facebook/dinov2-small+/home/ada/model")


def test_centres_and_classifiers_need_no_notice(runs):
    assert not any(embeddings_notice(Predictor.from_run(run)) for run in runs.values())


def test_kept_embeddings_are_announced(runs):
    predictor = Predictor.from_run(runs["promptcal"])
    predictor.variables["exemplars"] = np.zeros((1200, 8))
    assert "embeddings of 1,200 of your images" in embeddings_notice(predictor)


@pytest.mark.slow
@pytest.mark.parametrize("members", [["dinov2"], ["dinov2", "resnet"]])
def test_no_file_of_a_discoverys_export_names_a_folder(members, tmp_path, capsys, monkeypatch):
    home, random = tmp_path / "private-home", np.random.default_rng(0)
    for index in range(24):
        file = home / "photos" / "ab"[index % 2] / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 99, (8, 8, 3), np.uint8) + 150 * (index % 2)).save(file)
    model = "model.name=" + "+".join(str(saved(home / name, name)) for name in members)
    found, out = str(home / "found"), home / "exports"
    assert cli.main(["discover", str(home / "photos"), "--no-train", "--out", found, model]) == 0
    assert cli.main(["export", found, "--out", str(out / "ours")]) == 0
    assert "holds the embeddings of 24 of your images" in capsys.readouterr().out
    if len(members) == 1:
        assert cli.main(["export", found, "--format", "transformers", "--out", f"{out}/t"]) == 0
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert b"private-home" not in file.read_bytes(), file

    expected = load_export(out / "ours")(home / "photos").probabilities
    monkeypatch.setattr(loading.jax.export, "deserialize", None)
    with pytest.warns(UserWarning, match="rebuilt from its config"):
        rebuilt = load_export(out / "ours")
    np.testing.assert_allclose(rebuilt(home / "photos").probabilities, expected, atol=1e-5)
