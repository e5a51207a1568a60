"""Files, class folders and whole projects that move, and what a rerun has to read."""

import os
import shutil
import sys

import pytest
from PIL import Image

from graphprompt.cli import main
from graphprompt.discovery import discover

pytestmark = pytest.mark.filterwarnings("ignore:Your corrections")


@pytest.fixture
def project(photos, found, tmp_path, discover_again):
    """A folder with the images and their discovery in it."""
    (home := tmp_path / "project").mkdir()
    discover_again(photos.rename(home / "photos"), found.rename(home / "found"))
    return home


def test_corrections_follow_moved_files(photos, tab, discover_again):
    tab.move("blue00", "owl")
    tab.move("blue01", "(junk)")
    (photos / "unlabelled" / "2025").mkdir()
    (photos / "unlabelled/blue00.png").rename(photos / "unlabelled/2025/renamed.png")
    (photos / "unlabelled/blue01.png").rename(photos / "green/blue01.png")
    discover_again(photos)
    assert (tab.look()["renamed"], tab["blue01"]) == (("owl", True), ("(junk)", True))


def test_a_sheet_edit_follows_a_file_that_moves_before_it_is_read(photos, sheet, discover_again):
    sheet.save(blue00="owl")
    (first := photos / "unlabelled/blue00.png").rename(spare := photos / "spare.png")
    (second := photos / "unlabelled/yellow00.png").rename(first)
    spare.rename(second)
    found = discover_again(photos)
    owls = zip(found.paths, found.labels, found.given, strict=True)
    assert [path for path, *marks in owls if marks == ["owl", True]] == ["unlabelled/yellow00.png"]


def test_another_picture_inherits_no_correction(photos, tab, discover_again):
    tab.move("blue00", "owl")
    before = (file := photos / "unlabelled/blue00.png").read_bytes()
    Image.new("RGB", (40, 32), (220, 30, 30)).save(file)
    with pytest.warns(UserWarning, match=r"no longer the same.*\n  unlabelled/blue00"):
        discover_again(photos)
    assert tab.look()["blue00"] == ("red", False)
    file.write_bytes(before)
    discover_again(photos)
    assert tab.look()["blue00"] == ("owl", True)


def test_a_renamed_class_covers_its_folders_new_images(photos, tab, discover_again, recwarn):
    tab.rename("red", "rose")
    (photos / "unlabelled/red10.png").rename(photos / "red/red10.png")
    Image.new("RGB", (40, 32), (220, 30, 30)).save(photos / "red/new.png")
    assert "red" not in discover_again(photos).class_names
    assert tab.look()["new"] == tab["red10"] == tab["red00"] == ("rose", True)
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_a_renamed_folder_renames_its_class(photos, tab, discover_again):
    tab.move("red10", "red")
    before = tab.marks
    (photos / "red").rename(photos / "rose")
    (photos / "rose/red00.png").rename(photos / "unlabelled/red00.png")
    discover_again(photos)
    renamed = {k: (name.replace("red", "rose"), given) for k, (name, given) in before.items()}
    assert tab.look().marks == renamed | {"red00": ("rose", False)}


def test_undo_gets_past_a_name_that_a_folder_has_changed_since(photos, tab, discover_again):
    tab.move("blue00", "owl")
    tab.rename("red", "ruby")
    (photos / "red").rename(photos / "rose")
    discover_again(photos, classes="auto")
    assert (tab.undo().status_code, tab.undo().status_code, tab["blue00"][1]) == (409, 200, False)


def test_folders_may_catch_up_with_the_pages_names(photos, tab, discover_again):
    for old, new in (("red", "rose"), ("green", "red")):
        tab.rename(old, new)
        (photos / old).rename(photos / new)
    before = tab.marks
    discover_again(photos)
    assert tab.look().marks == before


def test_a_kept_copy_may_take_the_name_of_a_deleted_one(photos, tab, discover_again):
    shutil.copy(file := photos / "unlabelled/blue00.png", copy := photos / "copy.png")
    discover_again(photos)
    tab.look().move("blue00", "(junk)")
    tab.move("copy", "owl")
    file.unlink()
    with pytest.warns(UserWarning, match="have gone"):
        discover_again(photos)
    copy.rename(file)
    discover_again(photos)
    assert tab.look()["blue00"] == ("owl", True)


