"""Lists of files and .npy files as input, and what a `Discovery` offers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from graphprompt import UserError, cli, discover
from graphprompt.discovery import load_predictor
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.result_reading import read_result

pytestmark = pytest.mark.usefixtures("no_report")

TRUTH = np.arange(90) % 3


def draw(seed, classes=TRUTH):
    return np.eye(32)[classes] + np.random.default_rng(seed).normal(0, 0.05, (len(classes), 32))


def test_the_command_takes_embeddings(tmp_path):
    np.save(file := tmp_path / "e.npy", draw(0).astype(np.float16))
    (labels := tmp_path / "labels.csv").write_text("row,label\n0,cat\n1,dog\n")
    out = tmp_path / "out"
    assert cli.main(["discover", str(file), "--labels", str(labels), "--out", str(out)]) == 0
    rows = (out / "assignments.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1] for row in rows] == ["cat", "dog", "novel_01"] * 30


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_an_open_result_holds_no_file_that_windows_could_not_replace(tmp_path):
    found = discover(draw(0), out=tmp_path, classes=3)
    opened = read_result(open_store(OutputFolder(tmp_path)))
    np.testing.assert_array_equal(opened.embeddings, found.embeddings)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("name", "program"), [("assignments.csv", "a spreadsheet"), ("embeddings.npy", "another")]
)
def test_a_file_that_cannot_be_replaced_is_named(name, program, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr("graphprompt.discovery.project.folder.write_whole", refuse)
    with pytest.raises(UserError, match=rf"{name} \(Access is denied\).* open in {program}"):
        OutputFolder(tmp_path).write(tmp_path / name, b"")


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([[{}]]), "Python objects"), (np.ones(4), "[n, d]"), (draw(0) * np.nan, "NaN")],
)
def test_a_wrong_npy_file_is_refused(tmp_path, capsys, array, message):
    np.save(tmp_path / "e.npy", array)
    assert cli.main(["discover", str(tmp_path / "e.npy"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("clusterer", ["graph", "kmeans"])
def test_new_embeddings_are_placed_and_strangers_told(clusterer):
    options = {"labels": ["cat", "dog"] + [None] * 88, "classes": 3}
    found = discover(draw(0), **options, overrides=[f"promptcal.clusterer={clusterer}"])
    labels, confidence, unfamiliar = pickle.loads(pickle.dumps(found)).predict(
        np.vstack([draw(1), draw(1, TRUTH + 3)])
    )
    assert labels[:90] == found.labels
    assert confidence[:90].min() > 0.9
    assert unfamiliar[:90].mean() < 0.25
    assert unfamiliar[90:].all()


def test_listed_files_keep_their_order_and_their_labels(photos, tiny):
    files = sorted(photos.rglob("*.png"), reverse=True)
    colours = [file.stem.rstrip("0123456789") for file in files]
    labels = [None if f.parent.name == "unlabelled" else f"<{f.parent.name}>" for f in files]
    (broken := photos / "broken.png").touch()
    with pytest.warns(UserWarning, match="skipped"):
        found = discover(
            [broken, *files], labels=["x", *labels], classes=3, train=False, overrides=tiny
        )
    frame = found.to_dataframe()
    assert list(frame) == ["path", "label", "given", "confidence"]
    assert [*map(Path, frame.path)] == files
    assert [*frame.label] == [f"<{name}>".replace("<blue>", "novel_01") for name in colours]
    assert found.predict(files[:2]).labels == found.labels[:2]
    assert found.predict([np.asarray(Image.open(files[-1]))]).labels == ["<green>"]
    page = found._repr_html_()
    assert (page.count("<tr>"), page.count('<img src="data:')) == (3, 8 + 8 + 6)
    assert "&lt;red&gt;" in page


def test_predictions_mark_strangers_unless_the_centres_are_from_the_first_version(photos, tiny):
    out, table = photos.parent / "out", photos.parent / "new.csv"
    overrides = [*tiny, "promptcal.clusterer=kmeans"]
    discover(photos, classes=3, train=False, out=out, overrides=overrides)
    Image.new("RGB", (12, 10), "magenta").save(photos / "a.png")

    def predict():
        assert cli.main(["predict", str(out), str(photos), "--out", str(table)]) == 0
        return [line.split(",") for line in table.read_text().splitlines()]

    rows = predict()
    assert (rows[0][3], rows[1][0], rows[1][3]) == ("unfamiliar", "a.png", "yes")
    record = json.loads((out / "discovery.json").read_text())
    record["centers"] = load_predictor(out).variables["centers"].tolist()
    (out / "discovery.json").write_text(json.dumps(record))
    (out / "clusters.npz").unlink()
    assert predict() == [row[:3] for row in rows]
