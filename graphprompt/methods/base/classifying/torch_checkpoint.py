"""Converts the GCR authors' PyTorch checkpoints of CNNs into variables of our backbones."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray

from gcr_jax.backbones.batch_norm import BatchNorm
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.task import Tree
from promptcal_jax.encoders.torch_archive import read_state_dict

# Each of these backbones creates its layers in the same order as the authors' model.
MODELS = (
    *("densenet121", "googlenet", "mobilenet", "resnet18", "resnet34", "resnet50", "resnet101"),
    *("resnext50", "resnext101", "se_resnet18", "shufflenet", "squeezenet", "stochastic_resnet18"),
)
_THEIR_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def read_checkpoint(file: str, model: str, init: Callable[[PRNGKeyArray], Tree]) -> Tree:
    """Pairs the file's layers with the model's, in order. The head may be of another size."""
    if model not in MODELS:
        raise UserError(
            f"model.init_from takes a PyTorch file only for these models: {', '.join(MODELS)}. "
            f"Set model.name to the one that {file} holds."
        )
    with as_user_error():
        tensors = read_state_dict(Path(file))
    theirs: dict[str, dict[str, np.ndarray]] = {}
    for name, tensor in tensors.items():
        layer, _, part = name.rpartition(".")
        if part != "num_batches_tracked":
            theirs.setdefault(layer, {})[part] = _in_flax_layout(tensor)

    arrays: dict[tuple[str, ...], np.ndarray] = {}
    pairs: Any = itertools.zip_longest(_layers(init).items(), theirs.items(), fillvalue=("", {}))
    for (path, wanted), (layer, given) in pairs:
        names = {_THEIR_NAMES.get(leaf, leaf): (kind, leaf) for kind, leaf in wanted}
        # The head's last axis is the number of classes, which the caller checks.
        axes = slice(-1 if path == ("head",) else None)
        if {x: wanted[names[x]][axes] for x in names} != {
            x: y.shape[axes] for x, y in given.items()
        }:
            raise UserError(
                f"model.init_from: {file} is not the authors' {model}, since its "
                f"{layer or 'end'} does not fit our {'/'.join(path) or 'end'}. "
                "Set model.name to the model that it holds."
            )
        # The authors' GoogLeNet uses this batch norm's width as its epsilon. Adding the difference
        # to the stored variance is exact in evaluation, but further training uses our epsilon.
        if model == "googlenet" and path[-1] == "wide1_bn":
            given["running_var"] = given["running_var"] + len(given["bias"]) - BatchNorm.epsilon
        arrays |= {(kind, *path, leaf): given[name] for name, (kind, leaf) in names.items()}
    return unflatten_dict(arrays)


def _layers(init: Callable[[PRNGKeyArray], Tree]) -> dict[tuple[str, ...], dict[tuple, tuple]]:
    """The shapes of each layer's variables, in the order in which the model makes the layers."""
    layers: dict[tuple[str, ...], dict[tuple, tuple]] = {}

    # Records the shapes as a side effect, because JAX would sort a returned dict by name.
    def note(key: PRNGKeyArray) -> None:
        for (kind, *path, leaf), array in flatten_dict(init(key)).items():
            layers.setdefault(tuple(path), {})[kind, leaf] = array.shape

    jax.eval_shape(note, jax.random.key(0))
    return layers


def _in_flax_layout(tensor: np.ndarray) -> np.ndarray:
    axes = {4: (2, 3, 1, 0), 2: (1, 0)}.get(tensor.ndim)
    return np.ascontiguousarray(tensor.transpose(axes), np.float32)
