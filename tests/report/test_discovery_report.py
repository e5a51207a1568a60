import os

import numpy as np
import pytest

from graphprompt.data import Examples
from graphprompt.data.images import FileImages
from graphprompt.discovery.report import write_discovery_report
from graphprompt.runtime.errors import UserError
from promptcal_jax.class_count import ClassCountCurve
from tests.report.pages import read


def shown_rows(node):
    return [int(image.pixels[0, 0, 0]) for image in node.all("img")]


def test_a_gallery_shows_the_most_and_least_certain_images(tmp_path, clustering):
    page = read(write_discovery_report(tmp_path / "r.html", **clustering()))
    new, _ = page.figures["New clusters"].all(kind="cluster")
    assert new.all("h4")[0].text == "novel_01 20 images"
    assert shown_rows(new) == [*range(58, 42, -3), *range(16, 0, -3)]
    assert shown_rows(new.all(kind="least")[0]) == [*range(16, 0, -3)]
    (known,) = page.figures["Known classes"].all(kind="cluster")
    assert "10 labelled beforehand" in known.text
    assert shown_rows(known) == [27, 24, *range(57, 29, -3)]
    assert [label.text for label in known.all("small")[1:4]] == ["given", "given", "95%"]


def test_neighbours_are_the_nearest_and_strangers_are_flagged(tmp_path, clustering):
    inputs = clustering(assignments=np.arange(60) // 20)
    figure = read(write_discovery_report(tmp_path / "r.html", **inputs)).figures[
        "Nearest neighbours"
    ]
    shown = np.array([shown_rows(line) for line in figure.all("tr")])
    points, clusters = inputs["embeddings"], inputs["assignments"]
    for column in shown.T:
        distances = np.linalg.norm(points - points[column[0]], axis=1)
        assert column.tolist() == distances.argsort()[:6].tolist()
    assert len(figure.all(kind="flagged")) == (clusters[shown] != clusters[shown[0]]).sum() > 0


def test_names_stay_text(tmp_path, clustering):
    name = "\"'><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7*7 }} &amp; 猫"
    inputs = clustering(title=name, class_names=[name, "b", "c"], facts={name: name})
    images = inputs["examples"]
    inputs["examples"] = Examples(images.images, images.labels, [name + os.fsdecode(b"\xff")] * 60)
    page = read(write_discovery_report(tmp_path / "r.html", **inputs))
    assert page.all("h1")[0].text == name
    assert page.sections["Summary"].rows == [[name, name]]
    assert page.all("img")[0].attributes["alt"].startswith(name)
    assert name in [entry.text for entry in page.figures["t-SNE map"].all("li")]


def test_embeddings_alone_give_row_numbers_and_the_count_curve(tmp_path, clustering):
    curve = ClassCountCurve(np.array([2, 3, 4, 8]), np.array([0.1, 0.3, 0.5, 0.2]), 4)
    page = read(
        write_discovery_report(tmp_path / "r.html", **clustering(examples=None), curve=curve)
    )
    assert not page.all("img")
    assert page.figures["New clusters"].all("b")[0].text == "row 58"
    assert "estimate: 4" in page.figures["Number of classes"].text
    assert "used: 3" in page.figures["Number of classes"].text


def test_an_image_that_has_gone_shows_its_name(tmp_path, clustering):
    names = [f"{row}.png" for row in range(60)]
    gone = Examples(FileImages(tmp_path, names), np.full(60, -1), names)
    page = read(write_discovery_report(tmp_path / "r.html", **clustering(examples=gone)))
    assert page.figures["New clusters"].all("b")[0].text == "58.png"


def test_a_thousand_clusters_are_all_there_but_folded(tmp_path, clustering):
    page = read(write_discovery_report(tmp_path / "r.html", **clustering(4000, 1000)))
    new = page.figures["New clusters"]
    assert len(new.all(kind="cluster")) == 999
    assert len(new.all("img")) == 2 * 999
    assert ["open" in chapter.attributes for chapter in new.all("details")] == [True] + [False] * 19
    assert "from 40 of the 1,000 clusters" in page.figures["t-SNE map"].text


@pytest.mark.parametrize(("size", "classes"), [(1, 1), (2, 2), (9, 1), (3, 5)])
def test_tiny_and_collapsed_clusterings_have_a_page(tmp_path, clustering, size, classes):
    curve = ClassCountCurve(np.array([classes]), np.zeros(1), classes)
    inputs = clustering(size, classes, embeddings=np.ones((size, 1)), curve=curve)
    page = read(write_discovery_report(tmp_path / "r.html", **inputs))
    assert len(page.figures["t-SNE map"].all("circle")) == size


@pytest.mark.parametrize(
    "changes", [{"given": [True]}, {"embeddings": np.ones(60)}, {"class_names": ["a"]}]
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, clustering, changes):
    with pytest.raises(ValueError, match=r"Every image needs|must index"):
        write_discovery_report(tmp_path / "r.html", **clustering(**changes))


def test_only_an_earlier_report_is_replaced(tmp_path, clustering):
    file = tmp_path / "new" / "r.html"
    write_discovery_report(file, **clustering())
    assert read(write_discovery_report(file, **clustering(title="B"))).all("h1")[0].text == "B"
    file.write_text("<!doctype html>\nmy thesis")
    os.mkfifo(tmp_path / "pipe")
    refused = {
        file: "not an earlier report",
        tmp_path / "pipe": "not an earlier report",
        tmp_path: "is a folder",
        file / "r.html": "Cannot write",
    }
    for target, message in refused.items():
        with pytest.raises(UserError, match=message):
            write_discovery_report(target, **clustering())
    assert file.read_text().endswith("my thesis")
