"""`graphprompt doctor`: checks the devices, the kernels, the storage and the loader."""

import functools
import os
from collections.abc import Callable, Iterator

import jax

from graphprompt.methods import Config
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.devices import check_batch_size
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path
from graphprompt.tools.doctor import kernels, machine, rates
from graphprompt.tools.doctor.findings import Finding, on_every_host


def examine(config: Config, out: str | os.PathLike[str]) -> Iterator[tuple[str, Finding]]:
    """Runs the checks on all hosts, and yields each one's name and finding as soon as it ends.

    A mistake in the config or the data is raised at once, before any check.
    """
    if (folder := as_path(out)).exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    check_batch_size(config.train.batch_size, jax.device_count())
    task = create_task(config)
    checks: dict[str, Callable[[], Finding]] = {
        "software": machine.check_software,
        "devices": machine.check_devices,
        "collective": machine.check_collective,
        "checkpoint": functools.partial(machine.check_checkpoint, config, folder),
    }
    for name, kernel in kernels.KERNELS.items():
        checks[name] = functools.partial(kernels.check_kernel, kernel)
    checks["views on the devices"] = kernels.check_views
    for stage, epochs in task.epochs.items():
        if epochs:
            checks[f"{stage} step"] = functools.partial(rates.check_stage, task, stage)
    return ((name, on_every_host(check)) for name, check in checks.items())
