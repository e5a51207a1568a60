"""What the page is told about classes and images."""

import io
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from examples.parts import Leaders
from graphprompt.cli import main
from graphprompt.data.images import UnreadableImage
from graphprompt.discovery import discover
from graphprompt.discovery.project.contents import content_of
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.thumbnails import Thumbnails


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
    assert (tab.state["title"], tab.state["confirmed"], tab.state["isDue"]) == ("photos", 8, False)
    assert "sub-folders" in str(tab.state["summary"])
    assert "classes" not in tab.get("/api/state", version=tab.state["version"]).json


def test_the_two_orders(tab, sheet):
    rows = [sheet.rows[name] for name in listed(tab, order="doubtful")]
    doubtful = [(row["given"], float(row["confidence"])) for row in rows]
    assert doubtful == sorted(doubtful)
    tab.edit("suggest", "blue07", to="red")
    assert listed(tab, name="red")[-1] == "blue07"


@pytest.mark.parametrize("tree_rows", [20, 1000])
def test_alike_images_stand_together(tab, monkeypatch, tree_rows):
    monkeypatch.setattr("graphprompt.review.snapshot._TREE_ROWS", tree_rows)
    tab.edit("move", *tab.images, to="all")
    runs = itertools.groupby(name[:-2] for name in listed(tab, name="all", order="alike"))
    assert [len(list(run)) for _, run in runs] == [30] * 4


def test_filters_search_and_similar_images(tab):
    assert sorted(listed(tab, name="red", show="confirmed")) == [f"red0{n}" for n in range(4)]
    assert len(listed(tab, name="red", show="unconfirmed")) == 26
    assert listed(tab, name="absent") == []
    assert listed(tab, search="07 UNLAB blue") == ["blue07"]
    tab.rename(tab["blue07"][0], "Sky")
    assert listed(tab, search="sky 07") == ["blue07"]
    similar = listed(tab, like=tab.images["blue07"]["row"])
    assert (similar[0], colours(similar[:30]), len(similar)) == ("blue07", {"blue"}, 120)


def test_a_mixed_class_splits_by_colour(tab):
    tab.edit("suggest", *(f"blue{n:02}" for n in range(10)), to="red")
    halves = tab.get("/api/halves", name="red").json["halves"]
    assert [colours(stems(tab, rows)) for rows in halves] == [{"red"}, {"blue"}]
    tab.move("yellow00", "alone")
    assert len(tab.get("/api/halves", name="alone").json["halves"]) == 1


def test_a_class_is_split_by_the_users_own_clusterer(tab, discover_again, monkeypatch):
    discover_again(overrides=["promptcal.clusterer=examples.parts:Leaders"])
    tab.look()
    tab.edit("suggest", *(f"blue{n:02}" for n in range(10)), to="red")
    counts, fit = [], Leaders.fit
    monkeypatch.setattr(Leaders, "fit", lambda *given: counts.append(given[-1]) or fit(*given))
    halves = tab.get("/api/halves", name="red").json["halves"]
    assert [colours(stems(tab, rows)) for rows in halves] == [{"red"}, {"blue"}]
    assert counts == [2]


def test_questions_leave_out_what_is_answered_or_skipped(tab):
    first, second, *_ = rows = tab.get("/api/questions").json["rows"]
    assert {"blue", "yellow"} <= colours(stems(tab, rows))
    tab.move(stems(tab, [first])[0], "owl")
    again = tab.get("/api/questions", skip=second).json["rows"]
    assert again
    assert not {first, second} & {*again}
    assert not any(tab[name][1] for name in stems(tab, again))


def test_named_clusters_are_not_asked_about_again_and_a_mixed_class_is(tab, open_tab):
    tab.rename(tab["blue00"][0], "red", "blue00")
    assert tab.regroup() is None
    tab.edit("withdraw", "blue00")  # half of red is now blue, and has no label
    tab.rename(tab["yellow00"][0], "sun", "yellow00")
    for shown in (tab, open_tab()):
        assert shown.get("/api/question", row=tab.rows("yellow09")).json["image"] is None
        assert "yellow" not in colours(stems(tab, shown.get("/api/questions").json["rows"]))
    assert tab.regroup(classes=3) is None
    assert tab["blue09"][0] in ("red", "green", "sun")
    assert "blue" in colours(stems(tab, tab.get("/api/questions").json["rows"][:2]))


