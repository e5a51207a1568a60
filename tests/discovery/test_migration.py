"""Folders of format 1 open whole, also after a kill in the middle of their migration."""

import itertools
import json
import os
import pathlib
import shutil
import signal
import sqlite3

import numpy as np
import pytest

from graphprompt.discovery import discover, regroup
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runtime.errors import Interrupted
from tests.discovery import format_1
from tests.discovery.test_discover_images import SHORT

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore:Your corrections"),
]

TAKEN, PENDING, OVERRULED, STALE, UNREAD, RENAMED = (f"unlabelled/blue{n}.png" for n in range(6))
EXPECTED = {
    TAKEN: ("owl", True),  # an earlier run has written it into the sheet
    PENDING: ("bat", True),  # read from the sheet as it is now
    OVERRULED: ("elk", True),  # read from it too, and then changed in the page
    STALE: ("fox", True),  # changed in the page, and then in a sheet that did not show that
    UNREAD: ("eel", True),
    RENAMED: ("sky", False),
    "red/red6.png": ("(junk)", True),
    "red/red7.png": ("red", False),
}


@pytest.fixture
def run(photos, tmp_path, tiny):
    return lambda: discover(photos, train=False, out=tmp_path / "out", overrides=tiny)


@pytest.fixture
def old(run, photos, tmp_path, edit):
    """A discovery in format 1, with one edit of each kind."""
    found, out = run(), tmp_path / "out"
    rows = dict(zip(found.paths, zip(found.labels, found.given, strict=True), strict=True))
    given = {path: label for path, (label, is_given) in rows.items() if is_given}
    rows[TAKEN] = "owl", True
    checks = {path: format_1.check(path, *row) for path, row in rows.items()}
    pending = {
        path: {"check": checks[path], "label": "bat", "earlier": {}}
        for path in (PENDING, OVERRULED)
    }
    record = json.loads((out / "discovery.json").read_text())
    record |= {"pending": pending, "last_novel_number": 7, "classes": 9, "merges": [TAKEN]}
    format_1.write_discovery(out, rows, given, **record)
    typed = {PENDING: "bat", OVERRULED: "bat", STALE: "bat", UNREAD: "eel"}
    edit(out / "assignments.csv", {path: {"label": label} for path, label in typed.items()})
    corrections = {path: label * is_given for path, (label, is_given) in EXPECTED.items()}
    del corrections[UNREAD], corrections[RENAMED]
    lines = map(",".join, [("path", "label"), *corrections.items(), ("away.png", "owl")])
    (out / "corrections.csv").write_text("\n".join(lines))
    format_1.write_json(
        out / "edits.json",
        suggested={RENAMED: "sky"},
        taken={PENDING: [checks[PENDING], "bat"]},
        superseded={OVERRULED: [checks[OVERRULED], "bat"]},
    )
    (cache,) = out.glob("cache/embeddings-*.npz")
    arrays = {name: array for name, array in np.load(cache).items() if name != "contents"}
    np.savez(cache, stamps=format_1.stamps(photos, found.paths), **arrays)
    for name in ("discovery.sqlite", "cache/files.json"):
        (out / name).unlink()
    return out, rows | EXPECTED


def opened(out):
    Sheets(store := open_store(OutputFolder(out))).follow()
    images = store.state.present()
    marks = zip(*store.state.marks(images), strict=True)
    return dict(zip(store.state.paths[images], marks, strict=True))


def labels(found):
    return {path: found.labels[row] for row, path in enumerate(found.paths) if found.given[row]}


def confirmed(marks):
    return {path: label for path, (label, is_given) in marks.items() if is_given}


def test_every_kind_of_edit_arrives(old, run, photos, capsys):
    out, expected = old
    before = {f.name: f.read_bytes() for f in (*out.glob("*.csv"), *out.glob("*.json"))}
    assert opened(out) == expected
    assert before.items() <= {f.name: f.read_bytes() for f in out.glob("format-1/*")}.items()
    assert json.loads((out / "discovery.json").read_text())["format_version"] == 2
    assert labels(regroup(out)) == confirmed(expected)
    assert "less 1 that you merged" in capsys.readouterr().out

    shutil.copy(photos / "red/red9.png", photos / "away.png")
    found = run()
    assert labels(found) == confirmed(expected) | {"away.png": "owl"}
    assert "embedding 1 images" in capsys.readouterr().out
    assert not {f"novel_{number:02}" for number in range(2, 8)} & {*found.class_names}


def test_an_edit_can_still_be_taken_back_and_then_follows_its_file(old, run, photos, edit):
    out, expected = old
    edit(out / "assignments.csv", {PENDING: {"label": "novel_01"}})
    assert opened(out) == expected | {PENDING: ("novel_01", False)}
    (photos / TAKEN).rename(photos / "moved.png")
    (photos / UNREAD).rename(photos / TAKEN)
    assert labels(run()).items() >= {"moved.png": "owl", TAKEN: "eel"}.items()


def test_a_training_of_format_1_resumes_after_its_folders_are_renamed(
    photos, tmp_path, tiny, monkeypatch, capsys
):
    def stop(task, start, stop, views, original=PromptCALTask.batches):
        if start == 0:
            signal.raise_signal(signal.SIGINT)
        return original(task, start, stop, views)

    out, overrides = tmp_path / "out", [*tiny, *SHORT]
    monkeypatch.setattr(PromptCALTask, "batches", stop)
    with pytest.raises(Interrupted):
        discover(photos, classes=3, out=out, overrides=overrides)
    rows, plan = opened(out), json.loads((out / "run/plan.json").read_text())
    del plan["contents"]
    plan["held_out"] = [[name, (photos / name).stat().st_size] for name, _ in plan.pop("held")]
    format_1.write_json(out / "run/plan.json", **plan)
    format_1.write_discovery(out, rows, **json.loads((out / "discovery.json").read_text()))
    (out / "discovery.sqlite").unlink()
    assert opened(out) == rows
    (photos / "red").rename(photos / "rose")
    found = discover(photos, out=out, overrides=overrides)
    assert "resuming from step" in capsys.readouterr().out
    assert found.held_out_accuracy == {"frozen": 1.0, "trained": 1.0}


def test_without_its_cache_a_folder_keeps_its_labels(old, run):
    out, expected = old
    shutil.rmtree(out / "cache")
    found = labels(run())
    assert found.pop(STALE) in ("fox", "bat")  # nothing is left to tell which came first
    assert found | {STALE: "fox"} == confirmed(expected)


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_loses_nothing(old, tmp_path, monkeypatch):
    out, expected = old
    for last in itertools.count():
        copy, steps = shutil.copytree(out, tmp_path / f"copy{last}"), itertools.count()

        def dying(act, last=last, steps=steps):
            def step(*arguments, **options):
                if next(steps) >= last:  # so that no clean-up works either
                    raise Killed
                return act(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for owner, name in [(os, "replace"), (pathlib.Path, "unlink"), (sqlite3, "connect")]:
                patch.setattr(owner, name, dying(getattr(owner, name)))
            try:
                opened(copy)
                break
            except Killed:
                pass
        assert opened(copy) == expected
    assert last > 15
