"""Starting from another run's weights: `model.init_from` and `promptcal.stage1_from`."""

from collections.abc import Callable

import jax
from flax import traverse_util
from jaxtyping import PRNGKeyArray

from graphprompt.config import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.tasks.promptcal_model import is_pretrained, stage_epochs
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder, changed_keys
from graphprompt.training.task import DataSummary, Figures, Tree, variables_of

_ARCHITECTURE = (
    "model.name",
    "model.options.",
    "promptcal.prompts",
    "promptcal.supervised_prompts",
    "promptcal.head_",
)


def variables_from_run(
    config: Config, summary: DataSummary, init: Callable[[PRNGKeyArray], Tree]
) -> Tree:
    """The other run's variables for the model of `init`; none without `model.init_from`.

    An MAE run gives a classifier its encoder. A classifier gives all but a head of another size.
    """
    if config.model.init_from is None:
        return {}
    run = RunFolder(config.model.init_from)
    source = run.config()
    allowed = {config.method, "mae"}
    if source.method not in allowed or source.model.name != config.model.name:
        raise UserError(
            f"model.init_from: {run} trained {source.model.name} with {source.method}. "
            f"Give a run that trained {config.model.name} with {' or '.join(sorted(allowed))}."
        )
    if run.results() is None:
        raise UserError(f"model.init_from: {run} has not finished. Resume it first.")
    stored = traverse_util.flatten_dict(variables_of(load_checkpoint(run).weights()))
    if source.method != config.method:
        stored = {path: x for path, x in stored.items() if path[1] == "encoder"}
    wanted = traverse_util.flatten_dict(jax.eval_shape(init, jax.random.key(0)))
    classes = len(stored_summary(run).class_names), len(summary.class_names)

    taken = {}
    for path, array in stored.items():
        shape = wanted[path].shape if path in wanted else None
        if shape == array.shape:
            taken[path] = array
        elif not shape or (*array.shape[-1:], shape[-1]) != classes:
            raise UserError(
                f"model.init_from: {'/'.join(path)} is {array.shape} in {run}, but "
                f"{shape or 'absent'} here. Use that run's model.options and data.image_size."
            )
    say(f"starting from {len(taken)} of the model's {len(wanted)} arrays in {run}")
    return traverse_util.unflatten_dict(taken)


def stage1_from_run(config: Config, summary: DataSummary) -> Tree:
    """The variables that another run selected from its stage 1, on the same split."""
    run = RunFolder(str(config.promptcal.stage1_from))
    source = run.config()
    if source.method != "promptcal":
        raise UserError(f"promptcal.stage1_from: {run} is a {source.method} run, not PromptCAL.")
    theirs = stored_summary(run)
    if theirs.fingerprint != summary.fingerprint:
        raise UserError(
            f"promptcal.stage1_from: {run} was trained on another split, so it may have seen "
            "labels that are hidden here. Use its data.* and split.* values."
        )
    for key, (old, _) in changed_keys(source, config).items():
        if key.startswith(_ARCHITECTURE):
            raise UserError(f"promptcal.stage1_from: {run} has {key}={old}. Use the same.")
    if not is_pretrained(config) and theirs.vit != summary.vit:
        raise UserError(f"promptcal.stage1_from: {run} has another data.image_size. Use the same.")
    checkpoint = load_checkpoint(run)
    evaluated = checkpoint.progress.evaluations.get("stage1", {}).get("last", {}).get("epoch", -1)
    if evaluated < stage_epochs(source)["stage1"]:
        raise UserError(f"promptcal.stage1_from: {run} has not finished stage 1. Resume it first.")
    return variables_of(checkpoint.weights("stage1"))


def stage1_baseline(config: Config) -> Figures | None:
    """The frozen backbone's figures, as the run that trained stage 1 measured them."""
    return load_checkpoint(RunFolder(str(config.promptcal.stage1_from))).progress.baseline
