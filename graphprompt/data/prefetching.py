"""Makes batches ahead of their use, in Grain's threads or in its worker processes."""

import contextlib
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import types
from collections.abc import Callable, Generator, Iterator
from typing import Literal, TypeVar

from graphprompt.runtime.errors import TrainingError

Element = TypeVar("Element")
Count = int | Literal["auto"]

# Starting workers takes seconds, in which threads would load about this many views.
FEWEST_VIEWS = 20_000
_BATCHES_A_THREAD, _WAITING_BYTES = 2, 2**31
_MOST_WORKERS, _SPARED_CORES = 32, 2
_BATCHES_A_WORKER = 5  # in shared memory at once: being made, queued twice, and on their way out
_SHARED_MEMORY = "/dev/shm"


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def fitted_threads(threads: Count, batch_bytes: int) -> int:
    """Returns the number of loader threads. `auto` is one for each core, memory permitting."""
    if threads != "auto":
        return threads
    return max(min(usable_cores(), _WAITING_BYTES // (_BATCHES_A_THREAD * batch_bytes)), 2)


def fitted_workers(views: int, batch_bytes: int) -> int:
    """How many processes should load this many views, given the cores and the shared memory.

    It is 0 if the model runs on the CPU, which then needs the cores itself.
    """
    import jax  # imported here, so that workers do not wait for it

    if views < FEWEST_VIEWS or jax.default_backend() == "cpu" or sys.platform != "linux":
        return 0
    room = shutil.disk_usage(_SHARED_MEMORY).free // (2 * _BATCHES_A_WORKER * batch_bytes)
    count = min(usable_cores() - _SPARED_CORES, _MOST_WORKERS, room)
    return count if count > 1 else 0


def prefetched(
    make: Callable[[int], Element], keys: range, threads: int, workers: int = 0
) -> Generator[Element, None, None]:
    """Yields `make(key)` for each key in order. With `workers`, `make` must be picklable."""
    if not keys:
        return
    import grain

    # Each element is a whole batch, since Grain's overhead per element exceeds the cost of loading
    # a small image.
    elements = grain.MapDataset.range(keys.start, keys.stop, keys.step).map(make)
    if not workers:
        options = grain.ReadOptions(
            num_threads=threads, prefetch_buffer_size=_BATCHES_A_THREAD * threads
        )
        with contextlib.closing(iter(elements.to_iter_dataset(options))) as made:
            yield from made
        return

    workers = min(workers, len(keys))
    in_turn = elements.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    spread = in_turn.mp_prefetch(grain.MultiprocessingOptions(workers), _tie_to_parent)
    with _explaining_deaths(), contextlib.closing(iter(spread)) as made:
        with _without_main_module():
            first = list(itertools.islice(made, workers))  # every worker has then started
        while first:
            yield first.pop(0)
        yield from made


def _tie_to_parent(index: int, count: int) -> None:
    """Makes a worker process ignore stop signals, and exit when its parent does."""
    # A terminal or a scheduler signals every process, and the run needs batches until it has saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextlib.contextmanager
def _without_main_module() -> Iterator[None]:
    """Keeps new processes from running the user's script again, which may have no main guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextlib.contextmanager
def _explaining_deaths() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "terminated unexpectedly" not in str(error):
            raise
        raise TrainingError(
            f"A loader process died: {str(error).partition('. ')[0]}. The host may be short of "
            f"memory, or of room in {_SHARED_MEMORY}. Lower data.workers; the run then resumes."
        ) from error
