"""What people and spreadsheets do to assignments.csv, and what `discover` says about labels."""

import errno
import json
import re
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from graphprompt import cli
from graphprompt.discovery import discover
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.methods.base.discovering import embedder
from graphprompt.runtime.errors import Interrupted, UserError
from tests.discovery.format_1 import write_discovery

ROWS = {
    "cat/1.jpg": ("cat", True),
    "cat/cat2.jpg": ("cat", True),
    "dog/1.jpg": ("crème", True),
    "new/cat3.jpg": ("novel_02", False),
    "new/4.jpg": ("cat", False),
    **{f"new/x{number}.jpg": ("novel_01", False) for number in range(40)},
}


@pytest.fixture(params=["written now", "written in format 1"], scope="module")
def save(request, tmp_path_factory):
    """`save(change)` saves the sheet as `change` leaves its text, and returns the new labels."""
    first = write_discovery(tmp_path_factory.mktemp("first"), ROWS)
    if request.param == "written now":
        Sheets(open_store(OutputFolder(first))).write()

    def saved(change):
        folder = OutputFolder(shutil.copytree(first, tmp_path_factory.mktemp("out") / "out"))
        text = change(folder.assignments.read_bytes().decode("utf-8-sig"))
        folder.assignments.write_bytes(text.encode() if isinstance(text, str) else text)
        Sheets(store := open_store(folder)).follow()
        marks = dict(zip(ROWS, zip(*store.state.marks(), strict=True), strict=True))
        return {
            k: name if given else None for k, (name, given) in marks.items() if marks[k] != ROWS[k]
        }

    return saved


@pytest.mark.parametrize("name", ["lynx", "dog"])
def test_replace_all_renames_a_class_that_is_also_in_the_paths(save, name):
    with pytest.warns(UserWarning, match=f"{name}/1.jpg is read as cat/1.jpg"):
        labels = save(lambda text: text.replace("cat", name))
    assert labels == dict.fromkeys(["cat/1.jpg", "cat/cat2.jpg", "new/4.jpg"], name)


def edited_lines(text):
    text = text.replace("4.jpg,cat", "4.jpg,owl").replace("2.jpg,cat", "2.jpg,")
    return [*text.splitlines(), "x7.jpg,bat"]


@seed(0)
@settings(max_examples=20)
@given(st.permutations(range(len(ROWS) + 2)))
def test_any_order_of_the_rows_and_header_gives_the_same_corrections(save, order):
    labels = save(lambda text: "\n".join(edited_lines(text)[line] for line in order))
    assert labels == {"new/4.jpg": "owl", "cat/cat2.jpg": None, "new/x7.jpg": "bat"}


@seed(0)
@settings(max_examples=5)
@given(st.permutations(range(len(ROWS) + 3)))
def test_two_edits_of_one_image_are_refused_in_any_order(save, order):
    with pytest.raises(UserError, match=r"give new/4\.jpg different labels"):
        save(lambda text: "\n".join([*edited_lines(text), "4.jpg,bat"][line] for line in order))


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("check\r\n", "check\r\n1.jpg,owl\n", "line 2: 1.jpg matches 2 images"),
        ("\r\n", ",mine\r\n", r"not read.*\n  mine"),
        ("\r\nnew/4", ',"as in\nx1.jpg, but darker"\r\nnew/4', r"not read.*\n  6"),
    ],
    ids=["namesakes", "new column", "note of two lines"],
)
def test_what_is_typed_and_not_used_is_named(save, old, new, warning):
    with pytest.warns(UserWarning, match=warning):
        assert save(lambda text: text.replace(old, new)) == {}


@pytest.mark.parametrize("left", ["no,1.0,", ",,"])
def test_a_cleared_check_makes_no_label(save, left):
    with pytest.raises(UserError, match=r"Line 6 .* lost its `check`"):
        save(lambda text: re.sub(r"(new/4.jpg,cat,)\S*", rf"\g<1>{left}", text))


