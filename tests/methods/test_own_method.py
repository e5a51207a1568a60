"""The examples' own method and own loop, with public names only."""

import ast
import csv
import importlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests.manual import ROOT

METHOD = "cosface:CosFace"
TRAIN = f"train method={METHOD} cosface.margin=0.3 train.epochs=4 train.log_every=5 --out run"
# Runs each argument as a command, and notes its status and whether the method is imported by then.
DRIVER = """
import json, sys, graphprompt
from graphprompt.cli import main
seen = [(main(command.split()), "cosface" in sys.modules) for command in sys.argv[1:]]
print(json.dumps([graphprompt.__file__, seen]))
"""


@pytest.fixture
def installed(tmp_path):
    """Runs commands in a fresh process, from the wheel and in a folder that holds the example."""

    def python(*arguments, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stderr
        return done

    def commands(*lines):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = python("-P", "-c", DRIVER, *lines, cwd=tmp_path, env=environment)
        package, seen = json.loads(done.stdout.splitlines()[-1])
        assert package.startswith(str(site))
        return [tuple(pair) for pair in seen], done.stdout + done.stderr

    site = tmp_path / "site"
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    shutil.copy(ROOT / "examples" / "cosface.py", tmp_path)
    return commands


@pytest.mark.slow
def test_an_own_method_has_every_command_and_is_imported_only_when_asked(installed, tmp_path):
    digits = load_digits()
    (tmp_path / "images").mkdir()
    for index in range(10):
        pixels = (digits.images[index] * 255 / 16).astype("uint8")
        Image.fromarray(pixels).save(tmp_path / "images" / f"{index}.png")

    sweep = f"sweep gcr/digits method={METHOD} cosface.margin=0,0.3 train.epochs=1 --out grid"
    seen, said = installed(TRAIN, "export run --out model", sweep, f"{TRAIN} cosface.margn=1")
    assert [status for status, _ in seen] == [0, 0, 0, 2]
    assert "Did you mean cosface.margin" in said
    assert len(list(csv.DictReader((tmp_path / "grid/table.csv").read_text().splitlines()))) == 2
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["method"], results["devices"]["count"]) == (METHOD, 4)
    assert results["accuracy"] > 0.85
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert all(text in page for text in ("run: CosFace on digits", "Own cosine", "Confusion"))

    (tmp_path / "run/results.json").unlink()
    opening = ["evaluate run", "report run", "export run --out other", "predict run images --out a"]
    seen, said = installed(
        *opening,
        "train --out run",
        "predict model images --out b",
        *(f"{command} --method {METHOD}" for command in opening),
        TRAIN,
    )
    assert seen == [(2, False)] * 5 + [(0, False)] + [(0, True)] * 5
    assert f"add --trust {METHOD}" in said
    assert "resuming from step" in said
    assert json.loads((tmp_path / "run/results.json").read_text()) == results
    by_run, by_export = (
        [row["label"] for row in csv.DictReader((tmp_path / name).read_text().splitlines())]
        for name in "ab"
    )
    assert by_run == by_export
    assert sum(label == str(index) for index, label in enumerate(by_run)) >= 8


@pytest.mark.slow
def test_an_own_loop_trains_both_stages_of_promptcal():
    optimised = os.environ | {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
    command = [sys.executable, ROOT / "examples" / "promptcal_loop.py"]
    said = subprocess.check_output(command, env=optimised, text=True)
    found = re.findall(r"stage \d: all (.*?)%", said)
    assert [float(accuracy) > 75 for accuracy in found] == [True, True]


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.name)
def test_examples_use_public_names_only(file):
    text, ours = file.read_text("utf-8"), ("gcr_jax", "promptcal_jax", "graphprompt")
    used = [("promptcal_jax", name) for name in re.findall(r"\bcal\.(\w+)", text)]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(ours):
            used += [(node.module, alias.name) for alias in node.names]
    assert used
    for package, name in used:
        assert package in ours
        assert name in importlib.import_module(package).__all__
