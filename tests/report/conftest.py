import numpy as np
import pytest

from graphprompt.data import Examples
from graphprompt.methods import load_config
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train_task
from graphprompt.training.run_folder import RunFolder


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """Trains a preset with overrides, and returns its task and its folder."""

    def train(name, preset, *overrides):
        shared = ["train.report=false", "train.batch_size=16", "train.log_every=2"]
        task = create_task(load_config(preset, [*shared, *overrides]))
        run = RunFolder(tmp_path_factory.mktemp("runs") / name)
        train_task(task, run)
        return task, run

    return train


@pytest.fixture
def clustering():
    """Arguments of `write_discovery_report`. An image's red value is its row."""

    def make(size=60, classes=3, **changes):
        random, rows = np.random.default_rng(0), np.arange(size)
        images = np.zeros((size, 4, 4, 3), np.uint8)
        images[..., 0] = rows[:, None, None] % 256
        centres = 10 * random.normal(size=(classes, 8))
        return {
            "title": "Categories",
            "examples": Examples(images, np.full(size, -1), [f"{row}.png" for row in rows]),
            "embeddings": centres[rows % classes] + random.normal(size=(size, 8)),
            "assignments": rows % classes,
            "class_names": ["cat", *(f"novel_{i:02d}" for i in range(1, classes))],
            "given": (rows % classes == 0) & (rows < size // 2),
            "confidence": rows / size,
            "facts": {"Model": "frozen"},
        } | changes

    return make
