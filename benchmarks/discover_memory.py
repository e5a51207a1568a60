"""Peak memory of `graphprompt discover --no-train` as the number of images grows.

    python -m benchmarks.discover_memory [COUNT ...]

The images are 32 px JPEGs of ten colours, and the model is a one-block ViT of width 32 with random
weights, so that what grows is the command's own bookkeeping. Runs on Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.random_checkpoint import write_checkpoint

WIDTH = 32


def write_model(folder: Path) -> None:
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_ratio": 1}
    config = {"model_type": "dinov2", "patch_size": 8, "image_size": 32, **sizes}
    write_checkpoint(folder, config, deviation=0.1)


def write_images(root: Path, count: int) -> None:
    """Writes images of ten colours. Half of the images of five colours are labelled by folder."""
    random = np.random.default_rng(0)
    colours = random.integers(20, 235, (10, 3))
    for number in range(count):
        folder = root / (f"colour{number % 10}" if number % 20 < 5 else "unlabelled")
        folder.mkdir(parents=True, exist_ok=True)
        pixels = colours[number % 10] + random.integers(-20, 20, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:06d}.jpg")


def measure(command: list[str]) -> str:
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"peak {usage.ru_maxrss / 1024:,.0f} MiB, {wall:.0f} s ({cpu:.0f} CPU s)"


def main() -> None:
    for count in map(int, sys.argv[1:] or (5000, 50000)):
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            write_model(scratch)
            write_images(scratch / "images", count)
            command = [sys.executable, "-m", "graphprompt", "discover", f"{name}/images"]
            command += ["--no-train", "--out", f"{name}/out", f"model.name={name}"]
            command += ["data.image_size=32"]
            size = count * WIDTH * 4 / 2**20
            print(
                f"{count:,} images ({size:.1f} MiB of embeddings): {measure(command)}", flush=True
            )
            print(f"  again, from the cache: {measure(command)}", flush=True)


if __name__ == "__main__":
    main()
