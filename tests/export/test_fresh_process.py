"""An export in a new interpreter, far from its run and its model's module."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flax import traverse_util

from graphprompt import data
from graphprompt.runs.prediction import Predictor

WITH_THE_PROJECT = """
import sys
import numpy as np
from graphprompt.runs.exporting import load_export

for method in ("gcr", "promptcal"):
    found = load_export(method)(np.load("images.npy"))
    np.savez(f"{method}.npz", labels=found.labels, confidence=found.confidence)
assert "exported_net" not in sys.modules and "huggingface_hub" not in sys.modules
"""
WITHOUT_THE_PROJECT = """
import json, sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["graphprompt", "promptcal_jax", "gcr_jax", "flax"]))
import jax, numpy as np, orbax.checkpoint as ocp, safetensors.numpy

for method in ("gcr", "promptcal"):
    folder, images = Path(method).absolute(), np.load("images.npy")
    program = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu")
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    parts = [program.call(weights, part) for part in (images[:1], images[1:])]
    probabilities = np.concatenate(parts)
    names = json.loads((folder / "export.json").read_text())["class_names"]
    labels = [names[index] for index in probabilities.argmax(1)]
    np.savez(f"{method}.npz", labels=labels, confidence=probabilities.max(1))

    restored = jax.tree.leaves_with_path(ocp.StandardCheckpointer().restore(folder / "orbax"))
    flat = {"/".join(key.key for key in path): np.float32(leaf) for path, leaf in restored}
    np.savez(f"{method}_orbax.npz", **flat)
"""


def run_script(script, folder, exports, digits):
    for method, export in exports.items():
        shutil.copytree(export, folder / method)
    np.save(folder / "images.npy", digits)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def expected(runs, digits):
    examples = data.Examples(digits, np.full(len(digits), -1), [""] * len(digits))
    predictors = {method: Predictor.from_run(run) for method, run in runs.items()}
    return {method: (p.predict(examples), p.variables) for method, p in predictors.items()}


def assert_same_predictions(folder, expected):
    for method, (predictions, _) in expected.items():
        found = np.load(folder / f"{method}.npz")
        assert len(set(predictions.labels)) > 1
        assert found["labels"].tolist() == predictions.labels
        np.testing.assert_allclose(found["confidence"], predictions.confidence, atol=1e-5)


def test_one_call_gives_the_runs_predictions(tmp_path, runs, exports, digits, expected):
    home = runs["gcr"].parent
    away = home.rename(home.with_name("moved"))
    try:
        run_script(WITH_THE_PROJECT, tmp_path, exports, digits)
    finally:
        away.rename(home)
    assert_same_predictions(tmp_path, expected)


def test_plain_jax_orbax_and_safetensors_suffice(tmp_path, exports, digits, expected):
    run_script(WITHOUT_THE_PROJECT, tmp_path, exports, digits)
    assert_same_predictions(tmp_path, expected)
    for method, (_, variables) in expected.items():
        restored = np.load(tmp_path / f"{method}_orbax.npz")
        weights = traverse_util.flatten_dict(variables, sep="/")
        assert set(restored) == set(weights)
        for name, array in weights.items():
            np.testing.assert_array_equal(restored[name], np.float32(array))
