"""Rounds of editing assignments.csv, on ready-made embeddings."""

import json
import shutil

import numpy as np
import pytest

from graphprompt.discovery import discover, is_discovery, load_predictor
from graphprompt.discovery.fitting import clustering
from graphprompt.runtime.errors import UserError

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore:Your corrections"),
]

TRUTH = np.repeat(range(4), [12, 12, 14, 10])  # rows 0, 12, 24 and 38 start a class
POINTS = 30 * (np.eye(8)[TRUTH] + np.random.default_rng(0).normal(0, 0.05, (48, 8)))
LABELS = [{0: "cat", 1: "cat", 12: "dog", 13: "dog"}.get(row) for row in range(48)]
STATED = {row: label for row, label in enumerate(LABELS) if label}


@pytest.fixture
def run(tmp_path):
    def again(labels=LABELS, classes=4):
        return discover(POINTS, labels=labels, classes=classes, out=tmp_path / "out")

    again()
    return again


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "out" / "assignments.csv"


def given(found):
    return {int(row): found.labels[row] for row in np.flatnonzero(found.given)}


def test_embeddings_are_clustered_and_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = discover(POINTS, labels=LABELS)
    assert found.labels == [("cat", "dog", "novel_01", "novel_02")[t] for t in TRUTH]
    assert (given(found), found.kept) == (STATED, "embeddings")
    assert found.confidence.min() > 0.9
    assert not list(tmp_path.iterdir())


def test_an_image_between_two_clusters_is_the_least_certain():
    points = POINTS.copy()
    points[5] = (POINTS[0] + POINTS[12]) / 2
    assert discover(points, labels=LABELS, classes=4).confidence.argmin() == 5


def test_edits_outlast_rounds_whichever_labels_are_passed(run, sheet, edit):
    edit(sheet, {"2": {"label": "dog"}, "1": {"label": ""}})
    expected = {0: "cat", 2: "dog", 12: "dog", 13: "dog"}
    assert given(run(sheet)) == expected
    edit(sheet, {"24": {"label": "owl"}, "14": {"given": "yes"}})
    expected |= {24: "owl", 14: "dog"}
    assert given(run(sheet)) == expected
    edit(sheet, {"0": {"label": "dog"}, "2": {"label": "cat"}})
    expected |= {0: "dog", 2: "cat"}
    with pytest.warns(UserWarning, match="0: dog, not cat"):
        assert given(run()) == expected
    assert given(run()) == expected
    assert given(run(None)) == {0: "dog", 2: "cat", 14: "dog", 24: "owl"}


def test_an_old_copy_gives_only_its_own_edits(run, sheet, edit, tmp_path):
    copy = shutil.copy(sheet, tmp_path / "copy.csv")
    edit(sheet, {"24": {"label": "owl"}})
    assert run().labels[30] == "owl"
    edit(copy, {"3": {"label": "dog"}, "24": {"label": "bat"}})
    assert given(run(copy)) == STATED | {3: "dog", 24: "owl"}


def test_a_later_copy_revises_a_correction(run, sheet, edit, tmp_path):
    edit(sheet, {"24": {"label": "owl"}})
    run()
    edit(copy := shutil.copy(sheet, tmp_path / "copy.csv"), {"24": {"label": "bat"}})
    assert run(copy).labels[24] == run().labels[24] == "bat"


def test_novel_names_keep_their_meaning(run, sheet, edit):
    edit(sheet, {"24": {"label": "owl"}})
    assert run().class_names == ("cat", "dog", "owl", "novel_02")
    edit(sheet, {"5": {"label": "novel_02"}})
    for found in (run(), run()):
        assert found.labels[4:7] == ["cat", "novel_02", "cat"]
        assert set(found.labels[38:]) == {"novel_02"}
        assert not found.given[38:].any()


def test_an_edit_that_stopped_the_run_can_be_taken_back(run, sheet, edit):
    edit(sheet, {"2": {"label": "dog"}})
    run()
    edit(sheet, {"2": {"label": "dgo"}, "3": {"label": "cta"}, "24": {"label": "owl"}})
    with pytest.raises(UserError, match="fewer than the 5"):
        run()
    edit(sheet, {"2": {"label": "dog"}, "3": {"label": "cat"}})
    assert given(run()) == given(run()) == STATED | {2: "dog", 24: "owl"}


