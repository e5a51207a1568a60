"""A model's outputs as StableHLO functions of its weights and any number of images."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array

from gcr_jax._internal.fused_attention import allow_fusion
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.devices import at_precision
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Tree

PLATFORMS = ("cpu", "cuda", "tpu")
SEPARATOR = "/"


def flat_weights(predictor: Predictor) -> dict[str, np.ndarray]:
    """The variables keyed by path, the form that safetensors stores and the program takes."""
    flat = traverse_util.flatten_dict(predictor.variables, sep=SEPARATOR)
    return {name: np.asarray(array, order="C") for name, array in flat.items()}


def trace_program(predictor: Predictor, with_novelty: bool = False) -> jax.export.Exported:
    """Traces the model into a program that can be serialised.

    `(flat weights, uint8 [batch, side, side, 3]) -> float32 [batch, classes]`.

    With `with_novelty`, the program returns a pair: those probabilities, and the novelty as float32
    [batch] or None.
    """
    predict = predictor.method.labeller.predict if with_novelty else predictor.probabilities
    return _trace(predictor, predict)


def trace_embedding(predictor: Predictor) -> jax.export.Exported:
    """`(flat weights, uint8 [batch, side, side, 3]) -> float32 [batch, width]`."""
    return _trace(predictor, predictor.method.embed)


def _trace(predictor: Predictor, forward: Callable[[Tree, Array], Any]) -> jax.export.Exported:
    paths = list(traverse_util.flatten_dict(predictor.variables))
    predict = at_precision(predictor.config.train.precision, forward)

    def program(weights: Mapping[str, Array], images: Array) -> Any:
        variables = traverse_util.unflatten_dict({p: weights[SEPARATOR.join(p)] for p in paths})
        # The model sees a batch of one, since `len` and the like fail on a symbolic batch size.
        outputs = jax.vmap(lambda image: predict(variables, image[None]))(images)
        return jax.tree.map(lambda output: output[:, 0], outputs)

    shape = (*jax.export.symbolic_shape("batch"), *predictor.summary.image_shape())
    arguments = flat_weights(predictor), jax.ShapeDtypeStruct(shape, np.uint8)
    try:
        with _without_source_paths(), allow_fusion(False):
            return jax.export.export(jax.jit(program), platforms=PLATFORMS)(*arguments)
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{predictor.config.model.name} cannot be exported as StableHLO: {cause} "
            "Its forward pass must work under jax.vmap, with no callbacks to Python."
        ) from error


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """Keeps the paths of source files out of the program, since exports get shared."""
    option = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)
