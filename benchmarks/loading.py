"""Prints how fast images load, how long the loop waits for them, and how soon commands answer."""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from graphprompt.methods import Config, load_config
from graphprompt.runtime.allocator import keep_freed_memory

_SHORT = ["train.log_every=4", "train.report=false", "data.test_limit=32", "train.epochs=1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", help="a folder with CIFAR-10; by default, noise in its format")
    parser.add_argument("--photos", help="class folders of JPEGs; by default, made-up ones")
    arguments = parser.parse_args()
    keep_freed_memory()

    print("| Command | Seconds |\n|---|---|")
    for command, status in (("--help", 0), ("train gcr/digits train.epoch=3", 2)):
        print(f"| `graphprompt {command}` | {_answer_seconds(command, status):.2f} |")

    print("\n| Images | Views a core-second | Training, images a second | Waiting for data |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        cifar = [f"data.path={arguments.cifar or write_cifar(folder)}", "data.limit=6144"]
        photos = [f"data.path={arguments.photos or write_photos(folder)}", "data.limit=768"]
        photos += ["data.source=folder", "data.image_size=224", "train.batch_size=32"]
        photos += ["model.options.width=8"]
        cases = {
            "CIFAR-10": cifar,
            "JPEG at 224 px, random crop": photos,
            "JPEG at 224 px, DeiT's augmentation": [*photos, "data.augmentation=deit"],
        }
        for number, (name, settings) in enumerate(cases.items()):
            config = load_config("gcr/cifar10_small", [*_SHORT, *settings])
            views, speed, waiting = _measure(config, folder / f"run{number}")
            print(f"| {name} | {views:,.0f} | {speed:,.0f} | {waiting:.1%} |", flush=True)


def _answer_seconds(command: str, status: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        line = [sys.executable, "-m", "graphprompt", *command.split()]
        if (done := subprocess.run(line, capture_output=True, text=True)).returncode != status:
            raise SystemExit(done.stderr)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(5))


def _measure(config: Config, out: Path) -> tuple[float, float, float]:
    """Returns the loader's views per CPU second, the training speed, and the mean `data_wait`.

    The run's first two logged rows, which include compiling, are left out.
    """
    from graphprompt.runs.tasks import create_task
    from graphprompt.runs.training import train_task
    from graphprompt.training.metrics import read_metrics
    from graphprompt.training.run_folder import RunFolder

    with contextlib.redirect_stdout(io.StringIO()):
        train_task(task := create_task(config), run := RunFolder(out))
    rows = [row for row in read_metrics(run) if row["kind"] == "train"][2:]
    began = time.process_time()
    views = sum(len(batch["labels"]) for batch in task.batches(0, task.steps_per_epoch))
    return (
        views / (time.process_time() - began),
        statistics.median(row["images_per_second"] for row in rows),
        statistics.mean(row["data_wait"] for row in rows),
    )


def write_cifar(folder: Path) -> Path:
    random = np.random.default_rng(0)
    (batches := folder / "cifar-10-batches-bin").mkdir()
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        records = random.integers(0, 256, (10_000, 3073), np.uint8)
        records[:, 0] %= 10
        records.tofile(batches / f"{name}.bin")
    (batches / "batches.meta.txt").write_text("\n".join("abcdefghij"))
    return folder


def write_photos(folder: Path) -> Path:
    """Writes JPEGs of blurred noise, at a typical ImageNet size."""
    random = np.random.default_rng(0)
    for index in range(960):
        (place := folder / "photos" / str(index % 4)).mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(random.integers(0, 256, (75, 100, 3), np.uint8))
        noise.resize((500, 375)).save(place / f"{index}.jpg", quality=90)
    return folder / "photos"


if __name__ == "__main__":
    main()
