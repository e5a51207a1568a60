"""CPU time and peak memory of clustering, each case in a process of its own. Runs on Linux.

python -m benchmarks.clustering.speed discover:100000 umap:100000 regroup:20000
"""

import argparse
import contextlib
import io
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.clustering import accuracy, users
from benchmarks.clustering.protocol import Images, draw_labels, score
from graphprompt import discover
from graphprompt.discovery.regrouping import regroup
from promptcal_jax.clusterers.neighbours import blocks, unit

WIDTH, CLASSES = 384, 100
_FACTORS = 32  # the dimension of the subspace in which the classes differ


def synthetic(size: int, width: int = WIDTH) -> Images:
    """Overlapping Gaussian classes in a subspace, plus noise in every direction."""
    random = np.random.default_rng(0)
    truth, points = random.integers(CLASSES, size=size), np.empty((size, width), np.float32)
    centres = random.standard_normal((CLASSES, _FACTORS), np.float32)
    axes = unit(random.standard_normal((_FACTORS, width), np.float32))
    for rows in blocks(size, width):
        factors = centres[truth[rows]]
        factors += random.standard_normal(factors.shape, np.float32)
        noise = random.standard_normal((len(factors), width), np.float32)
        points[rows] = unit(factors @ axes + 0.2 * noise)
    return Images(points, truth)


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {time.process_time() - began:.1f} CPU s, peak {peak:.2f} GiB", flush=True)


def whole(images: Images, labels: np.ndarray) -> None:
    """Times `discover` without an output folder, and with the count estimated."""
    with timed("discover"):
        found = discover(images.points, labels=labels)
    print(f"All {score(images.truth, np.array(found.labels), labels < 0):.1f}")


def umap(images: Images, labels: np.ndarray) -> None:
    """Times UMAP's embedding alone, without clustering, after a first call has compiled it."""
    from umap import UMAP  # not a dependency of the project

    with timed("umap, compiling"):
        UMAP(n_components=10, metric="cosine", n_epochs=11).fit(images.points[:4100])
    with timed("umap"):
        accuracy.umap_points(images.points)


def regrouping(images: Images, labels: np.ndarray) -> None:
    """Times the regrouping that the review page runs after a correction."""
    with tempfile.TemporaryDirectory() as folder:
        with timed("discover"):
            found = users.run_discover(images, folder, 0, False, labels.tolist())
        users.edit_sheet(folder, dict.fromkeys(found.questions(1), "new class"))
        with timed("regroup"):
            regroup(folder)


CASES = {"discover": whole, "umap": umap, "regroup": regrouping}


def measure(case: str) -> None:
    name, *shape = case.split(":")
    images = synthetic(*map(int, shape))
    print("{:,} × {:,}".format(*images.points.shape), flush=True)
    CASES[name](images, draw_labels(images.truth, 0, 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="NAME:SIZE[:WIDTH]", help=", ".join(CASES))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        list(pool.map(measure, parser.parse_args().cases))


if __name__ == "__main__":
    main()
