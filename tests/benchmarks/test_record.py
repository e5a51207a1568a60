import csv
import shutil

import pytest
import yaml

from benchmarks.record import FOLDER, record_gcr, record_promptcal
from graphprompt.training.run_folder import RunFolder


def rows(file):
    return list(csv.reader(file.read_text().splitlines()))


@pytest.mark.parametrize(("epochs", "suffix"), [(200, ""), (50, "_50_epochs")])
def test_a_gcr_run_is_recorded_under_its_schedule_before_it_ends(
    finished, tmp_path, epochs, suffix
):
    run = shutil.copytree(finished("gcr"), tmp_path / "mobilenet/authors/seed=1")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["train"]["epochs"] = epochs
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    last = RunFolder(run).results()["last"]["accuracy"]
    (run / "results.json").unlink()
    record_gcr(tmp_path, tmp_path, seed=1)
    (record,) = tmp_path.glob("*.csv")
    assert record.name == f"gcr_cifar100_mobilenet{suffix}.csv"
    header, *body = rows(record)
    assert header == ["arm", "epoch", "accuracy"]
    assert [row[:2] for row in body] == [["authors", "1"], ["authors", "2"], ["authors", "3"]]
    assert float(body[-1][2]) == pytest.approx(100 * last, abs=0.005)


def test_only_finished_arms_of_promptcal_are_recorded_and_without_folders(finished, tmp_path):
    run, unfinished = (
        shutil.copytree(finished("promptcal"), tmp_path / f"cifar100/{arm}/seed=0")
        for arm in ("no_prompts", "best")
    )
    (unfinished / "results.json").unlink()
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"]["path"] = config["store"]["path"] = str(tmp_path)
    config["promptcal"]["stage1_from"] = str(tmp_path / "cifar100/gcd/seed=0")
    (run / "config.yaml").write_text(yaml.safe_dump(config))

    record_promptcal(tmp_path, tmp_path)
    header, (arm, *figures) = rows(tmp_path / "promptcal_cifar100.csv")
    results = RunFolder(run).results()
    assert (header, arm) == (["arm", "all", "known", "new"], "no_prompts")
    assert [*map(float, figures)] == pytest.approx([100 * results[x] for x in header[1:]], abs=0.01)
    text = (tmp_path / "promptcal_cifar100.yaml").read_text()
    settings = yaml.safe_load(text)
    assert str(tmp_path) not in text
    assert list(settings) == ["no_prompts"]
    assert settings[arm]["versions"] == results["versions"]
    assert settings[arm]["config"]["promptcal"]["stage1_from"] == "gcd"


def test_a_wrong_folder_leaves_the_record_as_it_was(tmp_path):
    (record := tmp_path / "promptcal_cifar100.csv").write_text("kept")
    with pytest.raises(SystemExit, match="Check the folder"):
        record_promptcal(tmp_path / "missing", tmp_path)
    assert record.read_text() == "kept"


def test_the_manual_states_the_recorded_figures():
    lines = (FOLDER.parents[1] / "docs/results.md").read_text().splitlines()
    _, *body = rows(FOLDER / "promptcal_cifar100.csv")
    assert body
    for arm, *figures in body:
        (line,) = (x for x in lines if x.startswith(f"| `{arm}`"))
        assert line.endswith(f"| {' / '.join(f'{float(x):.1f}' for x in figures)} |")


@pytest.mark.parametrize("schedule", ["", "_50_epochs"])
def test_the_manual_states_the_last_and_the_best_epoch_of_mobilenet(schedule):
    _, *body = rows(FOLDER / f"gcr_cifar100_mobilenet{schedule}.csv")
    curves = [[float(row[2]) for row in body if row[0] == arm] for arm in ("baseline", "authors")]
    cells = " | ".join(f"{curve[-1]:.2f} / {max(curve):.2f}" for curve in curves)
    assert f"| {cells} |" in (FOLDER.parents[1] / "docs/results.md").read_text()
