"""Users who name, merge and answer questions, and the count that follows them."""

import numpy as np
import pytest

from graphprompt import discover
from graphprompt.runtime.errors import UserError

pytestmark = pytest.mark.usefixtures("no_report")

TRUTH = np.repeat(range(5), 20)
POINTS = np.eye(32)[TRUTH] + np.random.default_rng(0).normal(0, 0.05, (100, 32))
LABELS = [{0: "cat", 20: "dog"}.get(row) for row in range(100)]


@pytest.fixture
def run(tmp_path, edit):
    """Types labels by row into the sheet, and runs `discover`."""

    def again(typed=(), labels=LABELS, **options):
        if typed:
            changes = {str(row): {"label": label} for row, label in typed.items()}
            edit(tmp_path / "assignments.csv", changes)
        return discover(POINTS, labels=labels, out=tmp_path, **options)

    return again


def names(found):
    """Each true class's one label."""
    assert all(len({*found.labels[first : first + 20]}) == 1 for first in range(0, 100, 20))
    return found.labels[::20]


@pytest.mark.parametrize("classes", [5, "auto", None])
@pytest.mark.parametrize("typed", [3, 20])
def test_a_merge_holds_and_splits_no_other_class(run, typed, classes):
    before = names(run(classes=classes or 5))
    expected = ["cat", "dog", "cat", *before[3:]]
    assert names(run(dict.fromkeys(range(40, 40 + typed), "cat"), classes=classes)) == expected
    assert names(run(classes=classes)) == expected


def test_a_merge_can_be_withdrawn(run):
    run(classes=5)
    run(dict.fromkeys(range(40, 60), "cat"))
    assert len({*names(run(dict.fromkeys(range(40, 60), "")))}) == 5


def test_the_count_is_remembered_until_auto(run):
    counts = [len(run(classes=classes).class_names) for classes in (3, None, "auto", None)]
    assert counts == [3, 3, 5, 5]


def test_a_novel_name_is_never_used_again(run):
    first = names(run(classes=5))
    assert names(run({80: "owl"})) == [*first[:4], "owl"]
    run({40: "fox", 60: "elk"})
    assert {*run(classes=6).class_names} == {"cat", "dog", "owl", "fox", "elk", "novel_04"}


def test_one_round_of_questions_names_every_class(run, tmp_path):
    asked = run(labels=None).questions(5)
    assert (tmp_path / "questions.txt").read_text().split()[:5] == [str(row) for row in asked]
    found = run({row: "abcde"[TRUTH[row]] for row in asked}, labels=None)
    assert names(found) == [*"abcde"]
    assert sorted(found.questions(1000)) == sorted({*range(100)} - {*asked})


def test_unnamed_clusters_are_asked_about_first(run):
    found = run()
    first, *others = found.questions(3)
    assert sorted(TRUTH[[first, *others]]) == [2, 3, 4]
    assert found.questions(2, answered=[first]) == others
    with pytest.raises(UserError, match="whole number"):
        found.questions(-1)
