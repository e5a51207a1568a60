"""The devices and hosts of a run, and how arrays get onto them."""

import contextlib
import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.typing import DTypeLike
from tqdm import tqdm

from gcr_jax._internal.platforms import AMPERE, nvidia_generation
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import cache_folder

AXIS = "batch"


def enable_compilation_cache() -> None:
    """Caches compiled programs between commands, unless the user has already chosen a folder.

    The cache stays off on several hosts, since only the first would write to it. With GPUs, a host
    that finds a program in its cache skips the shared autotuning, and the others wait for it for a
    day.
    """
    is_unset = jax.config.values["jax_compilation_cache_dir"] is None
    if is_unset and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))


def use_most_gpu_memory() -> None:
    """Lets JAX take 90% of a GPU's memory, not 75%, unless the user has set a fraction.

    Call it before JAX starts its devices.
    """
    # the older name; JAX refuses to have both set
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.9")


def is_primary() -> bool:
    """Whether this is the one host that writes."""
    return jax.process_index() == 0


def say(message: str) -> None:
    """Prints a message on the primary host only, above any progress bar."""
    if is_primary():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # may lack a label's letters
        tqdm.write(message.encode(encoding, "backslashreplace").decode(encoding))


def warn(message: str) -> None:
    """Warns on the primary host only."""
    if is_primary():
        warnings.warn(message, stacklevel=2)


def warn_of_skipped(skipped: Sequence[tuple[str, str]]) -> None:
    if skipped:
        listed = "".join(f"\n  {path}: {reason}" for path, reason in skipped)
        warn(f"Skipped {len(skipped)} file(s):{listed}")


def progress_bar(**options: Any) -> tqdm:
    """A bar on the primary host, which is redrawn seldom if it goes to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(mininterval=interval, maxinterval=60, disable=not is_primary(), **options)


def host_shard() -> tuple[int, int]:
    return jax.process_index(), jax.process_count()


def compute_dtype(precision: str) -> DTypeLike:
    """Returns the dtype to compute in. `auto` is bfloat16, except on a CPU or a pre-Ampere GPU."""
    if precision != "auto":
        return jnp.dtype(precision)
    is_slow = jax.default_backend() == "cpu" or (nvidia_generation() or AMPERE) < AMPERE
    return jnp.float32 if is_slow else jnp.bfloat16


def at_precision(precision: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with true float32 products if `precision` asks for float32.

    By default a TPU rounds float32 factors to bfloat16, and a GPU to TF32.
    """

    def exact(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return exact if precision == "float32" else function


def check_batch_size(batch_size: int, devices: int) -> None:
    if batch_size % devices:
        below = batch_size - batch_size % devices
        sizes = " or ".join(str(size) for size in (below, below + devices) if size)
        raise UserError(
            f"train.batch_size={batch_size} cannot be divided among {devices} devices. Use {sizes}."
        )


def is_out_of_memory(error: Exception) -> bool:
    cause = str(error).partition("\n")[0]
    is_from_jax = isinstance(error, jax.errors.JaxRuntimeError | ValueError)  # it raises either
    return is_from_jax and ("RESOURCE_EXHAUSTED" in cause or "Out of memory" in cause)


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    """Turns a device's lack of memory into an error that names the remedies."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0][:300]
        raise TrainingError(
            f"A device ran out of memory ({cause}).\n"
            "To get the same result, use more devices, or model.remat=true if it was not tried "
            "above.\n"
            "A smaller train.batch_size or data.image_size, or train.precision=bfloat16, also "
            "saves memory but changes the result.\n"
            "For a TPU, `graphprompt plan` finds settings that fit."
        ) from error


def per_device(batch: Any) -> Any:
    """Gives this host's rows a leading axis over its devices."""
    return jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), batch)


def replicate(tree: Any) -> Any:
    """Copies a tree to every device, laid out as a mapped step returns it."""
    return _replicate(tree, np.zeros(jax.local_device_count(), np.int32))


_replicate = jax.pmap(lambda tree, _: tree, AXIS, in_axes=(None, 0), out_axes=None)


def to_host(tree: Any) -> Any:
    """A NumPy copy of a replicated tree, which outlives the donation of its buffers."""
    return jax.tree.map(np.array, jax.device_get(tree))


def from_primary(value: Any) -> Any:
    """The first host's arrays, for decisions on which all hosts must agree."""
    return value if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(value)


def highest_of_hosts(value: int) -> int:
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


@dataclasses.dataclass(frozen=True, eq=False)
class Computed:
    """A model's outputs on a data set. `values` has rows only for the images marked `readable`."""

    values: Any
    readable: np.ndarray

    def for_all(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """Expands rows for the readable images to rows for all images, with `fill` for the rest."""
        whole = np.full((len(self.readable), *values.shape[1:]), fill, values.dtype)
        whole[self.readable] = values
        return whole


class ShardedForward:
    """Applies `forward(variables, images)` to a data set, dividing each batch among all devices.

    `compiler`, if given, receives the mapped function and returns it compiled with other options.
    """

    def __init__(
        self, forward: Callable[[Any, jax.Array], Any], compiler: Callable[[Any], Any] | None = None
    ) -> None:
        mapped = jax.pmap(
            lambda variables, images, unreadable: jax.lax.all_gather(
                (forward(variables, images), unreadable), AXIS, tiled=True
            ),
            AXIS,
            in_axes=(None, 0, 0),
            out_axes=None,
        )
        self._mapped = compiler(mapped) if compiler else mapped

    def __call__(
        self, variables: Any, batches: Iterable[Mapping[str, Any]], count: int
    ) -> Computed:
        """The outputs for the first `count` images; those after them are padding.

        Every host leaves out the rows that any host's batch marks as "unreadable".
        """
        variables = replicate(variables)
        outputs: list[Any] = []
        with progress_bar(total=count, unit="image", delay=10, leave=False) as bar:
            for batch in batches:
                none = np.zeros(len(jax.tree.leaves(batch["images"])[0]), bool)
                inputs = batch["images"], batch.get("unreadable", none)
                outputs.append(self._mapped(variables, *per_device(inputs)))
                if len(outputs) > 1:  # one batch behind, so that the devices always have work
                    outputs[-2] = to_host(outputs[-2])
                    bar.update(len(jax.tree.leaves(outputs[-2])[0]))
        values, unreadable = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
        if unreadable.any():
            values = jax.tree.map(lambda rows: rows[~unreadable], values)
        return Computed(values, ~unreadable)
