"""Writes a checkpoint of random weights for any config that `load_encoder` understands."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from promptcal_jax.encoders import load_encoder
from promptcal_jax.encoders.family import Family
from promptcal_jax.encoders.weights import Weights


def write_checkpoint(
    folder: Path, config: Mapping[str, Any], deviation: float = 0.2, seed: int = 0
) -> Path:
    """Writes a model folder. Scales and variances are drawn around 1, and the rest around 0."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    encoder, weights = load_encoder(folder), Weights()
    assert isinstance(encoder, Family)
    encoder.convert(weights, config)
    random, tensors = np.random.default_rng(seed), {}
    for name, size in weights.asked.items():
        is_scale = len(size) == 1 and bool(re.search(r"(weight|lambda1|gamma|_var)$", name))
        tensors[name] = random.normal(is_scale, deviation, size).astype(np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder
