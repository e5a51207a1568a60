"""Tables of runs: their files, their statistics, and the command that trains them."""

import csv
import re
import signal
import sys

import pytest
import scipy.stats

from graphprompt.cli import main
from graphprompt.config.tables import list_tables, load_table
from graphprompt.methods import stored_config
from graphprompt.runtime.errors import Diverged
from graphprompt.tools import cells
from graphprompt.tools.table import TableRuns
from graphprompt.training.run_folder import RunFolder
from tests import manual
from tests.training import tiny

OWN = """
title: Own
source: a paper
config: gcr/digits
arms: {plain: [gcr.weight=0], late: []}
rows:
  narrow: {set: [model.options.width=4], published: {plain: [60.10], late: [61.30]}}
  wide: {set: [model.options.width=8]}
"""
PLAIN, LATE = [50.0, 60.0, 70.0], [51.0, 62.5, 70.5]


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Replaces training by the accuracies above, and lists the runs. A rate of 99 diverges."""
    calls = []

    def train(config, out):
        calls.append("/".join(out.parts[-3:]))
        run = RunFolder(out)
        with run.lock():
            run.begin(config, {})
            if config.optimizer.learning_rate == 99:
                raise Diverged("The loss is not finite.")
            run.finish({"accuracy": (LATE if config.gcr.weight else PLAIN)[config.seed] / 100})

    monkeypatch.setattr(cells, "train", train)
    monkeypatch.setattr(cells.jax, "clear_caches", lambda: None)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # --no-train sets it
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text(OWN)
    return calls


def status(command):
    return main(command.split())


def read_csv(folder):
    return list(csv.DictReader((folder / "table.csv").read_text("utf-8").splitlines()))


def paired_gain():
    low, high = scipy.stats.ttest_rel(LATE, PLAIN).confidence_interval()
    return f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}"


@pytest.mark.parametrize("name", list_tables())
def test_built_in_tables_are_valid_and_in_the_manual(name, tmp_path):
    table = load_table(name)
    runs = TableRuns(table, ["seed=0"], str(tmp_path))
    assert len({cell.config.model_dump_json() for cell in runs.cells}) == len(runs.cells)
    count = len(runs.cells) * len(table.seeds)
    assert re.search(rf"^\| `{name}` .* {count} \|$", manual.read("docs/training.md"), re.M)


def test_the_manuals_table_file(tmp_path):
    file = tmp_path / "table.yaml"
    file.write_text(re.search(r"```yaml\n(title.*?)```", manual.read("docs/training.md"), re.S)[1])
    runs = TableRuns(load_table(str(file)), [], str(tmp_path))
    assert runs.cells[-1].config.gcr.placement == ("stem", "pool")
    assert "| 68.32 | +2.37 |" in runs.text()


def test_ours_stand_beside_the_published_with_paired_gains(trained, tmp_path, capsys):
    assert status("table own.yaml --rows narrow --out t") == 0
    assert trained == [f"narrow/{arm}/seed={n}" for n in range(3) for arm in ("plain", "late")]
    text = (tmp_path / "t/table.md").read_text("utf-8")
    assert text in capsys.readouterr().out
    assert "| narrow | plain | 3 of 3 | 60.00 ± 10.00 | – | 60.10 | – |" in text
    assert f"| {paired_gain()} | 61.30 | +1.20 |" in text
    assert "Published, and not measured here: a paper." in text
    assert "wide" not in text
    assert "differ" not in text
    late = read_csv(tmp_path / "t")[1]
    assert (late["accuracy_gain"], late["accuracy_published"]) == ("1.33", "61.30")

    assert status("table own.yaml --rows wide --out t") == 0
    assert [line["row"] for line in read_csv(tmp_path / "t")] == ["narrow"] * 2 + ["wide"] * 2


def test_chosen_arms_train_with_those_that_they_start_from(trained, tmp_path, capsys):
    arms = "late: [], then: [model.init_from=late], last: [model.init_from=then]"
    (tmp_path / "own.yaml").write_text(OWN.replace("late: []", arms))
    assert status("table own.yaml seed=0 --rows wide --arms last --out t") == 0
    assert trained == [f"wide/{arm}/seed=0" for arm in ("late", "then", "last")]
    assert [line["arm"] for line in read_csv(tmp_path / "t")] == ["late", "then", "last"]

    assert status("table own.yaml seed=0 --rows wide --arms plain --out t") == 0
    assert trained[3:] == ["wide/plain/seed=0"]
    assert [line["accuracy_gain"] for line in read_csv(tmp_path / "t")][:2] == ["", "1.0"]

    assert status("table own.yaml --arms lat --out t") == 2
    assert "Did you mean late" in capsys.readouterr().err
    assert status("table own.yaml --arms plain gcr.weight=2 --out other") == 2
    assert "sets gcr.weight for each run" in capsys.readouterr().err


def test_the_best_test_epoch_stands_beside_the_last(trained, tmp_path, capsys):
    (tmp_path / "own.yaml").write_text(f"{OWN}best_epoch: true")
    command = "table own.yaml seed=0 --rows narrow --arms plain --out t"
    status(command)
    rows = [
        '{"accuracy": 0.4}',
        '{"train_accuracy": 0.9}',
        '{"accuracy": 0.55}',
        '{"accuracy": 0.5}',
    ]
    (tmp_path / "t/narrow/plain/seed=0/metrics.jsonl").write_text("\n".join(rows))
    status(command)
    assert "| 50.00 | – | 55.00 | 60.10 | – |" in capsys.readouterr().out
    (line,) = read_csv(tmp_path / "t")
    assert (line["accuracy_mean"], line["accuracy_best_epoch"]) == ("50.0", "55.0")


def test_a_gain_counts_only_the_seeds_that_both_arms_finished(trained, tmp_path, capsys):
    status("table own.yaml --out t")
    (tmp_path / "t/narrow/plain/seed=0/results.json").unlink()
    trained.clear()
    capsys.readouterr()
    assert status("table own.yaml --out t --no-train") == 0
    assert not trained
    assert re.search(r"narrow \| late \| 3 of 3 \|.*\| \+1.50 ± ", capsys.readouterr().out)


def test_a_table_can_be_looked_at_without_a_folder(trained, capsys):
    assert status("table own.yaml") == 2
    assert status("table own.yaml --no-train") == 0
    assert "| narrow | plain | 0 of 3 |" in capsys.readouterr().out
    assert not trained


def test_a_changed_recipe_is_stated_and_never_mixed_with_another(trained, capsys):
    assert status("table own.yaml gcr.weight=4 data.threads=1 seed=1 --out t") == 0
    assert "differ from the table's recipe by: gcr.weight=4\n" in capsys.readouterr().out
    assert stored_config(RunFolder("t/wide/plain/seed=1")).gcr.weight == 0
    assert status("table own.yaml --out t") == 2
    assert "gcr.weight: 4.0 -> 1.0" in capsys.readouterr().err


def test_a_diverged_run_stops_only_those_that_start_from_it(trained, tmp_path, capsys):
    arms = "{bad: [optimizer.learning_rate=99], next: [model.init_from=bad], plain:"
    (tmp_path / "own.yaml").write_text(OWN.replace("arms: {plain:", f"arms: {arms}"))
    assert status("table own.yaml seed=0 --rows wide --out t") == 1
    assert [call.split("/")[1] for call in trained] == ["bad", "plain", "late"]
    assert "1 of 4 runs failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("title", "titel", "titel"),
        ("wide:", "../wide:", "pattern"),
        ("late: [61", "lat: [61", "Did you mean late"),
        ("61.30", "61.30, 5", "at most one value"),
        ("source: a paper", "", "need a source"),
        ("config: gcr/digits", "", "give a config"),
        ("late: []", "late: [model.init_from=late]", "above it"),
        ("width=8", "width=8, data.source=cub, data.path=nowhere", "wide cannot read cub"),
    ],
)
def test_a_mistake_in_a_table_file_is_found_first(old, new, remedy, trained, tmp_path, capsys):
    (tmp_path / "own.yaml").write_text(OWN.replace(old, new))
    assert status("table own.yaml --out t") == 2
    assert remedy in capsys.readouterr().err
    assert not trained


def test_a_sweep_pairs_each_run_with_its_baseline(trained, tmp_path):
    grid = "gcr/digits train.epochs=1,2 gcr.weight=0,1 seed=0,1,2"
    assert status(f"sweep {grid} --baseline gcr.weight=0 --out t") == 0
    assert f"| 1 | {paired_gain()} | {paired_gain()} |" in (tmp_path / "t/table.md").read_text(
        "utf-8"
    )
    assert [line["accuracy_gain"] for line in read_csv(tmp_path / "t")] == ["", "1.33"] * 2


@pytest.mark.slow
def test_a_published_table_at_toy_size_survives_a_kill(tmp_path):
    toy = [*tiny.ARGUMENTS["promptcal"][1:], "data.source=digits", "model.name=tiny_vit"]
    toy += ["promptcal.negatives=8", "promptcal.stage2_epochs=20", "seed=0", "--rows", "cifar10"]
    line = [sys.executable, "-m", "graphprompt", "table", "promptcal/benchmarks", *toy, "--out"]
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    last = "cifar10/stage2/seed=0"

    process = tiny.start([*line, killed], devices=1)
    try:
        tiny.await_checkpoint(killed / last, [process], "*[1-9]")
    finally:
        process.kill()
    tiny.finish(process, -signal.SIGKILL)
    assert [row["runs"] for row in read_csv(killed)] == ["1", "1", "1", "0"]

    output = tiny.finish(tiny.start([*line, killed], devices=1))
    assert output.count("already finished") == 3
    assert "resuming from step" in output
    ours = 100 * RunFolder(killed / last).results()["all"]
    assert re.search(
        rf"stage2 \| 1 of 1 \| {ours:.2f} / .* \| 97.9 / 96.6 / 98.5 \| \+6.4 ", output
    )
    source = stored_config(RunFolder(killed / last)).promptcal.stage1_from
    assert source == str(killed / "cifar10/stage1/seed=0")

    tiny.finish(tiny.start([*line, whole], devices=1))
    assert read_csv(killed) == read_csv(whole)
    assert tiny.rows(killed / last) == tiny.rows(whole / last)
