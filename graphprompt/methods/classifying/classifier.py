"""The classifier that a config names, built in or the user's own, and its active taps."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt8

from gcr_jax import create_model, list_taps, place_taps, with_taps
from graphprompt.config import BaseConfig
from graphprompt.runtime.devices import compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.runtime.imports import import_named
from graphprompt.training.task import DataSummary, Tree

_SOWN = ("taps", "intermediates")
_UNUSUAL_BATCH = 13  # a size that no other axis is likely to have


def build_classifier(config: BaseConfig, num_classes: int) -> nn.Module:
    """The model that `model.name` names: a backbone, or what a user's factory returns."""
    name, options = config.model.name, config.model.options
    if ":" not in name:
        if reserved := sorted({"name", "num_classes", "dtype", "remat"} & set(options)):
            raise UserError(
                f"model.options.{reserved[0]} cannot be set. The data gives the class count; "
                "use model.name, train.precision and model.remat for the rest."
            )
        dtype = compute_dtype(config.train.precision)
        with as_user_error():
            return create_model(name, num_classes, dtype=dtype, remat=config.model.remat, **options)

    factory = import_named(name, "model.name", "factory")
    signature = inspect.signature(factory)
    if "dtype" in signature.parameters:
        options = {"dtype": compute_dtype(config.train.precision), **options}
    if config.model.remat:
        options = {"remat": True, **options}
    try:
        signature.bind(num_classes, **options)
    except TypeError as error:
        raise UserError(
            f"Cannot call {name}(num_classes, **{options}): {error}. "
            "Change the factory, model.options or model.remat."
        ) from None
    model = factory(num_classes, **options)
    if not isinstance(model, nn.Module):
        raise UserError(f"{name} must return a Flax Linen module, not {type(model).__name__}.")
    return model


def as_vectors(activations: Array) -> Array:
    """The mean over positions, with channels taken to be last."""
    channels = activations.shape[-1] if activations.ndim > 1 else 1
    return activations.reshape(len(activations), -1, channels).mean(1, jnp.float32)


class Classifier:
    """A model on this data's images, called alike whether or not it has a `train` argument."""

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        self.summary = summary
        self.model = build_classifier(config, len(summary.class_names))
        self._has_mode = "train" in inspect.signature(self.model.__call__).parameters

    def mode(self, train: bool) -> dict[str, Any]:
        return {"train": train} if self._has_mode else {}

    def init(self, key: PRNGKeyArray) -> Tree:
        example = jnp.zeros(self.summary.image_shape(2))
        variables = self.model.init(key, example, **self.mode(False))
        return {name: tree for name, tree in variables.items() if name not in _SOWN}

    def logits(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Array:
        images = self.summary.preprocessing.normalise(images)
        return jnp.asarray(self.model.apply(variables, images, **self.mode(False)), jnp.float32)

    def embed(
        self, variables: Tree, images: UInt8[Array, "n side side 3"], tap: str
    ) -> tuple[Array, Array]:
        """The logits, and the tap as one vector an image."""
        images = self.summary.preprocessing.normalise(images)
        logits, features = with_taps(self.model, tap).apply(variables, images, **self.mode(False))
        return logits, as_vectors(features[tap])

    def deepest_tap(self, placement: str | tuple[str, ...]) -> str:
        """The last tap with a row for each image, unlike a submodule that gives class prototypes.

        It is the same for every named placement, so that their runs can be compared.
        """
        depths = self.place("full" if isinstance(placement, str) else placement)
        shapes = self._capture(tuple(depths), self._example(_UNUSUAL_BATCH))
        per_image = [tap for tap in depths if shapes[tap].shape[:1] == (_UNUSUAL_BATCH,)]
        if not per_image:
            raise UserError(
                f"None of the taps {', '.join(depths)} has a row for each image. "
                "List others in gcr.placement."
            )
        return max(per_image, key=depths.__getitem__)

    def place(self, placement: str | tuple[str, ...]) -> dict[str, float]:
        """The active taps and their depths. Tracing them also checks the model against the data."""
        example = self._example(2)
        declared = [getattr(self.model, kind, ()) for kind in ("default_taps", "all_taps")]
        with as_user_error():
            if isinstance(placement, str):
                levels = declared[0] or declared[1] or self._top_level(example)
                depths = place_taps(levels, placement)
                self._capture(tuple(depths), example)
                return depths
            names = list(self._capture(placement, example))
            for levels in declared:
                if set(names) <= set(levels):
                    return place_taps(levels, names)
            listed = list(list_taps(self.model, example, **self.mode(False)))
            return place_taps(listed if set(names) <= set(listed) else names, names)

    def _example(self, count: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.summary.image_shape(count), jnp.float32)

    def _capture(self, taps: tuple[str, ...], example: jax.ShapeDtypeStruct) -> Tree:
        def trace(key: PRNGKeyArray, images: Array) -> Any:
            return with_taps(self.model, taps).apply(self.init(key), images, **self.mode(False))

        logits, features = jax.eval_shape(trace, jax.random.key(0), example)
        expected = (example.shape[0], len(self.summary.class_names))
        if (shape := getattr(logits, "shape", type(logits).__name__)) != expected:
            raise ValueError(
                f"The model must return logits {expected} for {expected[0]} images, not {shape}."
            )
        return features

    def _top_level(self, example: jax.ShapeDtypeStruct) -> list[str]:
        """An undeclared model's direct submodules, less a last one that gives the logits."""
        shapes = list_taps(self.model, example, **self.mode(False))
        names = [name for name in shapes if "/" not in name]
        is_head = names and shapes[names[-1]].shape == (2, len(self.summary.class_names))
        return names[:-1] if is_head and len(names) > 1 else names
