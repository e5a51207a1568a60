"""One version names the three packages, and all that they store."""

import json
import re
from importlib import metadata

import numpy as np

import gcr_jax
import graphprompt
import promptcal_jax
from graphprompt.cli import main
from graphprompt.runtime.versions import checkout_commit
from tests import manual


def test_the_packages_and_the_changelog_agree():
    version = metadata.version("graphprompt-jax")
    assert {gcr_jax.__version__, promptcal_jax.__version__, graphprompt.__version__} == {version}
    assert re.findall(r"^## (\S+)", manual.read("CHANGELOG.md"), re.M)[0] == version


def test_all_that_is_stored_names_the_version_and_commit(finished, tmp_path):
    run = finished("gcr")
    assert main(["export", str(run), "--out", str(tmp_path / "export")]) == 0
    assert main(["prepare", "gcr/digits", "data.limit=10", "--out", str(tmp_path / "data")]) == 0
    graphprompt.discover(np.eye(3).repeat(9, 0), out=tmp_path / "found", classes=3)
    files = [
        run / "run.json",
        run / "results.json",
        run / "checkpoints" / "12" / "record" / "metadata",
        tmp_path / "export" / "export.json",
        tmp_path / "found" / "discovery.json",
        next((tmp_path / "data").rglob("graphprompt_index.json")),
    ]
    for file in files:
        stored = json.loads(file.read_text())["versions"]
        assert stored["graphprompt-jax"] == graphprompt.__version__, file
        assert stored["commit"] == checkout_commit(manual.ROOT), file
