"""Prints the peak host memory of k-means beyond its data, by default at ImageNet-100's size."""

import argparse

import jax
import numpy as np

from benchmarks.harness import host_peak_bytes
from promptcal_jax import semi_supervised_kmeans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=127_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--clusters", type=int, default=100)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    points = random.standard_normal((args.points, args.width), np.float32)
    truth = random.integers(args.clusters, size=args.points)
    labels = np.where((truth < args.clusters // 2) & (random.random(args.points) < 0.5), truth, -1)
    key = jax.random.key(0)
    before = host_peak_bytes()
    found = semi_supervised_kmeans(key, points, labels, args.clusters, restarts=1, max_iterations=3)
    jax.block_until_ready(found)
    print(
        f"data {points.nbytes / 1e9:.2f} GB, peak {host_peak_bytes() / 1e9:.2f} GB, "
        f"of which k-means and its compilation {(host_peak_bytes() - before) / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
