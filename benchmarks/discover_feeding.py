"""Prints how fast one core, and then all cores, load `discover`'s inputs. Needs Linux.

The model is replaced by a stub that costs nothing.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import data, load_config
from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods.base.discovering.embedder import Embedder
from graphprompt.methods.base.discovering.stored_tokens import StoredTokens
from graphprompt.methods.base.discovering.token_store import DTYPE
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runtime.tables import markdown

_PHOTOS, _STEPS, _GPU_BATCH = 256, 1000, 16
# The model has DINOv2-small's token shape. Its blocks never run.
_MODEL = {"model_type": "dinov2", "patch_size": 14, "image_size": 224, "hidden_size": 384}
_BLOCKS = {"num_hidden_layers": 2, "num_attention_heads": 6, "mlp_ratio": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--photos", help="class folders of JPEGs; by default, made-up ones of 12 MP"
    )
    parser.add_argument("--turns", type=int, default=5, help="how many times to measure")
    parser.add_argument("--once", action="store_true", help="print one turn's rates as JSON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        photos = Path(arguments.photos or _write_photos(Path(temporary)))
        if arguments.once:
            with contextlib.redirect_stdout(io.StringIO()):
                found = rates(photos, Path(temporary))
            print(json.dumps(found))
            return
        cores = sorted(os.sched_getaffinity(0))
        turns = [(_on(cores[:1], photos), _on(cores, photos)) for _ in range(arguments.turns)]
    rows = []
    for name in turns[0][0]:
        one, every = np.array([[side[name] for side in turn] for turn in turns]).T
        ratios = every / one
        ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f}–{ratios.max():.2f})"
        rows.append((name, f"{np.median(one):,.0f}", f"{np.median(every):,.0f}", ratio))
    print(markdown(("A second", "1 core", f"{len(cores)} cores", "Ratio"), rows))


def rates(photos: Path, work: Path) -> dict[str, float]:
    """Returns the real loaders' images per second. Zeros replace the model's outputs."""
    model = f"model.name={write_checkpoint(work / 'model', _MODEL | _BLOCKS)}"
    images = ImageSet.of(photos, data.image_files(photos)[0], FileNotes(OutputFolder(work)))
    extractor, count = Extractor.for_images(discovery_config([model]), images), len(images.contents)
    settings = [model, "data.source=folder", f"data.path={photos}", f"store.path={work / 'tokens'}"]
    with mock.patch.object(StoredTokens, "_encode", lambda _, x: np.zeros((len(x), *shape), DTYPE)):
        task = PromptCAL.create_task(load_config("promptcal/stored", settings), None)
    assert task.tokens
    shape: tuple[int, ...] = task.method.encoding.token_shape

    def embed(examples: data.Examples) -> None:
        with mock.patch.object(Embedder, "__call__", lambda _, __, x: np.zeros((len(x), 384))):
            list(extractor.embedded_batches(examples, _GPU_BATCH, is_shared=False))

    def read() -> None:
        for _ in task.batches(0, _STEPS):
            pass

    embed(images.examples.take([0]))  # imports the loader, and places the weights
    return {
        "photos embedded": count / _seconds(lambda: embed(images.examples)),
        "photos stored as tokens": len(task.split.train) / _seconds(task.tokens.store.fill),
        "images read as tokens": _STEPS * task.config.train.batch_size / _seconds(read),
    }


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _on(cores: list[int], photos: Path) -> dict[str, float]:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable]
    line = [*pinned, "-m", "benchmarks.discover_feeding", "--once", "--photos", str(photos)]
    return json.loads(subprocess.check_output(line))


def _write_photos(folder: Path) -> Path:
    """Writes smooth colours with sensor noise, as JPEGs of a phone photo's size, about 3 MB."""
    random = np.random.default_rng(0)
    grain = random.integers(0, 12, (3000, 4000, 1), np.uint8)
    for index in range(_PHOTOS):
        (place := folder / "photos" / str(index % 4)).mkdir(parents=True, exist_ok=True)
        colours = Image.fromarray(random.integers(0, 240, (30, 40, 3), np.uint8))
        pixels = np.asarray(colours.resize((4000, 3000), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels).save(place / f"{index}.jpg", quality=92)
    return folder / "photos"


if __name__ == "__main__":
    main()
