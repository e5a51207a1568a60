"""A newcomer's path: the wheel, with what the newest Python resolves today, and the notebook."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.specifiers import SpecifierSet
from PIL import Image
from sklearn.datasets import load_digits

from graphprompt.cli.arguments import parsers
from graphprompt.config.tables import load_table
from graphprompt.methods import load_config
from graphprompt.tools.table import TableRuns
from tests.encoders.tiny import saved
from tests.manual import ROOT
from tests.training import tiny

NOTEBOOK = json.loads((ROOT / "examples" / "first_steps.ipynb").read_text("utf-8"))
PARAMETERS, *STEPS = ("".join(x["source"]) for x in NOTEBOOK["cells"] if x["cell_type"] == "code")
TOY_TABLE = """
title: Toy
config: gcr/digits
source: a test
arms: {late: []}
rows: {small: {published: {late: [12.34]}}}
"""


def newest_python():
    """Among this one, those on the PATH and pyenv's, the newest that the project supports."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pyenv = Path(os.getenv("PYENV_ROOT", Path.home() / ".pyenv"))
    named = (shutil.which(f"python3.{minor}") for minor in range(11, 30))
    found = {}
    for python in filter(None, [sys.executable, *named, *pyenv.glob("versions/3.*/bin/python")]):
        answer = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
        version = re.fullmatch(r"Python (3\.(\d+)\.\d+)\n", answer)
        if version and version[1] in SpecifierSet(project["requires-python"]):
            found[int(version[2])] = python
    return found[max(found)]


def test_the_notebooks_full_size_commands_are_valid(tmp_path):
    exec(PARAMETERS, given := {})
    assert (load_config(given["GCR"]).method, load_config(given["PROMPTCAL"]).method) == (
        "gcr",
        "promptcal",
    )
    asked = parsers()[1]["table"].parse_intermixed_args(shlex.split(given["TABLE"]))
    runs = TableRuns(
        load_table(asked.table), asked.overrides, str(tmp_path), asked.rows, asked.arms
    )
    assert "68.32" in runs.text()


@pytest.mark.installs
def test_the_notebook_and_discover_run_after_an_unpinned_install(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    python, uv = tmp_path / "env" / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    # The suite's XLA flags and byte code are for its own JAX and Python.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "PYTHON"))}

    def run(*line):
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(line, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(*uv, "venv", "--python", newest_python(), "env")
    run(*uv, "pip", "install", "--python", python, "pip", wheel)  # as pip would, but in seconds

    (tmp_path / "toy.yaml").write_text(TOY_TABLE)
    toy = {
        "SOURCE": wheel,
        "OUT": "my runs",
        "GCR": shlex.join(tiny.ARGUMENTS["gcr"]),
        "PROMPTCAL": shlex.join(tiny.ARGUMENTS["promptcal"]),
        "TABLE": shlex.join(["toy.yaml", *tiny.ARGUMENTS["gcr"][1:], "seed=0"]),
    }
    output = run(python, "-c", "\n".join([PARAMETERS, f"globals().update({toy!r})", *STEPS]))
    assert output.count("\ntook ") + output.startswith("took ") == 7
    results = json.loads((tmp_path / "my runs" / "gcr" / "results.json").read_text())
    assert f"accuracy {results['accuracy']:.1%}" in output.partition("exported")[2]
    assert (tmp_path / "my runs" / "promptcal" / "results.json").exists()
    assert "12.34" in (tmp_path / "my runs" / "table" / "table.md").read_text()

    digits = load_digits(n_class=3)
    for row, (image, label) in enumerate(zip(digits.images[:90], digits.target, strict=False)):
        folder = tmp_path / "photos" / (str(label) if label < 2 and row < 45 else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * image).astype("uint8")).save(folder / f"{row}.avif")
    model = f"model.name={saved(tmp_path / 'model', 'dinov2')}"
    run(
        python.with_name("graphprompt"), "discover", "photos", "--no-train", model, "--out", "found"
    )
    assert len((tmp_path / "found" / "assignments.csv").read_text().splitlines()) == 1 + 90
