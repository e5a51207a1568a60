import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from graphprompt.cli import main
from graphprompt.discovery.report import write_discovery_report
from graphprompt.methods.gcr.sections import gcr_sections
from graphprompt.methods.promptcal.sections import promptcal_sections
from graphprompt.report import sampling
from graphprompt.runs.report import write_report, write_run_report
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.run_folder import RunFolder
from tests.report.pages import read

ODD_NAME = "<b>7&"


@pytest.fixture(scope="module")
def gcr(trained, tmp_path_factory):
    """The user's own model on the user's own folder."""
    folder, digits = tmp_path_factory.mktemp("images"), load_digits()
    for row, (image, label) in enumerate(zip(digits.images[:120], digits.target, strict=False)):
        (own := folder / (ODD_NAME if label == 7 else str(label))).mkdir(exist_ok=True)
        Image.fromarray((15 * image).astype(np.uint8)).save(own / f"{row}.png")
    data = ["data.source=folder", f"data.path={folder}", "data.image_size=8"]
    model = ["model.name=tests.report.own_model:Net", "gcr.placement=[narrow]"]
    return trained("gcr", "gcr/digits", *data, *model, "train.epochs=3", "data.augmentation=none")


@pytest.fixture(scope="module")
def promptcal(trained):
    sizes = ["model.options={width: 12, depth: 1}", "data.limit=176", "promptcal.memory_size=64"]
    epochs = ["promptcal.stage1_epochs=1", "promptcal.stage2_epochs=1"]
    count = ["promptcal.num_classes=auto", "promptcal.kmeans_restarts=1"]
    return trained("promptcal", "promptcal/digits", *sizes, *epochs, *count)


def copied(run, folder):
    return Path(shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("*.html")))


def matrix_accuracy(page):
    rows = page.figures["Confusion matrix"].rows[2:]
    counts = np.array([[int(cell or 0) for cell in row[1:]] for row in rows])
    return counts.trace() / counts.sum()


def test_a_gcr_report_agrees_with_its_run(gcr):
    page = read(write_run_report(*gcr))
    assert not page.all(kind="notice")
    assert matrix_accuracy(page) == pytest.approx(gcr[1].results()["accuracy"])
    assert ODD_NAME in [row[0] for row in page.figures["Confusion matrix"].rows]
    graphs = page.figures["Feature graphs and the prediction graph"]
    assert [name.text for name in graphs.all("h4")] == ["wide", "narrow", "predictions"]
    assert [remark.text for remark in graphs.all("small")] == ["", "GCR acts here", "GCR's target"]
    target = graphs.all("img")[-1].pixels
    strip = target[0, 3:]
    same_class = (strip[:, None] == strip).all(2)
    np.testing.assert_array_equal((target[3:, 3:] < 255).any(2), same_class)
    assert np.diff(same_class.argmax(1)).min() >= 0  # sorted by class
    assert [row[0] for row in page.figures["Activation maps"].rows] == ["image", "wide"]
    assert {"t-SNE map", "Cohesion and separation", "Layer weights", "Loss"} <= set(page.figures)
    assert ["gcr.placement", '["narrow"]'] in page.figures["Settings"].rows


def test_a_promptcal_report_agrees_with_its_run(promptcal):
    page, results = read(write_run_report(*promptcal)), promptcal[1].results()
    assert not page.all(kind="notice")
    assert matrix_accuracy(page) == pytest.approx(results["all"])
    assert f"estimate: {results['num_classes']}" in page.figures["Number of classes"].text
    embeddings = page.figures["Embeddings after each stage"]
    kinds = ("class token", "supervised prompts", "other prompts")
    titles = [f"stage {stage}: {kind}" for stage in (1, 2) for kind in kinds]
    assert [title.text for title in embeddings.all("h4")] == titles
    layouts = {tuple(c.attributes["cx"] for c in m.all("circle")) for m in embeddings.all("svg")}
    assert len(layouts) == 6
    assert len(page.figures["Attention maps"].rows) == 1 + 1 + 5
    assert len(page.figures["Known classes"].all(kind="cluster")) == 5
    assert "stage 2 begins" in page.figures["Loss"].text


def test_a_costly_model_gets_a_smaller_sample(promptcal, monkeypatch):
    monkeypatch.setattr(sampling, "_CPU_FLOPS", 1e4)
    sections = promptcal_sections(promptcal[0], load_checkpoint(promptcal[1]))
    assert "a seeded sample of 50 of the 176 training images" in sections[1].intro


def test_promptcal_before_its_first_evaluation_has_maps_but_no_clusters(promptcal):
    checkpoint = load_checkpoint(promptcal[1])._replace(selected={})
    checkpoint.progress.evaluations = {}
    clusters, tokens = promptcal_sections(promptcal[0], checkpoint)
    assert "after the first evaluation" in clusters.intro
    assert len(tokens.figures) == 2


