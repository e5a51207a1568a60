"""Creates a config's task, and checks that a stored run matches a config and its data."""

from graphprompt.config import changed_keys
from graphprompt.methods import Config, method_class, stored_config
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.methods.registry import with_presets_own_values
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary


def create_task(config: Config, stored: DataSummary | None = None) -> MethodTask:
    """Loads and splits the data, and checks that the config fits it.

    `stored` is the data summary of an earlier run. With it, the pretrained model need not be looked
    up again.
    """
    method = method_class(config.method)
    if stored is None:
        method.task.check(config)
    return method.create_task(config, stored)


def method_title(config: Config) -> str:
    """The name of the config's method, as reports and model cards show it."""
    method = method_class(config.method)
    return method.task.title(config) or method.__name__


def offered_metrics(config: Config) -> dict[str, str | None]:
    """Maps each metric of the config's method to the setting that it lacks, or to None."""
    method = method_class(config.method)
    return method.task.metrics(config, method.figures)


def has_begun(run: RunFolder) -> bool:
    """Whether the folder holds training that a new start would lose."""
    return run.exists() and bool(run.has_checkpoint() or run.results())


def as_begun(run: RunFolder, config: Config) -> Config:
    """`config`, with its data-dependent values resolved as they were when `run` began."""
    stored, candidates = stored_config(run), [config, with_presets_own_values(config)]
    if stored.model.options != config.model.options:
        candidates.append(method_class(config.method).task.fit_to_data(config, stored_summary(run)))
    return min(candidates, key=lambda candidate: len(changed_keys(stored, candidate)))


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
    compared = [name for name in vars(stored) if name != "unlabelled_known"]  # follows from labels
    if changed := [name for name in compared if vars(stored)[name] != vars(summary)[name]]:
        raise UserError(
            f"The data has changed since {run} began (its {', '.join(changed)}). "
            "Restore the images and labels, or train into another folder."
        )
