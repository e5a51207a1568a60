"""What `discover` says about its own result, and that the result holds still."""

import re

import numpy as np
import pytest

from graphprompt import discover
from graphprompt.discovery import regroup
from tests.clusterers.test_graph import classes

pytestmark = pytest.mark.usefixtures("no_report")

POINTS, TRUTH = classes([50] * 6, width=32, noise=2)  # they overlap, so borders are free to move
LABELS = [f"c{c}" if c < 3 and row % 2 else None for row, c in enumerate(TRUTH)]


def test_it_prints_a_range_and_the_accuracy_on_held_out_labels(capsys):
    found = discover(POINTS, labels=LABELS)
    printed = capsys.readouterr().out
    low, high = map(int, re.search(r"probably (\d+) to (\d+) classes", printed).groups())
    assert low <= min(6, len(found.class_names)) <= max(6, len(found.class_names)) <= high
    low, high = map(int, re.search(r"of 15 images .* (\d+)% to (\d+)%", printed).groups())
    right = [found.labels[row] == f"c{TRUTH[row]}" for row in range(0, 150, 2)]
    assert low <= 100 * np.mean(right) <= high


def test_held_out_labels_are_really_hidden(capsys):
    noise = np.random.default_rng(0).normal(size=(400, 32))
    discover(noise, labels=np.arange(400) % 4)
    assert int(re.search(r"(\d+)% of 80 images", capsys.readouterr().out)[1]) < 45


def test_the_order_of_the_rows_changes_nothing(capsys):
    order = np.random.default_rng(0).permutation(len(POINTS))
    usual, printed = discover(POINTS, labels=LABELS), capsys.readouterr().out
    shuffled = discover(POINTS[order], labels=[LABELS[row] for row in order])
    assert shuffled.labels == [usual.labels[row] for row in order]
    np.testing.assert_array_equal(shuffled.confidence, usual.confidence[order])
    assert capsys.readouterr().out.split("held-out")[1] == printed.split("held-out")[1]


@pytest.mark.parametrize("count", [pytest.param(6, marks=pytest.mark.slow), None])
def test_regrouping_without_an_edit_moves_nothing(tmp_path, edit, count):
    first = discover(POINTS, labels=LABELS, classes=count, out=tmp_path)
    assert regroup(tmp_path).labels == first.labels
    # An image that is moved into a novel cluster makes that cluster's core count as labelled.
    edit(tmp_path / "assignments.csv", {"0": {"label": "novel_01", "given": "yes"}})
    edited = regroup(tmp_path)
    assert regroup(tmp_path).labels == edited.labels
    assert discover(POINTS, labels=LABELS, out=tmp_path).labels == edited.labels


@pytest.mark.slow
def test_regrouping_takes_a_count_and_remembers_it(tmp_path):
    estimated = discover(POINTS, labels=LABELS, out=tmp_path)
    assert len(regroup(tmp_path, classes=11).class_names) == 11
    assert len(regroup(tmp_path).class_names) == 11
    assert len(regroup(tmp_path, classes="auto").class_names) == len(estimated.class_names)


def test_suspects_are_the_wrong_labels():
    points, truth = classes([40] * 5, noise=1.2)
    assert discover(points, labels=truth).suspects() == []
    labels, wrong = truth.copy(), np.arange(3, 200, 10)
    labels[wrong] = (truth[wrong] + 1) % 5
    found = discover(points, labels=labels)
    assert sorted(found.suspects()) == wrong.tolist()
    assert (np.diff(found.confidence[found.suspects()]) >= 0).all()


def test_a_wrong_label_is_suspect_although_the_metric_could_fit_it():
    """There are many more dimensions than labels."""
    points, truth = classes([30] * 4, width=384, noise=1.2)
    labels = np.where(np.arange(120) % 3, -1, truth)
    labels[[0, 3]] = 1
    assert sorted(discover(points, labels=labels).suspects()) == [0, 3]


def test_a_copy_with_another_label_is_suspect():
    points, truth = classes([40] * 3)
    for label in (0, 2):
        found = discover(np.vstack([points, points[50]]), labels=[*truth, label])
        assert found.suspects() == [120]


def test_duplicates_are_copies_and_near_copies():
    assert discover(POINTS).duplicates() == []
    near = POINTS[[7, 7]] + np.random.default_rng(0).normal(0, 0.01, (2, 32))
    found = discover(np.vstack([POINTS, POINTS[3], near]))
    assert found.duplicates() == [[7, 301, 302], [3, 300]]
    assert discover(np.ones((200, 32))).duplicates() == [list(range(200))]
    assert discover(POINTS[:1]).duplicates() == []