def test_without_the_truth_there_is_no_confusion_matrix(promptcal, monkeypatch):
    task, run = promptcal
    monkeypatch.setattr(task, "split", task.split._replace(truth=task.split.train.labels))
    page = read(write_run_report(task, run))
    assert "Confusion matrix" not in page.figures
    assert "class not known" in page.figures["Embeddings after each stage"].text


def test_an_unfinished_run_says_so(gcr, tmp_path):
    run = copied(gcr[1], tmp_path / "run")
    (run / "results.json").unlink()
    with open(run / "metrics.jsonl", "a") as metrics:
        row = {"kind": "train", "stage": "gcr", "step": 99, "epoch": 9, "loss": float("nan")}
        metrics.write(json.dumps(row) + '\n{"kind": "tra')
    page = read(write_report([run]))
    assert "has not finished" in page.all(kind="notice")[0].text
    assert "Confusion matrix" in page.figures

    shutil.rmtree(run / "checkpoints")
    (run / "metrics.jsonl").unlink()
    with pytest.warns(UserWarning, match="no checkpoint yet"):
        page = read(write_report([run], tmp_path / "other.html"))
    assert list(page.sections) == ["Results", "Training", "Config"]


def test_without_its_data_a_run_keeps_its_curves_and_its_earlier_report(gcr, tmp_path):
    run = copied(gcr[1], tmp_path / "run")
    whole = write_run_report(gcr[0], RunFolder(run)).read_bytes()
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(
        config.replace(gcr[0].config.data.path, str(tmp_path / "gone"))
    )
    for _ in range(2):
        with pytest.warns(UserWarning, match="left out"):
            page = read(write_report([run]))
        assert str(tmp_path / "gone") in page.all(kind="notice")[0].text
        assert list(page.sections) == ["Results", "Training", "Config"]
        assert "Loss" in page.figures
        assert (run / "report.earlier.html").read_bytes() == whole


@pytest.mark.slow
def test_runs_stand_side_by_side(gcr, promptcal, tmp_path, monkeypatch):
    copied(gcr[1], tmp_path / "a" / "run")
    copied(promptcal[1], tmp_path / "b" / "run")
    monkeypatch.chdir(tmp_path)
    write_report(["a/run", "b/run", "./a/run"])
    page = read(tmp_path / "report.html")
    results = page.sections["Results"].rows
    assert results[0] == ["", "a/run", "b/run"]
    assert ["All", "–", f"{promptcal[1].results()['all']:.1%}"] in results
    assert ["method", "gcr", "promptcal"] in page.sections["Config"].rows
    assert "seed" not in [row[0] for row in page.sections["Config"].rows]
    assert len(page.figures["Loss: total"].all("path", "line")) == 2
    assert list(page.sections["t-SNE map"].figures) == ["a/run", "b/run"]


def test_a_discovery_shows_the_curves_of_its_run(promptcal, clustering, tmp_path):
    page = read(write_discovery_report(tmp_path / "r.html", **clustering(), run=promptcal[1].path))
    assert "Prompt losses" in page.figures


def test_mistakes_are_refused_before_any_work(gcr, tmp_path):
    with pytest.raises(UserError, match="not a run folder"):
        write_report([gcr[1].path, tmp_path])
    with pytest.raises(UserError, match="at least one"):
        write_report([])
    run = copied(gcr[1], tmp_path / "run")
    (run / "report.html").write_text("mine")
    with pytest.raises(UserError, match="not an earlier report"):
        write_report([run])
    with pytest.warns(UserWarning, match="not an earlier report"):
        assert write_run_report(gcr[0], RunFolder(run)) is None
    assert (run / "report.html").read_text() == "mine"


@pytest.mark.slow
def test_the_command_reports_on_pre_training(trained, tmp_path):
    sizes = "model.options={width: 8, depth: 1, heads: 1, patch_size: 4, decoder_depth: 1}"
    small = ["data.source=digits", "data.limit=32", "train.epochs=1", "optimizer.warmup_epochs=0"]
    _, run = trained("mae", "gcr/mae_pretrain", sizes, *small)
    assert main(["report", str(run), "--out", str(tmp_path / "r.html")]) == 0
    page = read(tmp_path / "r.html")
    assert "held-out reconstruction" in page.figures["Loss"].text
    assert "only curves" in page.all(kind="notice")[0].text


@pytest.mark.slow
def test_a_baseline_shows_every_tap_and_marks_none(trained):
    small = ["data.limit=32", "train.epochs=1", "model.options.width=4"]
    task, run = trained("baseline", "gcr/digits", "gcr.weight=0", *small)
    graphs = gcr_sections(task, load_checkpoint(run))[1].figures[0].body
    assert all(
        f"<h4>{tap}</h4>" in graphs for tap in task.only_stage.classifier.network.model.default_taps
    )
    assert "GCR acts here" not in graphs
