"""Prints what it costs a host to feed accelerators: in threads, in workers, or from the devices."""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.loading import write_cifar, write_photos
from graphprompt import data
from graphprompt.config import DataConfig
from graphprompt.data.on_device import hold_images
from graphprompt.data.prefetching import prefetched

_SIDE, _WARM_UP = 224, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", help="a folder with CIFAR-10; by default, noise in its format")
    parser.add_argument("--photos", help="class folders of JPEGs; by default, made-up ones")
    arguments = parser.parse_args()

    print("| Batches | Made by | A second | Cores busy | A CPU second | Of the main process |")
    print("|---|---|--:|--:|--:|--:|")
    ready = {"images": np.ones((128, _SIDE, _SIDE, 3), np.uint8)}
    _report("ready-made", "1 worker", prefetched(lambda _: ready, range(10**6), 1, 1), 128, 100)
    with tempfile.TemporaryDirectory() as temporary:
        path = arguments.photos or write_photos(Path(temporary))
        photos = _loader(DataConfig(source="folder", path=str(path), augmentation="deit"), 1)
        for name, workers in (("2 threads", 0), ("1 worker", 1), ("2 workers", 2)):
            _report("JPEG, DeiT's augmentation", name, photos(workers=workers), 32, 80)
        path = arguments.cifar or write_cifar(Path(temporary))
        cifar = _loader(DataConfig(source="cifar10", path=str(path)), 2)
        _report("CIFAR-10, PromptCAL's two views", "2 threads", cifar(), 32, 40)
        _report("CIFAR-10, PromptCAL's two views", "the devices", cifar(on_device=True), 32, 400)


def _loader(config: DataConfig, views: int) -> Callable[..., Generator[Any]]:
    config = config.model_copy(update={"image_size": _SIDE})
    dataset = data.load_dataset(config)
    source = dataset.train, data.shuffle_sampler(dataset.train.labels, 32, 0)
    augment = data.pipeline(dataset, config, pretrained=True)[1]

    def batches(workers: int = 0, on_device: bool = False) -> Generator[Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            held = hold_images(dataset.train, augment, on_device)
        return data.train_batches(
            *source, augment, seed=0, start=0, stop=10**6, views=views, workers=workers, held=held
        )

    return batches


def _report(name: str, maker: str, batches: Generator[Any], size: int, count: int) -> None:
    """Prints rates in images. Each batch is copied once, in place of its transfer to a device."""

    def take(count: int) -> np.ndarray:
        for batch in itertools.islice(batches, count):
            for key, array in batch.items():
                np.copyto(copies.setdefault(key, np.empty_like(array)), array)
        workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return np.array([time.perf_counter(), time.process_time(), workers])

    copies: dict[str, np.ndarray] = {}
    with contextlib.closing(batches):
        began = take(_WARM_UP)
        wall, own, workers = take(count) - began
    images, busy = size * count, own + workers
    rates = f"{images / wall:,.0f} | {busy / wall:.2f} | {images / busy:,.0f} | {images / own:,.0f}"
    print(f"| {name} | {maker} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