@pytest.mark.filterwarnings("ignore:Rows of", "ignore:Paths that", "ignore:.* is not read")
@pytest.mark.parametrize("is_copy", [False, True])
def test_the_sheet_as_a_label_file_goes_by_image(photos, tab, sheet, discover_again, is_copy):
    tab.move("blue00", "owl")
    tab.move("green01", "red")
    discover_again(photos)
    file = shutil.copy(sheet.file, photos.parent) if is_copy else sheet.file
    tab.look().undo()
    tab.rename("green", "lime")
    tab.rename(tab["yellow00"][0], "green", "yellow01")
    sheet.open().replace_all("red", "rose")
    before = {name: label for name, (label, given) in tab.look().marks.items() if given}
    (photos / "red/red00.png").rename(photos / "red00.png")
    (photos / "unlabelled/blue00.png").rename(photos / "blue00.png")
    (photos / "unlabelled/yellow00.png").rename(photos / "unlabelled/blue00.png")
    found = discover_again(photos, labels=file, classes="auto")
    rows = zip(found.paths, found.labels, found.given, strict=True)
    assert sorted((os.path.basename(x)[:-4], y) for x, y, given in rows if given) == sorted(
        before.items()
    )


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_project_moves_whole(project, tmp_path, open_tab, discover_again, capsys, carry):
    assert main(["sort", str(project / "found"), "--out", str(project / "sorted")]) == 0
    options = {"symlinks": True, "copy_function": shutil.copy} if carry is shutil.copytree else {}
    carry(project, new := tmp_path / "new", **options)
    tab = open_tab(folder=new / "found")
    assert (tab.get("/images/0/160").status_code, tab.state["missingImages"]) == (200, None)
    assert main(["sort", str(new / "found"), "--out", str(new / "again")]) == 0
    links = [*new.glob("sorted/*/*.png"), *new.glob("again/*/*.png")]
    assert [link.resolve(True).is_relative_to(new) for link in links] == [True] * 240
    discover_again(new / "photos", new / "found")
    assert "embedding" not in capsys.readouterr().out


def test_images_that_move_alone_are_found_with_an_option(project, tmp_path, open_tab, capsys):
    (project / "photos").rename(elsewhere := tmp_path / "elsewhere")
    assert "--images FOLDER" in open_tab(folder=project / "found").state["missingImages"]
    command = ["sort", str(project / "found"), "--out", str(tmp_path / "sorted"), "--images"]
    assert main([*command, str(elsewhere / "red")]) == 2
    assert "does not hold the images" in capsys.readouterr().err
    assert main([*command, str(elsewhere)]) == 0
    assert open_tab(folder=project / "found").get("/images/0/160").status_code == 200


def test_an_open_page_saves_nothing_at_the_old_place(project, tmp_path, open_tab):
    tab, edit = open_tab(folder=project / "found"), {"do": "move", "rows": [0], "to": "owl"}
    project.rename(tmp_path / "new")
    refused = tab.post("/api/edits", seen=tab.state["version"], steps=[edit])
    assert (refused.status_code, "has been moved" in refused.text) == (400, True)
    tab.get("/images/0/160")
    assert not project.exists()
    discover([[0.0], [1.0]], classes=2, out=project / "found")
    assert "another discovery" in tab.post("/api/edits", seen=99, steps=[edit]).text


def test_a_rerun_reads_no_unchanged_file(project, original):
    def run():
        overrides = [f"model.name={original / 'model'}", "data.image_size=32"]
        discover(project / "photos", train=False, out=project / "found", overrides=overrides)

    def note(event, arguments):
        if event == "open" and str(arguments[0]).startswith(watched[0]):
            opened.add(os.path.basename(arguments[0]))

    watched, opened = [str(project / "photos")], set()
    run()  # with the report, which the fixture leaves out
    os.utime(project / "photos/red/red00.png", (0, 0))
    sys.addaudithook(note)
    try:
        run()
    finally:
        watched[0] = "\0"  # a hook cannot be removed
    assert opened == {"red00.png"}