def test_a_copied_row_labels_the_image_that_it_now_names(save):
    def copy(text):
        return text + re.search(r"dog/1\S*", text)[0].replace("dog/1", "new/x3")

    assert save(copy) == {"new/x3.jpg": "crème"}


@pytest.mark.filterwarnings("ignore:A spreadsheet seems")
def test_garbled_names_are_no_edits(save):
    assert save(lambda text: text.encode().decode("cp1252")) == {}
    added = {"new/4.jpg": "été"}
    assert save(lambda text: text.encode() + "4.jpg,été".encode("cp1252")) == added
    assert save(lambda text: (text + "4.jpg,été").encode("cp1252")) == added


def test_names_that_lost_their_letters_are_refused(tmp_path):
    folder = OutputFolder(write_discovery(tmp_path, {"a.jpg": ("сова", False)}))
    folder.assignments.write_bytes(folder.assignments.read_text().encode("cp1252", "replace"))
    with pytest.raises(UserError, match=r"turned сова into \?{4}"):
        Sheets(open_store(folder)).follow()


def test_checks_that_have_slipped_to_other_rows_are_refused(tmp_path):
    folder = OutputFolder(write_discovery(tmp_path, ROWS))
    (sheets := Sheets(open_store(folder))).write()
    header, *rows = (line.rsplit(",", 1) for line in folder.assignments.read_text().splitlines())
    slipped = [[row[0], other[1]] for row, other in zip(rows, rows[::-1], strict=True)]
    folder.assignments.write_text("\n".join(map(",".join, [header, *slipped])))
    with pytest.raises(UserError, match="`check` of another image"):
        sheets.follow()


def test_a_name_that_looks_like_json_stays_text(save):
    labels = save(lambda text: text.replace("4.jpg,cat", '4.jpg,"[""a"", ""b""]"'))
    assert labels == {"new/4.jpg": '["a", "b"]'}


@pytest.mark.parametrize("text", ["?", "NA", "unlabelled"])
def test_a_placeholder_withdraws_a_label(save, text):
    assert save(lambda sheet: sheet.replace("2.jpg,cat", f"2.jpg,{text}")) == {"cat/cat2.jpg": None}


def test_deleted_rows_change_nothing(save):
    assert save(lambda text: re.sub(r".*(novel_02|crème).*\n", "", text)) == {}


@pytest.fixture
def run(photos, tmp_path, tiny, no_report):
    def again(**options):
        return discover(
            photos, classes=3, train=False, out=tmp_path / "out", overrides=tiny, **options
        )

    return again


def test_an_undo_in_an_old_sheet_and_a_workbook_beside_it_are_explained(run, tmp_path, edit):
    run()
    old = (sheet := tmp_path / "out/assignments.csv").read_bytes()
    edit(sheet, {"unlabelled/red0.png": {"given": "yes"}})
    run()
    sheet.write_bytes(old)
    shutil.copy(sheet, sheet.with_suffix(".xlsx"))
    with (
        pytest.warns(UserWarning, match=r"stays open.*\n  unlabelled/red0.png: red"),
        pytest.warns(UserWarning, match=r"assignments\.xlsx is not read"),
    ):
        run()


def test_a_new_folder_is_named_and_no_label_is_remembered(run, photos):
    run()
    (photos / "unlabelled").rename(photos / "holiday")
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        run()
    assert any("--no-label NAME (1):\n  holiday" in str(w.message) for w in caught)
    assert run(no_label="holiday").given.sum() == run().given.sum() == 20
    with pytest.warns(UserWarning, match="Every image has a label|new classes"):
        assert run(no_label="").given.all()


