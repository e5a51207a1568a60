import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from graphprompt.methods.gcr.sections import _cohesion, _energy
from graphprompt.report.charts import line_chart
from graphprompt.report.confusion import confusion
from graphprompt.report.pictures import Tile, heat_sheet
from graphprompt.report.sampling import describe, draw
from graphprompt.report.tsne import tsne
from tests.report.pages import parse


def plotted(chart):
    """Each line's values, read off the chart's own y axis."""
    chart = parse(chart)
    ticks = [text for text in chart.all("text") if text.attributes.get("x") == "46"]
    heights = [float(tick.attributes["y"]) - 4 for tick in ticks][::-1]
    values = [float(tick.text) for tick in ticks][::-1]
    paths = [line.attributes["d"] for line in chart.all("path", "line")]
    return [np.interp([*map(float, re.findall(r",([\d.]+)", d))], heights, values) for d in paths]


def test_tsne_keeps_neighbours_together():
    points = load_digits().data[:300]
    assert trustworthiness(points, tsne(points)) > 0.98


@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=20), st.integers(-8, 6))
def test_a_chart_shows_its_values(values, power):
    values = np.array(values) * 10.0**power
    (shown,) = plotted(line_chart({"a": [np.array([*enumerate(values)])]}, "x"))
    np.testing.assert_allclose(shown, values, atol=0.002 * (np.ptp(values) or abs(values[0])))


def test_a_long_curve_is_thinned():
    points = np.column_stack([np.arange(100_000), np.linspace(0, 1, 100_000)])
    (shown,) = plotted(line_chart({"a": [points]}, "x"))
    np.testing.assert_allclose(shown, np.linspace(0, 1, 300), atol=0.005)


def test_clusters_are_matched_to_classes():
    truth, clusters = np.array([0, 0, 0, 1, 1, 1]), np.array([2, 2, 1, 0, 0, 0])
    figure = confusion(truth, clusters, ["a", "b"], "them", ["x", "y", "z"])
    rows = [["true class", "z", "x", "y"], ["a", "2", "", "1"], ["b", "", "3", ""]]
    assert parse(figure.body).rows[1:] == rows
    assert "83.3% of them" in figure.caption


def test_a_class_without_a_cluster_is_never_correct():
    figure = confusion(np.array([0, 1, 1]), np.zeros(3, int), ["a", "b"], "them", ["x"])
    assert parse(figure.body).rows[1:] == [["true class", "–", "x"], ["a", "", "1"], ["b", "", "2"]]
    assert "66.7%" in figure.caption


def test_a_thousand_classes_give_a_picture_and_the_commonest_mistakes():
    truth = np.repeat(np.arange(1000), 3)
    predicted = np.where(truth == 7, 900, truth)
    body = parse(confusion(truth, predicted, [f"c{i}" for i in range(1000)], "them").body)
    assert body.rows[1:] == [["c7", "c900", "3 of 3"]]
    dark = body.all("img")[0].pixels[..., 0] < 100
    assert np.argwhere(dark != np.eye(250)).tolist() == [[7 // 4, 900 // 4]]


def test_cohesion_and_separation_leave_out_the_diagonal():
    labels = np.array([0, 0, 1, 1])
    graph = np.where(labels[:, None] == labels, 0.6, 0.1) + 0.4 * np.eye(4)
    (figure,) = _cohesion({"tap": graph}, labels)
    np.testing.assert_allclose(plotted(figure.body), [[0.6], [0.9]], atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((3, 5, 4), (3, 5)), ((9, 4), (3, 3)), ((7, 4), None), ((1, 1, 4), None), ((4,), None)],
)
def test_only_activations_with_places_have_maps(shape, expected):
    energy = _energy(np.ones((2, *shape)))
    assert (None if energy is None else energy.shape[1:]) == expected


def test_a_map_lies_over_its_image_without_the_class_token():
    tokens = np.array([100.0, 0, 1, 0, 0]).reshape(1, 5, 1)
    heat = {"tap": np.asarray(_energy(tokens))}
    sheet = heat_sheet(np.zeros((1, 8, 8, 3), np.uint8), [Tile(None, "a")], heat, "", "")
    bright = parse(sheet).all("img")[1].pixels[24::48, 24::48, 0] > 100
    assert bright.tolist() == [[False, True], [False, False]]


def test_a_sample_of_many_classes_keeps_a_few_and_says_so():
    labels = np.repeat(np.arange(200), 30)
    rows = draw(labels, 100, 10)
    assert rows.tolist() == draw(labels, 100, 10).tolist()
    said = "a seeded sample of 100 of the 6,000 images, from 10 of the 200 classes"
    assert describe(labels, rows, "image") == said
