"""Prints how fast one thread fetches prepared images, undecoded, when each read waits 20 ms.

It needs Linux and a C compiler, since a preloaded library adds the wait to the system's reads.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.loading import write_photos
from graphprompt import data
from graphprompt.config import DataConfig
from graphprompt.data import preparing
from graphprompt.data.examples import loaders

_BATCH, _FILES = 128, (1, 8, 64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", help="class folders of JPEGs; by default, made-up ones")
    photos = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as temporary:
        if "slow_reads" in os.environ.get("LD_PRELOAD", ""):
            return _compare(photos or write_photos(Path(temporary)), Path(temporary))
        library, source = f"{temporary}/slow_reads.so", Path(__file__).with_name("slow_reads.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        again = [sys.executable, "-m", "benchmarks.record_latency", *sys.argv[1:]]
        subprocess.run(again, env=os.environ | {"LD_PRELOAD": library}, check=True)
    return None


def _compare(photos: Path, scratch: Path) -> None:
    original = DataConfig(source="folder", path=str(photos))
    count = len(data.load_dataset(original).train)
    indices = np.random.default_rng(0).permutation(count)[:_BATCH].tolist()
    print("| Files | One at a time | A batch at a time | Gain |\n|--:|--:|--:|--:|")
    for files in _FILES:
        with mock.patch.object(preparing, "_EXAMPLES_PER_SHARD", -(-count // files)):
            source = data.prepare(original, out := scratch / str(files))
        images = data.load_dataset(DataConfig(source=source, path=str(out))).train.images
        loaders(images, indices)  # opens the files
        began = time.perf_counter()
        for index in indices:
            loaders(images, [index])
        between = time.perf_counter()
        loaders(images, indices)
        single, batched = _BATCH / (between - began), _BATCH / (time.perf_counter() - between)
        print(f"| {files} | {single:,.0f} | {batched:,.0f} | {batched / single:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
