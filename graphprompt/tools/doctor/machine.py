"""Checks of the software, the devices, the links between them, and the storage."""

import functools
import platform
import secrets
import time
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from graphprompt.config import BaseConfig
from graphprompt.data.prefetching import usable_cores
from graphprompt.runtime.devices import AXIS, from_primary, is_primary
from graphprompt.runtime.hosts import from_every_host
from graphprompt.runtime.installation import version_conflicts
from graphprompt.runtime.versions import versions
from graphprompt.tools.doctor.findings import Finding, together
from graphprompt.training.checkpoints import Checkpoint, CheckpointWriter, Progress, load_checkpoint
from graphprompt.training.run_folder import RunFolder

_CHECKPOINT_MIB = 32


def check_software() -> Finding:
    """All hosts must have the same versions, within the ranges that this release needs."""
    own = ", ".join(f"{name} {version}" for name, version in versions().items() if version)
    for host, theirs in enumerate(text.decode() for text in from_every_host(own.encode())):
        if theirs != own:
            return Finding("FAILED", f"{own}; but host {host} has {theirs}")
    if conflicts := version_conflicts():
        return Finding("FAILED", conflicts)
    return Finding("ok", f"{own}; {platform.system()} on {platform.machine()}")


def check_devices() -> Finding:
    """Checks and times a bfloat16 matrix product on each of this host's devices."""
    side, rates = 256 if jax.default_backend() == "cpu" else 8192, []
    square = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    for device in jax.local_devices():
        ones = jax.device_put(np.ones((side, side), jnp.bfloat16), device)
        if not (square(ones) == side).all():
            return Finding("FAILED", f"{device} gives a wrong matrix product")
        rates.append(2 * side**3 / _best_seconds(functools.partial(square, ones)))
    limit = (device.memory_stats() or {}).get("bytes_limit")
    memory = f" with {limit / 2**30:.1f} GiB" if limit else ""
    cores = usable_cores()
    return Finding(
        "ok",
        f"{jax.device_count()} × {device.device_kind}{memory}, on {jax.process_count()} host(s); "
        f"here {cores} cores, and at least {min(rates) / 1e9:,.0f} GFLOP/s a device",
    )


def check_collective() -> Finding:
    """Checks and times a sum over all devices, like the one that averages the gradients."""
    mib, count = 1 if jax.default_backend() == "cpu" else 64, jax.device_count()
    own = jax.pmap(lambda x: x + jax.lax.axis_index(AXIS), AXIS)
    parts = own(np.ones((jax.local_device_count(), mib << 18), np.float32))
    add = jax.pmap(lambda x: jax.lax.psum(x, AXIS), AXIS)
    seconds = _best_seconds(lambda: add(parts))
    if not (np.asarray(add(parts)) == count * (count + 1) // 2).all():
        return Finding("FAILED", f"a sum over {count} devices is wrong")
    return Finding("ok", f"{mib} MiB summed over {count} device(s) in {1000 * seconds:,.1f} ms")


def check_checkpoint(config: BaseConfig, folder: epath.Path) -> Finding:
    """The first host saves a checkpoint in a new sub-folder, all read it, and it is removed."""
    run = RunFolder(folder / f"doctor-{int(from_primary(np.int32(secrets.randbits(31)))):08x}")
    weights = np.random.default_rng(0).random(_CHECKPOINT_MIB << 18, np.float32)

    def save() -> None:
        if is_primary():
            with run.lock():
                run.begin(config, {})
                writer = CheckpointWriter(run, None)
                writer.save(Checkpoint(Progress(1), {"weights": weights}, {}))
                writer.close()

    def restore() -> np.ndarray:
        if not run.exists():
            raise FileNotFoundError(f"{run} is not there. All hosts must share the run's folder.")
        return load_checkpoint(run).state["weights"]

    try:
        began = time.perf_counter()
        together(save)
        saved = time.perf_counter()
        restored = together(restore)
        seconds = f"saved in {saved - began:.1f} s and read in {time.perf_counter() - saved:.1f} s"
    finally:
        if is_primary() and run.path.exists():
            run.path.rmtree()
    if not np.array_equal(restored, weights):
        return Finding("FAILED", f"other values came back from {folder}")
    return Finding("ok", f"{_CHECKPOINT_MIB} MiB {seconds}, in {folder}")


def _best_seconds(work: Callable[[], Any]) -> float:
    return min(timeit.repeat(lambda: jax.block_until_ready(work()), number=1, repeat=4))