def test_taking_an_edit_back_spares_what_was_typed_into_the_corrections(run, sheet, edit):
    edit(sheet, {"3": {"label": "dgo"}})
    with pytest.raises(UserError, match="fewer than the 3"):
        run(classes=2)
    edit(sheet.with_name("corrections.csv"), {"3": {"label": "dog"}})
    edit(sheet, {"3": {"label": "cat"}})
    assert given(run()) == STATED | {3: "dog"}


def test_a_corrected_row_pasted_above_its_original_counts(run, sheet):
    header, *rows = sheet.read_text().splitlines(keepends=True)
    sheet.write_text("".join([header, rows[3].replace("cat", "dog"), *rows]))
    assert given(run()) == STATED | {3: "dog"}


def test_an_old_sheet_put_back_undoes_nothing(run, sheet, edit):
    old = sheet.read_bytes()
    edit(sheet, {"2": {"label": "dog"}})
    run()
    sheet.write_bytes(old)
    assert given(run()) == STATED | {2: "dog"}


def test_corrections_follow_embeddings_and_pass_to_no_others(run, sheet, edit):
    edit(sheet, {"2": {"label": "dog"}})
    assert given(discover(POINTS[::-1], classes=4, out=sheet.parent)) == {45: "dog"}
    with pytest.warns(UserWarning, match=r"no longer the same.*\n  45$"):
        assert given(discover(POINTS + 1, classes=4, out=sheet.parent)) == {}
    assert given(run()) == STATED | {2: "dog"}


def test_deleting_rows_of_the_corrections_forgets_only_those(run, sheet, edit):
    edit(sheet, {"0": {"label": "dog"}, "3": {"label": "dog"}})
    run()
    header, _, kept = (file := sheet.with_name("corrections.csv")).read_text().splitlines()
    edit(sheet, {"14": {"given": "yes"}})
    run()
    file.write_text(f"{header}\n{kept}\n")  # from a window that has never had row 14
    assert given(run()) == STATED | {3: "dog", 14: "dog"}
    file.write_text("path,label\n14,dog\n")
    assert given(run()) == STATED | {14: "dog"}
    file.unlink()
    assert given(run()) == STATED | {14: "dog"}
    assert file.exists()


def test_a_lost_store_is_not_replaced_by_an_empty_one(run, sheet):
    before = sheet.read_bytes()
    for damage in (lambda file: file.write_bytes(b"x" * 4096), lambda file: file.unlink()):
        damage(sheet.with_name("discovery.sqlite"))
        with pytest.raises(UserError, match="lost or damaged"):
            run()
    assert sheet.read_bytes() == before


def test_an_edit_saved_while_clustering_counts(run, sheet, edit, monkeypatch):
    def slow_cluster(*arguments, cluster=clustering.cluster):
        edit(sheet, {"24": {"label": "owl"}})
        return cluster(*arguments)

    monkeypatch.setattr(clustering, "cluster", slow_cluster)
    assert run().labels[30] == "owl"


def test_notes_in_the_sheet_are_kept_in_a_copy(run, sheet):
    run()
    assert not (sheet.parent / "edited").exists()
    sheet.write_text(noted := sheet.read_text().replace("\n", ",note\n"))
    run()
    assert (sheet.parent / "edited" / "assignments-1.csv").read_text() == noted


def test_a_sheet_whose_edits_cannot_be_told_is_not_overwritten(run, sheet):
    sheet.write_text("path,label\n3,dog\n")
    with pytest.raises(UserError, match="would be overwritten"):
        run()
    assert sheet.read_text() == "path,label\n3,dog\n"


def test_the_folder_says_what_it_is(run, sheet):
    assert is_discovery(sheet.parent)
    assert not is_discovery(sheet)
    with pytest.raises(UserError, match="no model for images"):
        load_predictor(sheet.parent)
    (sheet.parent / "discovery.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(UserError, match="format version 3"):
        run()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classes": 1}, "fewer than the 2"),
        ({"classes": 47}, "at most 46"),
        ({"classes": 0}, "from 1 up"),
        ({"images": POINTS[0]}, r"shape \[n, d\]"),
        ({"images": POINTS * np.nan}, "Embedding 0 holds NaN"),
        ({"labels": "absent.csv"}, "does not exist"),
        ({"labels": {0: "cat"}}, "list of names"),
        ({"overrides": ["train.epochs=3"]}, "stage1_epochs"),
        ({"overrides": ["model.name=tiny_vit"]}, "pretrained"),
    ],
)
def test_a_mistake_leaves_nothing_behind(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        discover(**{"images": POINTS, "labels": LABELS, "out": tmp_path / "out", **changes})
    assert not (tmp_path / "out").exists()
