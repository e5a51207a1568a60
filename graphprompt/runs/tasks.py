"""From a config to its task, and whether a stored run is still that task's."""

from graphprompt.config import changed_keys
from graphprompt.methods import Config, method_class, stored_config
from graphprompt.methods.protocol import MethodTask
from graphprompt.methods.registry import with_presets_own_values
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary


def create_task(config: Config, stored: DataSummary | None = None) -> MethodTask:
    """Loads and splits the data, and checks that the config fits it.

    `stored` is the summary in the folder of an earlier run, which spares finding its model again.
    """
    method = method_class(config.method)
    if stored is None:
        method.task.check(method, config)
    return method.create_task(config, stored)


def has_begun(run: RunFolder) -> bool:
    """Whether the folder holds training that a new start would lose."""
    return run.exists() and bool(run.has_checkpoint() or run.results())


def as_begun(run: RunFolder, config: Config) -> Config:
    """`config`, with what it leaves to the data settled as it was when `run` began."""
    stored, readings = stored_config(run), [config, with_presets_own_values(config)]
    if stored.model.options != config.model.options:
        readings.append(method_class(config.method).task.fitted(config, stored_summary(run)))
    return min(readings, key=lambda reading: len(changed_keys(stored, reading)))


def check_accepts(run: RunFolder, config: Config) -> None:
    """Refuses to train in this folder if that would overwrite other files or another run."""
    run.check_writable()
    if has_begun(run) and (changed := changed_keys(stored_config(run), as_begun(run, config))):
        lines = "".join(f"\n  {key}: {old} -> {new}" for key, (old, new) in changed.items())
        raise UserError(
            f"{run} holds a run with another config:{lines}\n"
            "Restore these values to resume it, or give --out another folder."
        )


def check_same_data(run: RunFolder, summary: DataSummary) -> None:
    """Refuses data other than what the run began with."""
    stored = stored_summary(run)
    compared = [name for name in vars(stored) if name != "unlabelled_known"]  # labels decide it
    if changed := [name for name in compared if vars(stored)[name] != vars(summary)[name]]:
        raise UserError(
            f"The data has changed since {run} began (its {', '.join(changed)}). "
            "Restore the images and labels, or train into another folder."
        )
