"""The command line, as a user meets it."""

import csv
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from graphprompt.cli import main
from graphprompt.config import dump_config, list_presets
from graphprompt.methods import load_config, method_class, parse_config, stored_config
from graphprompt.methods.base.discovering.names import cluster_names
from graphprompt.methods.idle import check_keys_are_read, given_keys
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import escape_cell, markdown, unescape_cell
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import cluster_accuracy
from tests.training import tiny


def read_csv(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("trian", "Did you mean train"),
        ("train method=simgdc", "Did you mean simgcd"),
        ("train method=json:loads", "subclass of graphprompt.Method"),
        ("train method=graphprompt:ClassificationMethod", "probabilities, stage"),
        ("train method=no_such_module:Mine", "Install it"),
        ("train gcr/digit", "gcr/digits"),
        ("train gcr/digits train.epoch=3", "train.epochs"),
        ("train epochs=3", "train.epochs"),
        ("train promptcal/digits train.epochs=1", "Use promptcal.stage1_epochs"),
        ("train gcr/digits optimizer.milestones=[0.5]", "without optimizer.schedule=step"),
        ("sweep gcr/digits promptcal.prompts=0,5 --out grid", "ignores promptcal.prompts"),
        ("table gcr/cifar100 store.views=2 --rows resnet34 --out grid", "ignores store.views"),
        ("train gcr/digits train.epochs=-1", "greater than or equal to 0"),
        ("train gcr/digits train.epochs=0", "trains nothing"),
        ("train gcr/digits gcr.weighting=adaptiv", "adaptive"),
        ("train gcr/digits model.name=resnet19", "resnet18"),
        ("train gcr/digits model.options.widht=3", "width"),
        ("train gcr/digits gcr.placement=[stage9]", "stage4"),
        ("train gcr/digits model.name=json:lods", "loads"),
        ("train gcr/digits model.name=no_such_module:make", "Install it"),
        ("train gcr/digits model.name=vit_b16", "multiple of 16"),
        ("train gcr/digits data.source=cifar1", "cifar10"),
        ("train gcr/cifar10 data.path=nowhere", "nowhere"),
        ("train gcr/digits data.limit=10", "batch"),
        ("train gcr/digits --process-id 0", "together"),
        ("train promptcal/digits model.name=dinov2-small", "facebook/dinov2-small"),
        ("train promptcal/digits promptcal.num_classes=3", "between 5 and"),
        ("evaluate .", "not a run folder"),
        ("train gcr/digits model.init_from=typo.pt", "does not exist"),
        ("sweep gcr/digits model.name=small_cnn,resnet19 --out grid", "resnet18"),
        ("sweep gcr/digits gcr.weight=0,1 --baseline gcr.weight=2 --out grid", "gcr.weight=0"),
        ("table gcr/cifar1000 --out grid", "Did you mean gcr/cifar100"),
        ("table gcr/cifar100", "--out"),
        ("table gcr/cifar100 --rows mobilnet --out grid", "Did you mean mobilenet"),
        ("table gcr/cifar100 model.name=resnet18 --out grid", "--rows"),
        ("table gcr/cifar100 seed=0,x --out grid", "seed=x"),
        ("table gcr/cifar100 data.path=nowhere --rows resnet34 --out grid", "resnet34 cannot read"),
        ("sweep gcr/digits --figures cohesian --out grid", "Did you mean cohesion"),
        ("sweep gcr/digits --figures validation_accuracy --out grid", "validation_fraction"),
        (
            "train promptcal/digits promptcal.gcr_weight=1 promptcal.gcr_placement=[block_0] "
            "promptcal.prompts=0 promptcal.trainable_blocks=1",
            "Choose later ones",
        ),
        ("train gcr/digits gcr.unlabelled=semiag", "split.labelled_fraction"),
        ("train gcr/digits gcr.unlabelled=confident train.mixup=1", "train.mixup=0"),
        ("train promptcal/digits promptcal.gcr_weight=1 promptcal.affinity=ranking", "semiag"),
        ("train promptcal/digits promptcal.gcr_weight=1 promptcal.gcr_placement=[a]", "block_1"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(command, remedy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    assert remedy in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_key_is_refused_if_no_run_has_the_mode_that_reads_it():
    plain, confident = (load_config(None, f"gcr.unlabelled={x}") for x in ("drop", "confident"))
    with pytest.raises(UserError) as refusal:
        check_keys_are_read([plain, confident], ["gcr.confidence", "gcr.quantile", "seed"])
    (problem,) = str(refusal.value).splitlines()
    assert problem.startswith("gcr.quantile has no effect without gcr.unlabelled=semiag.")


def test_a_files_keys_count_unless_it_is_meant_for_several_methods(tmp_path, capsys):
    (file := tmp_path / "mine.yaml").write_text("base: promptcal/digits\ntrain: {epochs: 1}")
    assert main(["train", str(file), "--out", str(tmp_path / "run")]) == 2
    assert "ignores train.epochs" in capsys.readouterr().err
    assert given_keys(str(file), ["method=simgcd"]) == ["method"]
    file.write_text(dump_config(load_config("promptcal/digits")))
    assert given_keys(str(file), ["seed=1"]) == ["seed"]


def test_a_run_that_has_begun_still_takes_a_key_that_it_ignores(finished, capsys):
    command = ["train", *tiny.ARGUMENTS["gcr"], "gcr.quantile=0.5", "--out", str(finished("gcr"))]
    assert main(command) == 0
    assert "warning: gcr.quantile has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("method", [x for x in tiny.ARGUMENTS if not x.startswith("own")])
def test_each_method_reads_the_keys_of_its_tiny_run(method):
    preset, *overrides = tiny.ARGUMENTS[method]
    check_keys_are_read([tiny.config(method)], given_keys(preset, overrides))


def test_stage_2_without_stage_1_is_warned_of():
    config = load_config("promptcal/digits", ["promptcal.stage1_epochs=0", "data.limit=200"])
    with pytest.warns(UserWarning, match="untrained prompts"):
        create_task(config).first_variables()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("data:\n\tlimit: 5\n", "Indent with spaces"),
        ("seed:\xa01\ndata:\n  limit: 5\n", "no-break space"),
        ("```yaml\nseed: 1\n```\n", "Markdown"),
        ("data:\n  source:\n", "data.source has no value"),
    ],
)
def test_a_faulty_config_is_refused_with_the_cause(tmp_path, capsys, text, cause):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    assert main(["train", str(tmp_path / "mine.yaml")]) == 2
    assert cause in capsys.readouterr().err


def test_help_and_config_errors_do_without_jax():
    script = "from graphprompt.cli import main; import sys; "
    script += "sys.exit(main(['train', 'sead=1']) != 2 or 'jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("preset", list_presets())
def test_presets_are_valid_and_survive_being_stored(preset):
    config = load_config(preset)
    method_class(config.method).task.check(config)
    assert parse_config(dump_config(config), preset) == config


def test_configs_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = "base: gcr/digits\r\noptimizer:\r\n  learning_rate: 1e-4\r\ndata:\r\n  path: ~/007\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    config = load_config("~/mine.yaml")
    assert (config.optimizer.learning_rate, config.data.path) == (1e-4, str(tmp_path / "007"))
    assert config.train == load_config("gcr/digits").train


@pytest.mark.parametrize("method", ["gcr", "promptcal"])
def test_predict_gives_new_files_the_runs_own_answers(method, finished, tmp_path):
    task = create_task(tiny.config(method))
    examples = task.split.test if method == "gcr" else task.split.train
    (tmp_path / "images").mkdir()
    for index in range(len(examples)):
        Image.fromarray(examples.images[index]).save(tmp_path / "images" / f"={index:03}.png")
    (tmp_path / "images" / "broken.png").write_bytes(b"no image")
    whole = (tmp_path / "images" / "=000.png").read_bytes()
    (tmp_path / "images" / "damaged.png").write_bytes(whole[:45] + bytes(20) + whole[65:])
    command = ["predict", str(finished(method)), str(tmp_path / "images"), "--out"]
    assert main([*command, str(tmp_path / "out.csv")]) == 0

    rows = read_csv(tmp_path / "out.csv")
    assert [row["path"] for row in rows] == [f"'={i:03}.png" for i in range(len(examples))]
    predictor = Predictor.from_run(finished(method))
    confidence, names = predictor.predict(examples).confidence, predictor.class_names
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], confidence, atol=1e-4)
    predicted = np.array([names.index(row["label"]) for row in rows])
    results = RunFolder(finished(method)).results()
    if method == "gcr":
        assert (predicted == examples.labels).mean() == results["accuracy"]
    else:
        truth = np.where(examples.labels < 0, task.split.truth, -1)
        assert cluster_accuracy(truth, predicted, truth < 5).all == results["all"]

    (tmp_path / "labels.csv").write_text("file,label\n")
    assert main([*command, str(tmp_path / "labels.csv")]) == 2
    assert (tmp_path / "labels.csv").read_text() == "file,label\n"


