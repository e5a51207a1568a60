"""What people and spreadsheets do to assignments.csv, and what `discover` says about labels."""

import errno
import json
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from graphprompt import cli
from graphprompt.data.labels import ImageIndex
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.discovery import discover
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.methods.discovering import embedder
from graphprompt.runtime.errors import Interrupted, UserError

ROWS = {
    "cat/1.jpg": ("cat", True),
    "cat/cat2.jpg": ("cat", True),
    "dog/1.jpg": ("crème", True),
    "new/cat3.jpg": ("novel_02", False),
    "new/4.jpg": ("cat", False),
    **{f"new/x{number}.jpg": ("novel_01", False) for number in range(40)},
}
SHEET = assignments_csv(ROWS, *zip(*ROWS.values(), strict=True), [1] * len(ROWS)).decode()


def collected(path, text, has_cache=True):
    """The corrections after the user has saved `text` over SHEET."""
    folder = OutputFolder(path)
    names = sorted({label for label, _ in ROWS.values()})
    folder.write_record({"assignments": digest(SHEET.encode()), "class_names": names})
    if has_cache:
        folder.write(folder.written_assignments, SHEET.encode())
    folder.write(folder.assignments, text.encode() if isinstance(text, str) else text)
    corrections = Corrections(folder, ImageIndex(list(ROWS)))
    corrections.collect()
    return corrections


@pytest.mark.parametrize("has_cache", [True, False])
@pytest.mark.parametrize("name", ["lynx", "dog"])
def test_replace_all_renames_a_class_that_is_also_in_the_paths(tmp_path, name, has_cache):
    with pytest.warns(UserWarning, match=f"{name}/1.jpg is read as cat/1.jpg"):
        labels = collected(tmp_path, SHEET.replace("cat", name), has_cache).labels
    assert labels == dict.fromkeys(["cat/1.jpg", "cat/cat2.jpg", "new/4.jpg"], name)


EDITED = SHEET.replace("4.jpg,cat", "4.jpg,owl").replace("2.jpg,cat", "2.jpg,") + "x7.jpg,bat\n"


@seed(0)
@settings(max_examples=40)
@given(st.permutations(EDITED.splitlines()))
def test_any_order_of_the_rows_and_header_gives_the_same_corrections(tmp_path_factory, lines):
    labels = collected(tmp_path_factory.mktemp("out"), "\n".join(lines)).labels
    assert labels == {"new/4.jpg": "owl", "cat/cat2.jpg": None, "new/x7.jpg": "bat"}


@seed(0)
@settings(max_examples=10)
@given(st.permutations([*EDITED.splitlines(), "4.jpg,bat"]))
def test_two_edits_of_one_image_are_refused_in_any_order(tmp_path_factory, lines):
    with pytest.raises(UserError, match=r"give new/4\.jpg different labels"):
        collected(tmp_path_factory.mktemp("out"), "\n".join(lines))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (SHEET + "1.jpg,owl\n", "line 47: 1.jpg matches 2 images"),
        (SHEET.replace("\r\n", ",mine\r\n"), r"not read.*\n  mine"),
        (SHEET.replace("\r\nnew/4", ',"as in\nx1.jpg, but darker"\r\nnew/4'), r"not read.*\n  6"),
    ],
    ids=["namesakes", "new column", "note of two lines"],
)
def test_what_is_typed_and_not_used_is_named(tmp_path, text, warning):
    with pytest.warns(UserWarning, match=warning):
        assert collected(tmp_path, text).labels == {}


@pytest.mark.parametrize("left", ["no,1.0,", ",,"])
def test_a_cleared_check_makes_no_label(tmp_path, left):
    line = next(line for line in SHEET.splitlines() if line.startswith("new/4"))
    with pytest.raises(UserError, match=r"Line 6 .* lost its `check`"):
        collected(tmp_path, SHEET.replace(line, f"new/4.jpg,cat,{left}"))


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
def test_garbled_names_are_no_edits(tmp_path):
    with pytest.raises(UserError, match="no longer has the label crème"):
        collected(tmp_path, SHEET.encode() + "4.jpg,été".encode("cp1252"))
    labels = collected(tmp_path, (SHEET + "4.jpg,été").encode("cp1252")).labels
    assert labels == {"new/4.jpg": "été"}


def test_a_name_that_looks_like_json_stays_text(tmp_path):
    collected(tmp_path, SHEET.replace("4.jpg,cat", '4.jpg,"[""a"", ""b""]"'))
    stored = Corrections(OutputFolder(tmp_path), ImageIndex(list(ROWS)))
    (tmp_path / "assignments.csv").unlink()
    stored.collect()
    assert stored.labels == {"new/4.jpg": '["a", "b"]'}


def test_deleted_rows_keep_their_novel_name(tmp_path):
    kept = "\n".join(line for line in SHEET.splitlines() if "novel_02" not in line)
    assert collected(tmp_path, kept).suggestions["new/cat3.jpg"] == "novel_02"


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
    (photos / "unlabelled").rename(photos / "2025-06-01")
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        run()
    assert any("--no-label NAME (1):\n  2025-06-01" in str(w.message) for w in caught)
    assert run(no_label="2025-06-01").given.sum() == run().given.sum() == 20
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
        discover(np.ones((8, 3)), classes=2)
    with pytest.warns(UserWarning, match=r"far longer.*\n  row 7$"):
        discover(np.arange(24).reshape(8, 3) + 1e8 * np.eye(8)[:, 7:], classes=2)
