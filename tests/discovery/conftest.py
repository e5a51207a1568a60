"""A tiny pretrained model, and a folder of colours that even its random weights tell apart."""

import csv

import numpy as np
import pytest
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Overrides that select the model."""
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_ratio": 1}
    config = {"model_type": "dinov2", "patch_size": 4, "image_size": 8, **sizes}
    write_checkpoint(folder, config)
    return [f"model.name={folder}", "data.image_size=8"]


@pytest.fixture
def photos(tmp_path):
    """Ten images each in red/ and green/, and six of each colour, blue too, in unlabelled/."""
    root, random = tmp_path / "photos", np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(6 if name == "blue" else 16):
            file = root / ("unlabelled" if number < 6 else name) / f"{name}{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = colour + random.integers(-10, 10, (10, 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(file)
    return root


@pytest.fixture
def edit():
    """`edit(file, {path: {column: value}})`, as a user would in a spreadsheet."""

    def change(file, changes):
        with open(file, newline="", encoding="utf-8-sig") as stream:
            rows = list(csv.DictReader(stream))
        assert changes.keys() <= {row["path"] for row in rows}
        with open(file, "w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | changes.get(row["path"], {}) for row in rows)

    return change


@pytest.fixture
def no_report(monkeypatch):
    """The page has its own tests, and takes longer than all else."""
    monkeypatch.setattr(
        "graphprompt.discovery.report.write_discovery_report", lambda *_, **__: None
    )