def test_what_was_understood_is_printed_stored_and_reported(photos, tmp_path, tiny, capsys):
    file, out = tmp_path / "export.csv", tmp_path / "out"
    file.write_text("Bild,Art,by\nred7.png,red,me\nred8.png,red,me\ngreen7.png,-1,me\nx.png,y,me")
    command = ["discover", str(photos), "--no-train", "--classes", "3", "--out", str(out), *tiny]
    assert cli.main([*command, "--labels", str(file)]) == 2
    assert (
        cli.main([*command, "--labels", str(file), "--label-column", "Art", "--no-label", "-1"])
        == 0
    )
    understood = json.loads((out / "discovery.json").read_text())["understood"]
    assert understood == {
        "Labels": f"2 in 1 class, from {file}",
        "Columns": "paths from Bild; labels from Art",
        "Rows": "3 of 4 match an image",
        "Unlabelled if": "-1",
        "Largest classes": "red (2)",
    }
    printed, page = capsys.readouterr().out, (out / "report.html").read_text()
    assert all(
        fact in printed.split("embedding")[0] and fact in page for fact in understood.values()
    )


def test_columns_are_remembered_for_files_that_have_them(run, tmp_path):
    (file := tmp_path / "export.csv").write_text("path,Art,label\nred7.png,red,x\n")
    assert run(labels=file, label_column="Art").class_names[0] == "red"
    assert run(labels=file).class_names[0] == "red"
    file.write_text("path,label\nred7.png,rot\n")
    assert run(labels=file).class_names[0] == "rot"


def test_the_label_file_is_remembered_until_it_is_forgotten(run, tmp_path):
    (file := tmp_path / "export.csv").write_text("path,label\nred7.png,NA\ngreen7.png,vert\n")
    first = run(labels=file, keep_label="NA")
    assert run().class_names == first.class_names == ("NA", "vert", "novel_01")
    file.unlink()
    with pytest.raises(UserError, match=r"export\.csv, which has gone.* --labels ''"):
        run()
    assert run(labels="").given.sum() == run().given.sum() == 20


def test_remembered_names_add_up_and_a_condition_is_never_dropped(run, tmp_path):
    rows = "red7.png,red,me\nred8.png,x,me\nred9.png,y,me\ngreen7.png,green,bot\n"
    (file := tmp_path / "export.csv").write_text("path,label,by\n" + rows)
    run(labels=file, no_label="x", where="by=me")
    assert run(no_label="y").given.sum() == 1
    file.write_text("path,label,who\n" + rows)
    with pytest.raises(UserError, match="--where by=me does not fit"):
        run()


def test_an_npy_file_that_claims_more_rows_than_it_has_is_refused(tmp_path):
    with open(file := tmp_path / "points.npy", "wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 384)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(UserError, match="is damaged"):
        discover(file)


def test_a_label_file_among_the_images_is_pointed_out(run, photos):
    for file in list(photos.glob("*/*.png")):
        file.rename(photos / file.name)
    (photos / "metadata.csv").touch()
    with pytest.warns(UserWarning, match=r"--labels \S+metadata\.csv"):
        run()


def test_sigterm_keeps_what_has_been_embedded(run, monkeypatch, capsys):
    forward, calls = embedder.Embedder.__call__, []

    def stopped(self, variables, pixels):
        calls.append(len(pixels))
        if len(calls) == 2:
            signal.raise_signal(signal.SIGTERM)
        return forward(self, variables, pixels)

    monkeypatch.setattr(embedder, "_IMAGES_PER_DEVICE", 4)
    monkeypatch.setattr(embedder.Embedder, "__call__", stopped)
    with pytest.raises(Interrupted):
        run()
    run()
    assert f"{calls[0]} more are cached" in capsys.readouterr().out


def test_a_full_disk_is_no_mistake_of_the_users(photos, tmp_path, tiny, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert cli.main(["discover", str(photos), "--out", str(tmp_path / "out"), *tiny]) == 1
    assert "Free some space" in capsys.readouterr().err


def test_odd_embeddings_are_warned_of():
    with pytest.warns(UserWarning, match="collapsed"):
        discover(np.eye(2).repeat(4, 0), classes=3)
    with pytest.raises(UserError, match="All 8 embeddings are the same"):
        discover(np.ones((8, 3)), classes=2)
    with pytest.warns(UserWarning, match=r"far longer.*\n  row 7$"):
        discover(np.arange(24).reshape(8, 3) + 1e8 * np.eye(8)[:, 7:], classes=2)
