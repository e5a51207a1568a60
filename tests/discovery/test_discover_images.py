"""From a folder of images to a result, with and without training."""

import json
import os
import shutil
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import cli, data
from graphprompt.cli.predict import open_model
from graphprompt.discovery import discover, load_predictor, settings
from graphprompt.discovery.features import extractor
from graphprompt.discovery.features.training_config import fitted_overrides
from graphprompt.discovery.features.training_plan import _subset
from graphprompt.discovery.fitting import clustering
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runs.exporting import export, load_export
from graphprompt.runtime.errors import Interrupted, UserError
from tests import manual

SHORT = [
    f"promptcal.{setting}"
    for setting in ("stage1_epochs=3", "stage2_epochs=0", "head_hidden=8", "head_outputs=8")
]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_sorted_by_colour(found):
    for path, label in zip(found.paths, found.labels, strict=True):
        assert label == Path(path).stem.rstrip("0123456789").replace("blue", "novel_01")


def test_the_command_writes_a_result_and_leaves_the_images_alone(photos, out, tiny):
    def listing():
        return {path: path.stat().st_mtime_ns for path in photos.rglob("*")}

    before = listing()
    assert cli.main(["discover", str(photos), "--no-train", "--out", str(out), *tiny]) == 0
    assert listing() == before
    lines = (out / "assignments.csv").read_text().splitlines()
    assert lines[1].startswith("green/green10.png,green,yes,")
    assert lines[21].startswith("unlabelled/blue0.png,novel_01,no,")
    assert np.load(out / "embeddings.npy").shape == (38, 8)
    assert "novel_01" in (out / "report.html").read_text()

    predicted = load_predictor(out).predict(data.image_files(photos)[0])
    assert predicted.labels == [line.split(",")[1] for line in lines[1:]]
    written = [float(line.split(",")[3]) for line in lines[1:]]
    np.testing.assert_allclose(predicted.confidence, written, atol=1e-3)


@pytest.mark.usefixtures("no_report")
def test_only_new_and_changed_images_are_embedded(photos, out, tiny, capsys, monkeypatch):
    def run():
        return discover(photos, classes=3, train=False, out=out, overrides=tiny)

    assert_sorted_by_colour(run())
    Image.new("RGB", (12, 10), (220, 30, 30)).save(photos / "unlabelled/blue0.png")
    Image.new("RGB", (12, 10), (221, 30, 30)).save(photos / "added.png")
    found = run()
    assert "embedding 2 images at 8 px; 37 more are cached" in capsys.readouterr().out
    assert found.labels[found.paths.index("unlabelled/blue0.png")] == "red"
    monkeypatch.setattr(extractor, "backbone_variables", None)
    np.testing.assert_array_equal(run().embeddings, found.embeddings)


@pytest.mark.usefixtures("no_report")
def test_unreadable_files_are_listed_and_few_labels_do_not_train(photos, out, tiny, capsys):
    (photos / "empty.jpg").touch()
    Image.new("RGB", (16, 16)).save(late := photos / "late.jpg")
    # A Huffman table that cannot exist shows only when the pixels are decoded.
    at = (content := late.read_bytes()).index(b"\xff\xc4") + 5
    late.write_bytes(content[:at] + b"\xff" * 16 + content[at + 16 :])
    with pytest.warns(UserWarning, match=r"skipped.*\(2\)"):
        found = discover(photos, labels="none", classes=3, out=out, overrides=tiny)
    assert [path for path, _ in found.skipped] == ["empty.jpg", "late.jpg"]
    assert "late.jpg" in (out / "skipped.csv").read_text()
    assert (len(found.paths), found.class_names) == (38, ("novel_01", "novel_02", "novel_03"))
    assert "not training: evaluating it needs" in capsys.readouterr().out