def test_predictions_are_utf8_and_never_replace_a_pipe(finished, tmp_path, capsys):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "images" / os.fsdecode(b"caf\xe9.png"))
    command = ["predict", str(finished("gcr")), str(tmp_path / "images"), "--out"]
    assert main([*command, str(tmp_path / "out.csv")]) == 0
    assert read_csv(tmp_path / "out.csv")[0]["path"] == "caf%E9.png"
    os.mkfifo(tmp_path / "pipe")
    assert main([*command, str(tmp_path / "pipe")]) == 2
    assert "is not a file" in capsys.readouterr().err


def test_a_folder_of_weights_is_stored_by_its_whole_path(tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    monkeypatch.chdir(tmp_path)
    config = load_config("promptcal/dinov2", ["model.name=weights"])
    assert config.model.name == str(tmp_path.resolve() / "weights")


def test_novel_names_pass_over_the_users():
    names = cluster_names({0: "cat", 1: "novel_01"}, 4)
    assert names == ("cat", "novel_01", "novel_02", "novel_03")
    names = cluster_names({0: "cat", 2: "novel_01"}, 4)
    assert names == ("cat", "novel_02", "novel_01", "novel_03")


@pytest.mark.slow
def test_a_sweep_tabulates_its_runs_and_skips_the_finished(tmp_path, capsys):
    quick = [a for a in tiny.ARGUMENTS["gcr"] if not a.startswith(("train.epochs", "gcr."))]
    command = ["sweep", *quick, "train.epochs=1", "gcr.placement=[stem,pool],late", "--out"]
    assert main([*command, str(tmp_path), "seed=0"]) == 0
    assert main([*command, str(tmp_path), "seed=0,1"]) == 0
    assert capsys.readouterr().out.count("already finished") == 2

    runs = [RunFolder(folder) for folder in tmp_path.iterdir() if folder.is_dir()]
    late = [
        100 * run.results()["accuracy"]
        for run in runs
        if stored_config(run).gcr.placement == "late"
    ]
    listed, row = read_csv(tmp_path / "table.csv")
    assert (listed["gcr.placement"], row["gcr.placement"], row["runs"]) == (
        "[stem,pool]",
        "late",
        "2",
    )
    assert float(row["accuracy_mean"]) == pytest.approx(np.mean(late), abs=0.01)
    cell = f"| late | {np.mean(late):.2f} ± {np.std(late, ddof=1):.2f} |"
    assert cell in (tmp_path / "table.md").read_text()

    assert main([*command, str(tmp_path), "seed=0,1", "--figures", "last.cohesion"]) == 0
    late = [run.results()["cohesion"] for run in runs if stored_config(run).gcr.placement == "late"]
    mean = read_csv(tmp_path / "table.csv")[1]["last.cohesion_mean"]
    assert float(mean) == pytest.approx(100 * np.mean(late), abs=0.01)


@pytest.mark.slow
def test_a_sweep_continues_each_seed_from_another_sweeps_run(tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    command = ["sweep", *tiny.ARGUMENTS["promptcal"][:1], "data.limit=84", "train.report=false"]
    command += ["promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0", "--out"]
    assert main([*command, str(first), "seed=3,4"]) == 0
    command += [str(second), f"promptcal.stage1_from={first}"]
    assert main([*command, "seed=4,5"]) == 2
    assert "has 0 runs with seed 5" in capsys.readouterr().err
    assert main([*command, "seed=4"]) == 0
    (run,) = (RunFolder(folder) for folder in second.iterdir() if folder.is_dir())
    assert stored_config(RunFolder(stored_config(run).promptcal.stage1_from)).seed == 4


@given(st.text("='+-@ \t\ra1", max_size=5))
def test_escaped_cells_are_no_formulas_and_read_back(text):
    assert not escape_cell(text).lstrip().startswith(("=", "+", "-", "@"))
    assert unescape_cell(escape_cell(text)) == text


def test_markdown_cells_stay_text():
    assert markdown(["a"], [["x|<b>\nsmall_cnn"]]).endswith("| x\\|\\<b\\> small_cnn |\n")
