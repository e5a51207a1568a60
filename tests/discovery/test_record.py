"""discovery.json: its keys, the files of earlier releases, and damage."""

import json

import pytest

from graphprompt.discovery import discover
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.runtime.errors import UserError
from tests.discovery import format_1
from tests.discovery.test_editing import LABELS, POINTS

pytestmark = pytest.mark.usefixtures("no_report")

EVERY_RELEASE = {
    "kept": "embeddings",
    "held_out_accuracy": {},
    "class_names": ["cat", "novel_01"],
    "source": "2 embeddings",
    "config": "method: promptcal",
    "preprocessing": None,
    "fingerprint": None,
}
FIRST_RELEASE = {**EVERY_RELEASE, "label_file": None, "centers": [[0.0, 1.0], [1.0, 0.0]]}
VERSION_0_1 = {
    **EVERY_RELEASE,
    "label_file": "labels.csv",
    "label_origin": "labels.csv",
    "label_reading": {"Columns": "paths from path; labels from label"},
    "label_options": {"label_column": "2", "no_label": ["other"]},
    "understood": {"Labels": "1 in 1 class"},
    "facts": {"Kept": "the ready-made embeddings"},
    "clusters": "0123456789abcdef",
    "revision": None,
    "classes": 2,
}


@pytest.fixture
def folder(tmp_path):
    discover(POINTS, labels=LABELS, classes=4, no_label="other", out=tmp_path)
    return OutputFolder(tmp_path)


def test_a_result_writes_these_keys_and_reads_them_back(folder):
    stored = json.loads(folder.record_file.read_text())
    new = {"is_guided", "label_sources", "width", "encoder", "merges", "calibration"}
    assert {*stored} == {"format_version", "versions", *VERSION_0_1, *new} - {"label_file"}
    assert stored["label_options"] == {"no_label": ["other"]}

    stored |= {"unknown": [1], "label_sources": ["caf\udce9.csv"]}  # a name that is not UTF-8
    folder.record_file.write_text(json.dumps(stored))
    folder.write_record(folder.record())
    assert json.loads(folder.record_file.read_text()) == stored


@pytest.mark.parametrize("old", [FIRST_RELEASE, VERSION_0_1])
def test_a_migration_keeps_the_keys_of_an_earlier_release(tmp_path, old):
    rows = {"0": ("cat", True), "1": ("novel_01", False)}
    moved = {"merges": ["0"], "last_novel_number": 1, "pending": {}}
    open_store(folder := OutputFolder(format_1.write_discovery(tmp_path, rows, **old, **moved)))
    stored = json.loads(folder.record_file.read_text())
    assert stored.pop("versions")
    assert stored == old | {"format_version": 2, "merges": [[0, 1]]}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"kept": "both"}, "kept: Input should be 'frozen'"),
        ({"merges": [[1]]}, "merges.0.1: Field required"),
        ({"label_options": {"no_label": 3}}, "label_options.no_label"),
        ({"preprocessing": {"image_size": 8}}, "preprocessing: a setting is missing"),
        ({"clusters": None}, "it lacks clusters"),
        ({"format_version": 1, "pending": {"a": {}}}, "pending.a.label"),
        ({"format_version": "new"}, "it is not JSON with a format_version"),
    ],
)
def test_damage_is_named_and_nothing_is_overwritten(tmp_path, changes, problem):
    file = tmp_path / "discovery.json"
    file.write_text(text := json.dumps({"format_version": 2, **VERSION_0_1, **changes}))
    with pytest.raises(UserError, match=rf"discovery\.json is damaged \({problem}.*Restore it"):
        discover(POINTS, out=tmp_path)
    assert file.read_text() == text
