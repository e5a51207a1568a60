"""What a wheel holds besides the code."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import graphprompt
from graphprompt.runtime.versions import checkout_commit

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wheel"))
    (file,) = WheelBuilder(str(ROOT)).build(directory=folder, versions=["standard"])
    with zipfile.ZipFile(file) as archive:
        yield archive


def test_the_wheel_ships_the_page_and_its_licences(wheel):
    static = ROOT / "graphprompt" / "review" / "static"
    page = {file.relative_to(ROOT).as_posix() for file in static.rglob("*") if file.is_file()}
    assert {"index.html", "htm-preact.js", "LICENSE-preact.txt"} <= {Path(p).name for p in page}
    assert page <= {*wheel.namelist()}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_the_wheel_knows_its_version_and_commit(wheel):
    assert Path(wheel.filename).name.startswith(f"graphprompt_jax-{graphprompt.__version__}-")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT).strip()
    assert wheel.read("graphprompt/COMMIT").removesuffix(b"-dirty") == head


def test_a_commit_says_whether_the_files_have_changed(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    git("init", "--quiet")
    (tmp_path / "inner").mkdir()
    (file := tmp_path / "code.py").write_text("first")
    assert checkout_commit(tmp_path) is None
    git("add", ".")
    git("commit", "--message", "First")
    git("tag", "--annotate", "v1", "--message", "A release")
    assert checkout_commit(tmp_path) == git("rev-parse", "HEAD")
    assert checkout_commit(tmp_path / "inner") is None
    file.write_text("second")
    assert checkout_commit(tmp_path) == git("rev-parse", "HEAD") + "-dirty"
