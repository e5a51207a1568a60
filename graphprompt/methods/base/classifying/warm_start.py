"""Starting from another run's weights or a PyTorch checkpoint, with `model.init_from`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
from flax import traverse_util
from jaxtyping import PRNGKeyArray

from graphprompt.config import BaseConfig
from graphprompt.methods.base.classifying.torch_checkpoint import read_checkpoint
from graphprompt.methods.base.pretrained import check_same_encoder
from graphprompt.methods.registry import stored_config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Tree, variables_of


def given_variables(
    config: BaseConfig, summary: DataSummary, init: Callable[[PRNGKeyArray], Tree]
) -> Tree:
    """Loads the variables in `model.init_from` that fit the model which `init` creates.

    An MAE run supplies the encoder. A classifier supplies everything, except its head if the number
    of classes differs. The result is empty if `model.init_from` is not set.
    """
    if (source := config.model.init_from) is None:
        return {}
    if os.path.isfile(source):
        stored = traverse_util.flatten_dict(read_checkpoint(source, config.model.name, init))
        their_classes = len(stored["params", "head", "bias"])
    else:
        stored = _run_variables(config, summary, run := RunFolder(source))
        their_classes = len(names := stored_summary(run).class_names)
        if not config.train.epochs and their_classes == len(summary.class_names):
            _check_same_classes(names, summary.class_names, source)
    wanted = traverse_util.flatten_dict(jax.eval_shape(init, jax.random.key(0)))
    classes = their_classes, len(summary.class_names)

    taken = {}
    for path, array in stored.items():
        shape = wanted[path].shape if path in wanted else None
        if shape == array.shape:
            taken[path] = array
        elif not shape or (*array.shape[-1:], shape[-1]) != classes:
            raise UserError(
                f"model.init_from: {'/'.join(path)} is {array.shape} in {source}, but "
                f"{shape or 'absent'} here. Use that run's model.options and data.image_size."
            )
    if not config.train.epochs and len(taken) < len(wanted):
        raise UserError(
            f"model.init_from: {source} has no head for these {classes[1]} classes, so it cannot "
            "be used without training. Use the data set that it was trained on."
        )
    say(f"starting from {len(taken)} of the model's {len(wanted)} arrays in {source}")
    return traverse_util.unflatten_dict(taken)


def _check_same_classes(theirs: Sequence[str], ours: Sequence[str], source: str) -> None:
    """Refuses a head that was trained on other classes, or on the same ones in another order."""
    for place, (their_name, our_name) in enumerate(zip(theirs, ours, strict=True)):
        if their_name != our_name:
            raise UserError(
                f"model.init_from: output {place} of {source} is {their_name!r}, but class {place} "
                f"here is {our_name!r}, so it cannot be used without training. To match classes "
                "by name, export that run and evaluate the export."
            )


def _run_variables(config: BaseConfig, summary: DataSummary, run: RunFolder) -> dict[Any, Any]:
    """A finished run's variables, by path."""
    source = stored_config(run)
    allowed = {config.method, "mae"}
    if source.method not in allowed or source.model.name != config.model.name:
        raise UserError(
            f"model.init_from: {run} trained {source.model.name} with {source.method}. "
            f"Give a run that trained {config.model.name} with {' or '.join(sorted(allowed))}."
        )
    if run.results() is None:
        raise UserError(f"model.init_from: {run} has not finished. Resume it first.")
    check_same_encoder(config, summary, stored_summary(run), f"model.init_from: {run}")
    stored = traverse_util.flatten_dict(variables_of(load_checkpoint(run).weights()))
    if source.method == config.method:
        return stored
    return {path: x for path, x in stored.items() if path[1] == "encoder"}