def test_wrong_labels_come_first_until_they_are_kept_or_changed(tab, open_tab):
    tab.edit("move", "red10", "red11", to="green")
    tab.edit("confirm", *(f"{colour}2{n}" for colour in ("red", "green") for n in range(10)))
    assert tab.regroup() is None
    assert {*listed(tab, order="doubtful")[:2]} == {"red10", "red11"}
    first = tab.get("/api/suspect").json
    assert (first["image"]["label"], first["names"][0], first["left"]) == ("green", "red", 2)
    assert tab.get("/api/suspect", skip=first["image"]["row"]).json["left"] == 1
    tab.edit("keep", "red10")
    tab.move("red11", "red")
    assert tab.state["suspects"] == 0
    assert tab.regroup() is None
    assert (open_tab().state["suspects"], tab["red10"]) == (0, ("green", True))


def test_duplicates_are_listed_until_one_is_left(photos, discover_again, open_tab):
    shutil.copy(photos / "red" / "red01.png", photos / "copy.png")
    discover_again(photos)
    tab = open_tab()
    assert tab.rows("red01", "copy") in tab.get("/api/duplicates").json["groups"]
    tab.move("copy", "(junk)")
    assert tab["red01"] == ("red", True)
    assert tab.rows("red01", "copy") not in tab.get("/api/duplicates").json["groups"]


def test_novel_and_known_classes_are_counted_alike_everywhere(tab):
    tab.rename(
        "novel_01", "novel_02", *(n for n in tab.images if n[-1] == "0" and tab[n][0] == "novel_01")
    )
    assert dict(tab.state["summary"])["Classes"].startswith("2 known and 1 novel (")
    assert tab.regroup() is None
    assert [entry["novel"] for entry in tab.state["classes"]] == [True, False, False]
    assert "2 known and 1 novel" in dict(tab.state["summary"])["Classes"]


def test_a_question_offers_the_likeliest_name_first(tab):
    tab.move("blue00", "sky")
    assert tab.regroup() is None
    question = tab.get("/api/question", row=tab.rows("blue00", "blue09")).json
    assert question["image"] == tab.images["blue09"]
    assert question["names"][0] == "sky"
    assert sorted(question["names"]) == ["green", "red", "sky"]
    assert colours(stems(tab, [image["row"] for image in question["neighbours"]])) == {"blue"}


def test_an_image_is_served_by_number(tab):
    answer = tab.get(f"/images/{tab.images['blue07']['row']}/160")
    assert np.asarray(Image.open(io.BytesIO(answer.data))).mean((0, 1)).argmax() == 2


def test_thumbnails_are_cached_by_content(tmp_path, monkeypatch):
    Image.new("RGB", (800, 400), "red").save(file := tmp_path / "a.png")
    red, thumbnails = content_of(file.read_bytes()), Thumbnails(OutputFolder(tmp_path))
    content = thumbnails.jpeg(tmp_path, "a.png", red, 160)
    assert Image.open(io.BytesIO(content)).size == (160, 80)
    with monkeypatch.context() as patch:
        patch.delattr(Thumbnails, "_scaled")
        assert thumbnails.jpeg(tmp_path, "moved.png", red, 160) == content
    next((tmp_path / "cache").rglob("*.jpg")).write_bytes(content[:50])
    assert thumbnails.jpeg(tmp_path, "a.png", red, 160) == content
    assert Thumbnails(OutputFolder(file / "none")).jpeg(tmp_path, "a.png", red, 160) == content
    Image.new("RGB", (400, 900), "blue").save(file)
    with pytest.raises(UnreadableImage, match="no longer the same"):
        thumbnails.jpeg(tmp_path, "a.png", red, 320)


def test_an_image_that_has_gone_is_reported(photos, discover_again, open_tab):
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
