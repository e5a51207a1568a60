"""`graphprompt sort`."""

import csv
import errno
import os
import shutil

import pathvalidate
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from graphprompt.cli import main
from graphprompt.review import sorting


def sort(found, out, *flags):
    return main(["sort", str(found), "--out", str(out), *flags])


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture
def photos(original, tmp_path):
    return shutil.copytree(original / "photos", tmp_path / "photos")


@pytest.mark.parametrize("copy", [False, True])
def test_images_are_sorted_by_their_edited_labels(original, found, tab, sheet, tmp_path, copy):
    before, out = contents(original / "photos"), tmp_path / "new" / "sorted"
    tab.move("blue00", "red")
    tab.move("blue01", "(junk)")
    sheet.save(blue02="sky")
    assert sort(found, out, *["--copy"] * copy) == 0
    sizes = {
        folder.name: len(list(folder.iterdir())) for folder in out.iterdir() if folder.is_dir()
    }
    assert sizes == {
        "red": 31,
        "green": 30,
        "(junk)": 1,
        "sky": 1,
        tab["blue09"][0]: 27,
        tab["yellow00"][0]: 30,
    }
    assert (out / "red" / "blue00.png").is_symlink() != copy
    with open(out / "sorted.csv", newline="") as stream:
        index = list(csv.DictReader(stream))
    assert {row["original"]: (out / row["path"]).read_bytes() for row in index} == before
    assert contents(original / "photos") == before


def test_only_confirmed_images(found, tmp_path):
    assert sort(found, tmp_path / "sorted", "--confirmed") == 0
    assert len(list(tmp_path.glob("sorted/*/*.png"))) == 8


def test_equal_and_odd_file_names(photos, found, discover_again, tmp_path):
    for name in ("red00.png", "RED00.png", "red00 (2).png", os.fsdecode(b"caf\xe9.png")):
        shutil.copy(photos / "red" / "red01.png", photos / "unlabelled" / name)
    discover_again(photos)
    assert sort(found, tmp_path / "sorted") == 0
    links = list(tmp_path.glob("sorted/red/*"))
    assert len({link.resolve(True) for link in links}) == len({x.name.lower() for x in links}) == 34


def test_odd_class_names_stay_within_the_folder(found, tab, tmp_path):
    names = ["../up", "/top", "..", "a/b", "a:b", "a_b", "CON", "Red", "sorted.csv", "é" * 200]
    for number, name in enumerate(names):
        tab.move(f"blue{number:02}", name)
    assert sort(found, out := tmp_path / "sorted") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["found", "sorted"]
    assert len({folder.name.lower() for folder in out.iterdir() if folder.is_dir()}) == 4 + len(
        names
    )
    assert len(list(out.glob("*/*.png"))) == 120
    assert (out / "a_b" / "blue05.png").exists()


@given(st.lists(st.text(), max_size=8))
@example(["a", "A", "a (2)", "a", "", ".", " . ", "nul", "nul ", "com1.", "x" * 300, "x" * 301])
def test_any_names_become_distinct_valid_ones(names):
    folder = sorting._Names()
    claimed = [folder.claim(name) for name in names]
    assert len({name.casefold() for name in claimed}) == len(names)
    for name in claimed:
        pathvalidate.validate_filename(name, platform="universal")
        assert not name.startswith(".")


def test_nothing_is_overwritten(original, found, tmp_path, capsys):
    (tmp_path / "sorted" / "red").mkdir(parents=True)
    (mine := tmp_path / "sorted" / "red" / "red00.png").write_text("mine")
    refusals = {
        tmp_path / "sorted": "not empty",
        mine: "is a file",
        original / "photos" / "x": "within",
    }
    for out, reason in refusals.items():
        assert sort(found, out, "--copy") == 2
        assert reason in capsys.readouterr().err
    assert contents(tmp_path / "sorted") == {"red/red00.png": b"mine"}


def test_missing_images_are_reported(photos, found, discover_again, tmp_path, capsys):
    discover_again(photos)
    (photos / "red" / "red00.png").unlink()
    assert sort(found, tmp_path / "sorted") == 0
    assert "red/red00.png" in capsys.readouterr().err
    assert len(list(tmp_path.glob("sorted/*/*.png"))) == 119
    shutil.rmtree(photos)
    assert sort(found, tmp_path / "other") == 2
    assert "no longer where" in capsys.readouterr().err


def test_after_a_full_disk_the_same_command_works(found, tmp_path, monkeypatch):
    def copy(source, file, copy=shutil.copy2):
        if source.name == "red20.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, file)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", copy)
        assert sort(found, tmp_path / "sorted", "--copy") == 1
    assert sort(found, tmp_path / "sorted", "--copy") == 0
