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


def test_odd_class_names_stay_within_the_folder(found, sheet, tmp_path):
    names = ["../up", "/top", "..", "a/b", "a:b", "a_b", "CON", "Red", "sorted.csv", "é" * 200]
    sheet.save(**{f"{('blue', 'yellow')[n % 2]}{n:02}": name for n, name in enumerate(names)})
    assert sort(found, out := tmp_path / "sorted") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["found", "sorted"]
    assert len({folder.name.lower() for folder in out.iterdir() if folder.is_dir()}) == 4 + len(
        names
    )
    assert len(list(out.glob("*/*.png"))) == 120
    assert (out / "a_b" / "yellow05.png").exists()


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
    (tmp_path / "sorted" / "sorted.csv").write_text("mine")
    refusals = {
        original: "holds the images",
        tmp_path / "sorted": "not empty",
        mine: "is a file",
        original / "photos" / "x": "within",
    }
    for out, reason in refusals.items():
        assert sort(found, out, "--copy") == 2
        assert reason in capsys.readouterr().err
    assert contents(tmp_path / "sorted") == {"red/red00.png": b"mine", "sorted.csv": b"mine"}


def test_missing_images_are_reported(photos, found, discover_again, tmp_path, capsys):
    discover_again(photos)
    (photos / "red" / "red00.png").unlink()
    assert sort(found, tmp_path / "sorted") == 0
    assert "red/red00.png" in capsys.readouterr().err
    assert len(list(tmp_path.glob("sorted/*/*.png"))) == 119
    shutil.rmtree(photos)
    assert sort(found, tmp_path / "other") == 2
    assert "--images FOLDER" in capsys.readouterr().err


def test_after_a_full_disk_the_same_command_works(found, tmp_path, monkeypatch):
    def copy(source, file, copy=shutil.copy2):
        if source.name == "red20.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, file)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", copy)
        assert sort(found, tmp_path / "sorted", "--copy") == 1
    assert sort(found, tmp_path / "sorted", "--copy") == 0


@pytest.mark.parametrize("first", [[], ["--copy"]])
@pytest.mark.parametrize("second", [[], ["--copy"]])
def test_an_update_touches_only_what_a_sort_wrote(found, tab, tmp_path, first, second):
    out, novel = tmp_path / "sorted", tab["blue00"][0]
    assert sort(found, out, *first) == 0
    (out / "red" / "notes.txt").write_text("mine")
    (out / "red" / "blue00.png").write_text("mine too")
    (out / "green" / "green09.png").unlink()
    (out / "green" / "green09.png").write_text("retouched")
    untouched = (out / "red" / "red09.png").lstat().st_ino
    tab.rename(novel, "sky")
    tab.move("blue00", "red")
    assert sort(found, out, *second) == sort(found, tmp_path / "fresh", *second) == 0

    expected, now = contents(tmp_path / "fresh"), contents(out)
    del expected["sorted.csv"], now["sorted.csv"]
    for name, text in {"red/blue00.png": b"mine too", "green/green09.png": b"retouched"}.items():
        expected |= {name.replace(".", " (2)."): expected[name], name: text}
    assert now == expected | {"red/notes.txt": b"mine"}
    assert not (out / novel).exists()
    assert (out / "red" / "red09.png").is_symlink() != bool(second)
    assert ((out / "red" / "red09.png").lstat().st_ino == untouched) >= (first == second)


def test_the_last_copy_of_an_image_is_never_removed(photos, found, discover_again, tmp_path):
    out = tmp_path / "sorted"
    assert sort(found, out, "--copy") == 0
    before = contents(out)["red/red09.png"]
    (photos / "unlabelled" / "red09.png").unlink()
    discover_again(photos)
    assert sort(found, out, "--copy") == sort(found, out, "--confirmed") == 0
    assert (contents(out)["red/red09.png"], len(list(out.glob("*/*.png")))) == (before, 9)


def test_a_sort_of_the_first_release_is_updated(original, found, tab, tmp_path):
    (out := tmp_path / "sorted").joinpath("red").mkdir(parents=True)
    (out / "red" / "blue00.png").symlink_to(original / "photos/unlabelled/blue00.png")
    index = "path,label,confirmed,original\nred/blue00.png,red,no,unlabelled/blue00.png\n"
    (out / "sorted.csv").write_text(index)
    assert sort(found, out) == 0
    assert [file.parent.name for file in out.glob("*/blue00.png")] == [tab["blue00"][0]]


def test_an_index_reaches_no_other_files(photos, found, tmp_path, capsys):
    out = tmp_path / "sorted"
    assert sort(found, out, "--copy") == 0
    header, row, *rows = (out / "sorted.csv").read_text().splitlines()
    (out / "door").symlink_to(photos / "green")
    rest = row.partition(",")[2]
    paths = ["../photos/green/green00.png", "door/green00.png", f"{photos}/green/green00.png"]
    (out / "sorted.csv").write_text(
        "\n".join([header, row, *rows, *(f"{x},{rest}" for x in paths)])
    )
    assert sort(found, out) == 0
    assert (photos / "green" / "green00.png").exists()
    (out / "sorted.csv").write_text(f"{header}\nred/red00.png,red,no,x.png,c0000000000000001\n")
    assert sort(found, out) == 2
    assert "sorted from other images" in capsys.readouterr().err
