"""`evaluate` on exports, and the listing of images that it writes for runs and exports."""

import csv
import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from graphprompt import cli
from graphprompt.runs.exporting import evaluate_export, load_export
from graphprompt.runs.training import evaluate
from graphprompt.runtime.errors import UserError
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import cluster_accuracy


def read(folder):
    with open(folder / "images.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def class_folders(root, images, classes):
    for index, (image, name) in enumerate(zip(images, classes, strict=False)):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name / f"{index}.png")
    return ["data.source=folder", f"data.path={root}", "data.test_limit=null"]


@pytest.mark.parametrize(("method", "figure"), [("gcr", "accuracy"), ("promptcal", "new")])
def test_a_run_and_its_export_list_what_gives_the_runs_figure(
    method, figure, runs, exports, tmp_path, capsys
):
    results = RunFolder(runs[method]).results()
    for name, source in (("run", runs), ("export", exports)):
        command = ["evaluate", str(source[method]), "--json", "--out", str(tmp_path / name)]
        assert cli.main(command) == 0
        again = json.loads(capsys.readouterr().out)
        assert (again[figure], again["split"]) == (results[figure], results["split"])

    rows, exported = read(tmp_path / "run"), read(tmp_path / "export")
    hidden = (rows["labelled"] == "no") & (rows["part"] == ("test" if method == "gcr" else "train"))
    truth, guess = rows["class"][hidden], rows["prediction"][hidden]
    score = (truth == guess).mean()
    if method == "promptcal":
        ids = (np.unique(x, return_inverse=True)[1] for x in (truth, guess))
        score = cluster_accuracy(*ids, rows["known"][hidden] == "yes").new
        seen = rows["labelled"] == "yes"
        assert rows["prediction"][seen].tolist() == rows["class"][seen].tolist() != []
    assert score == pytest.approx(results[figure])
    assert (rows["part"] == "train").sum() == 64
    assert exported["image"].tolist() == rows["image"].tolist()
    ours, theirs = (np.load(tmp_path / name / "embeddings.npy") for name in ("run", "export"))
    assert len(ours) == len(hidden)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_other_images_are_all_scored_by_class_name(exports, digits, tmp_path):
    labels = load_export(exports["gcr"])(digits[:8]).labels
    wrong = "1" if labels[5] == "0" else "0"
    overrides = class_folders(tmp_path / "some", digits, [*labels[:5], wrong, "cat", "a b"])
    with pytest.raises(UserError, match="no class 'a b'") as refusal:
        evaluate_export(exports["gcr"], overrides)
    remedy = shlex.split(str(refusal.value).rpartition(" add ")[2].removesuffix("."))
    figures = evaluate_export(exports["gcr"], [*overrides, *remedy])
    assert figures["accuracy"] == 5 / 6
    assert figures["split"].startswith("6 labelled images of other data")
    with pytest.raises(UserError, match="Name the classes as it does"):
        evaluate_export(exports["gcr"], class_folders(tmp_path / "none", digits, ["a", "b"]))


def test_other_images_are_known_if_a_cluster_bears_their_class_name(exports, digits, tmp_path):
    labels = load_export(exports["promptcal"])(digits).labels
    overrides = class_folders(tmp_path / "all", digits, [x.replace("novel", "+") for x in labels])
    figures = evaluate_export(exports["promptcal"], overrides, tmp_path / "out")
    assert (figures["known"], figures["new"]) == (1, 1)
    rows = read(tmp_path / "out")
    assert (rows["known"] == "no").tolist() == [x.startswith("'+") for x in rows["class"]]


def test_an_export_without_a_fingerprint_is_scored_on_its_split(runs, exports, tmp_path):
    file = shutil.copytree(exports["gcr"], tmp_path / "model") / "export.json"
    file.write_text(file.read_text().replace('"fingerprint"', '"absent"'))
    assert evaluate_export(file.parent)["split"] == RunFolder(runs["gcr"]).results()["split"]


def test_mistakes_are_refused_and_lose_nothing(runs, exports, tmp_path):
    with pytest.raises(UserError, match="seed is fixed in an export"):
        evaluate_export(exports["gcr"], ["seed=5"])
    (tmp_path / "embeddings.npy").write_text("mine")
    with pytest.raises(UserError, match="is not from `evaluate`"):
        evaluate(runs["gcr"], out=tmp_path)
    assert (tmp_path / "embeddings.npy").read_text() == "mine"
