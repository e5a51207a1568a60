"""Tiny finished runs and their exports, made once."""

import sys

import numpy as np
import pytest

from graphprompt import data
from graphprompt.config import DataConfig
from graphprompt.methods import load_config
from graphprompt.runs.exporting import export
from graphprompt.runs.training import train

SHORT = ["data.limit=64", "data.test_limit=8", "train.batch_size=32", "train.report=false"]
CONFIGS = {
    "gcr": ("gcr/digits", ["train.epochs=2", "gcr.weight=0", "model.name=exported_net:create"]),
    "promptcal": (
        "promptcal/digits",
        [
            "model.options={width: 8, depth: 1, heads: 2}",
            "promptcal={stage1_epochs: 1, stage2_epochs: 0, prompt_weight: 0, kmeans_restarts: 1}",
        ],
    ),
}
# It has batch statistics, bfloat16 weights, and a `len` that a symbolic batch would refuse.
USERS_MODULE = """
import flax.linen as nn

class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.Dense(12)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes, param_dtype="bfloat16")(nn.relu(x))

def create(classes):
    return Net(classes)
"""


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Only this process can import the classifier's module."""
    root = tmp_path_factory.mktemp("runs")
    (root / "exported_net.py").write_text(USERS_MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        for method, (preset, overrides) in CONFIGS.items():
            train(load_config(preset, [*SHORT, *overrides]), root / method)
    yield {method: root / method for method in CONFIGS}
    del sys.modules["exported_net"]


@pytest.fixture(scope="session")
def exports(runs, tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for method, run in runs.items():
        export(run, root / method)
    return {method: root / method for method in runs}


@pytest.fixture(scope="session")
def digits():
    """More than one batch of images."""
    images = data.load_dataset(DataConfig()).train.images
    return np.array([images[index] for index in range(37)])