@pytest.mark.usefixtures("no_report")
def test_a_frozen_result_is_exported_and_notices_other_weights(photos, out, tiny, tmp_path):
    model = shutil.copytree(tiny[0].partition("=")[2], tmp_path / "weights")
    found = discover(
        photos, classes=3, train=False, out=out, overrides=[*tiny, f"model.name={model}"]
    )
    export(out, tmp_path / "model", open_model)
    assert load_export(tmp_path / "model")(photos).labels == found.labels
    os.utime(model / "model.safetensors", (0, 0))
    with warnings.catch_warnings(action="error"):  # the weights are the same
        load_predictor(out)
    write_checkpoint(model, json.loads((model / "config.json").read_text()), seed=1)
    with pytest.raises(UserError, match="have changed since"):
        load_predictor(out)
    record = json.loads((out / "discovery.json").read_text())
    del record["revision"]  # as the first release wrote it
    (out / "discovery.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"have changed since the clusters were made\. Run"):
        load_predictor(out)
    write_checkpoint(model, json.loads((model / "config.json").read_text()))
    for number in range(8):  # these come first, and were once read as plain white
        icon = np.dstack([np.full((8, 8), 255), 255 * np.eye(8)]).astype(np.uint8)
        Image.fromarray(icon).save(photos / f"{number}.png")
    with warnings.catch_warnings(action="error"):  # a copy of the same weights
        load_predictor(out)
    shutil.rmtree(photos)
    with pytest.raises(UserError, match=r"or were copied.*Put them back"):
        load_predictor(out)
    config = model / "config.json"
    config.write_text(config.read_text().replace('"hidden_size": 8', '"hidden_size": 16'))
    with pytest.raises(UserError, match="have changed since"):
        load_predictor(out)


@pytest.mark.usefixtures("no_report")
def test_a_correction_does_not_pass_to_a_namesake(photos, out, tiny, edit):
    shutil.copy(photos / "unlabelled/blue0.png", photos / "red0.png")
    discover(photos, classes=3, train=False, out=out, overrides=tiny)
    edit(out / "assignments.csv", {"red0.png": {"label": "green"}})
    (photos / "red0.png").unlink()
    with pytest.warns(UserWarning, match="Corrected images have gone"):
        assert_sorted_by_colour(discover(photos, classes=3, train=False, out=out, overrides=tiny))


def test_the_output_never_overwrites_other_files(photos, out, tiny):
    with pytest.raises(UserError, match="within the images' folder"):
        discover(photos, out=photos / "result", overrides=tiny)
    out.mkdir()
    (out / "report.html").write_text("mine")
    with pytest.raises(UserError, match=r"overwrite its report\.html"):
        discover(photos, out=out, overrides=tiny)
    assert os.listdir(out) == ["report.html"]


@pytest.mark.usefixtures("no_report")
def test_training_resumes_is_judged_fairly_and_is_reused(
    photos, out, tiny, edit, capsys, monkeypatch
):
    seen, scored, sheet = set(), [], out / "assignments.csv"

    def run(overrides=SHORT):
        return discover(photos, classes=3, out=out, overrides=[*tiny, *overrides])

    def batches(task, start, stop, views, original=PromptCALTask.batches):
        train = task.split.train
        seen.update(train.take(train.labels >= 0).names)
        if start == 0:
            signal.raise_signal(signal.SIGINT)
        return original(task, start, stop, views)

    monkeypatch.setattr(PromptCALTask, "batches", batches)
    with pytest.raises(Interrupted):
        run()
    assert "novel_01" in sheet.read_text()
    assert "training PromptCAL on 38 images for 3 epochs: about" in capsys.readouterr().out

    edit(sheet, {"unlabelled/red0.png": {"given": "yes"}})
    found = run()
    assert "resuming from step" in capsys.readouterr().out
    assert found.held_out_accuracy == {"frozen": 1.0, "trained": 1.0}
    assert (found.kept, found.given.sum(), len(seen)) == ("frozen", 21, 16)

    def favour_training(embeddings, labels, held, *_):
        scored.append({path for path, chosen in zip(found.paths, held, strict=True) if chosen})
        right = np.full(held.sum(), not np.array_equal(embeddings.points, found.embeddings))
        return clustering.HeldOutResult(right, np.ones(len(right)))

    monkeypatch.setattr(clustering, "place_held_out", favour_training)
    edit(sheet, {"unlabelled/blue0.png": {"label": "sky"}})
    trained = run()
    assert "reusing the trained model" in capsys.readouterr().out
    assert (trained.kept, trained.labels.count("sky")) == ("trained", 6)
    assert scored == [{path for path in found.paths if "unlabelled" not in path} - seen] * 2
    predicted = load_predictor(out).predict(data.image_files(photos)[0])
    assert predicted.labels == trained.labels
    np.testing.assert_allclose(predicted.confidence, trained.confidence, atol=1e-4)
    export(out, out.parent / "model", open_model)
    assert load_export(out.parent / "model")(photos).labels == trained.labels
    with pytest.raises(UserError, match="only the training of `discover`"):
        export(out / "run", out.parent / "model", open_model)

    with pytest.raises(UserError, match=r"used promptcal\.stage1_epochs=3"):
        run(SHORT[1:])
    with pytest.raises(
        UserError, match=r"used optimizer\.prompt_learning_rate=\S+ promptcal.+=null"
    ):
        run([*SHORT, "optimizer.prompt_learning_rate=7", "promptcal.neighbours=3"])
    shutil.rmtree(out / "run")
    with pytest.raises(UserError, match="no longer in"):
        load_predictor(out)


def test_held_out_labels_are_hidden_from_the_clustering():
    points, labels = np.repeat(np.eye(2), 4, 0), ["a", "a", "a", "b", "b", "b", None, None]
    held = np.isin(range(8), [2, 3])
    placed = clustering.place_held_out(
        clustering.ClusterInput(points), labels, held, 2, discovery_config([])
    )
    assert placed.right.tolist() == [True, False]


@pytest.mark.parametrize(("size", "batch", "epochs"), [(38, 16, 10), (1115, 64, 8), (20000, 64, 4)])
def test_settings_fit_the_size(size, batch, epochs):
    config = discovery_config([], fitted_overrides(discovery_config([]), size, 5))
    assert (config.train.batch_size, config.promptcal.stage1_epochs) == (batch, epochs)


def test_a_training_subset_keeps_scarce_labels():
    visible = np.where(np.arange(1000) % 100 == 0, 0, -1)
    rows = _subset(visible, discovery_config(["data.limit=50"]))
    assert (len(set(rows)), (visible[rows] == 0).sum()) == (50, 10)


def test_the_manual(photos, tiny, monkeypatch, no_report):
    defaults = "graphprompt.discovery.settings._DEFAULTS"
    monkeypatch.setattr(defaults, (*settings._DEFAULTS, *tiny))
    monkeypatch.chdir(photos.parent)
    Path("labels.csv").write_text("path,label\nred/red7.png,red\ngreen/green7.png,green\n")
    embeddings = np.array([[1.0, 0, 0], [1, 0.1, 0], [0, 1, 0], [0, 0, 1]])
    page = manual.run("docs/discover.md", embeddings=embeddings)
    assert list(page["found"].labels) == ["cat", "cat", "dog", "novel_01"]
    assert page["model"].labels_.tolist() == [0, 0, 1, 2]
    assert Path("result/assignments.csv").exists()
