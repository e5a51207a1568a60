"""What the page is told about classes and images."""

import io
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from graphprompt.cli import main
from graphprompt.discovery import discover
from graphprompt.review.thumbnails import Thumbnails


def stems(tab, rows):
    names = {image["row"]: name for name, image in tab.images.items()}
    return [names[row] for row in rows]


def listed(tab, **query):
    return stems(tab, tab.get("/api/images", **query).json["rows"])


def colours(names):
    return {name[:-2] for name in names}


def test_the_overview(tab):
    classes = tab.state["classes"]
    assert [(c["name"], c["novel"], c["size"], c["confirmed"]) for c in classes] == [
        ("novel_01", True, 30, 0),
        ("novel_02", True, 30, 0),
        ("green", False, 30, 4),
        ("red", False, 30, 4),
    ]
    assert colours(stems(tab, classes[3]["typical"])) == {"red"}
    assert (tab.state["title"], tab.state["confirmed"], tab.state["unused"]) == ("photos", 8, 0)
    assert "sub-folders" in str(tab.state["summary"])
    assert "classes" not in tab.get("/api/state", version=tab.state["version"]).json


def test_the_two_orders(tab, sheet):
    rows = [sheet.rows[name] for name in listed(tab, order="doubtful")]
    doubtful = [(row["given"], float(row["confidence"])) for row in rows]
    assert doubtful == sorted(doubtful)
    tab.edit("blue07", label="red")
    assert listed(tab, name="red")[-1] == "blue07"


@pytest.mark.parametrize("tree_rows", [20, 1000])
def test_alike_images_stand_together(tab, monkeypatch, tree_rows):
    monkeypatch.setattr("graphprompt.review.grouping._TREE_ROWS", tree_rows)
    tab.edit(*tab.images, label="all")
    runs = itertools.groupby(name[:-2] for name in listed(tab, name="all", order="alike"))
    assert [len(list(run)) for _, run in runs] == [30] * 4


def test_filters_search_and_similar_images(tab):
    assert sorted(listed(tab, name="red", show="confirmed")) == [f"red0{n}" for n in range(4)]
    assert len(listed(tab, name="red", show="unconfirmed")) == 26
    assert listed(tab, name="absent") == []
    assert listed(tab, search="07 UNLAB blue") == ["blue07"]
    similar = listed(tab, like=tab.images["blue07"]["row"])
    assert (similar[0], colours(similar[:30]), len(similar)) == ("blue07", {"blue"}, 120)


def test_a_mixed_class_splits_by_colour(tab):
    tab.edit(*(f"blue{n:02}" for n in range(10)), label="red")
    parts = tab.get("/api/parts", name="red", split=True).json["parts"]
    assert [colours(stems(tab, part["rows"])) for part in parts] == [{"red"}, {"blue"}]
    tab.move("yellow00", "alone")
    assert len(tab.get("/api/parts", name="alone", split=True).json["parts"]) == 1


def test_questions_leave_out_what_is_answered_or_skipped(tab):
    first, second, *_ = rows = tab.get("/api/questions").json["rows"]
    assert {"blue", "yellow"} <= colours(stems(tab, rows))
    tab.move(stems(tab, [first])[0], "owl")
    again = tab.get("/api/questions", skip=second).json["rows"]
    assert again
    assert not {first, second} & {*again}
    assert not any(tab[name][1] for name in stems(tab, again))


def test_a_question_offers_the_likeliest_name_first(tab):
    tab.move("blue00", "sky")
    question = tab.get(
        "/api/question", row=[tab.images[n]["row"] for n in ("blue00", "blue09")]
    ).json
    assert question["image"] == tab.images["blue09"]
    assert question["names"][0] == "sky"
    assert sorted(question["names"]) == ["green", "red", "sky"]
    assert colours(stems(tab, [image["row"] for image in question["neighbours"]])) == {"blue"}


def test_an_image_is_served_by_number(tab):
    answer = tab.get(f"/images/{tab.images['blue07']['row']}/160")
    assert np.asarray(Image.open(io.BytesIO(answer.data))).mean((0, 1)).argmax() == 2


def test_thumbnails_are_cached_until_the_file_changes(tmp_path, monkeypatch):
    Image.new("RGB", (800, 400), "red").save(file := tmp_path / "a.png")
    thumbnails = Thumbnails(tmp_path / "cache")
    content = thumbnails.jpeg(file, 160)
    assert Image.open(io.BytesIO(content)).size == (160, 80)
    with monkeypatch.context() as patch:
        patch.delattr(Thumbnails, "_scaled")
        assert thumbnails.jpeg(file, 160) == content
    next((tmp_path / "cache").rglob("*.jpg")).write_bytes(content[:50])
    assert thumbnails.jpeg(file, 160) == content
    Image.new("RGB", (400, 900), "red").save(file)
    assert Image.open(io.BytesIO(thumbnails.jpeg(file, 160))).height == 160
    assert Thumbnails(file / "no folder").jpeg(file, 160) == thumbnails.jpeg(file, 160)


def test_an_image_that_has_gone_is_reported(original, discover_again, open_tab, tmp_path):
    photos = shutil.copytree(original / "photos", tmp_path / "photos")
    discover_again(photos)
    (photos / "red" / "red00.png").unlink()
    tab = open_tab()
    answer = tab.get(f"/images/{tab.images['red00']['row']}/160")
    assert (answer.status_code, answer.text) == (404, "red/red00.png has gone, or cannot be read.")


def test_ready_made_embeddings_open_without_images(open_tab, tmp_path, capsys):
    points = np.eye(4)[np.arange(40) % 2] + np.random.default_rng(0).normal(0, 0.05, (40, 4))
    discover(points, labels=["cat", *[None] * 39], classes=2, out=tmp_path / "points")
    tab = open_tab(folder=tmp_path / "points")
    tab.move("11", "dog")
    assert (tab.state["hasImages"], tab["10"], tab["11"]) == (False, ("cat", False), ("dog", True))
    assert tab.get("/images/0/160").status_code == 404
    assert main(["sort", str(tmp_path / "points"), "--out", str(tmp_path / "sorted")]) == 2
    assert "no images to sort" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["review"], ["sort", "--out", "sorted"]])
def test_another_folder_is_refused_untouched(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*words, str(tmp_path)]) == 2
    assert "graphprompt discover" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
