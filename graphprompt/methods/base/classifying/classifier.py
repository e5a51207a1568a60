"""Builds the classifier that a config names, and finds its taps (the layers that GCR reads)."""

import functools
import inspect
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, UInt8

from gcr_jax import create_model, list_models, place_taps
from graphprompt.config import BaseConfig
from graphprompt.methods.base.classifying.networks import LinenNetwork, Network, NNXNetwork
from graphprompt.methods.base.classifying.pretrained import PretrainedClassifier, find_encoder
from graphprompt.runtime.devices import compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.runtime.imports import import_named
from graphprompt.training.task import DataSummary, Tree

_UNUSUAL_BATCH = 13  # a size that no other axis is likely to have


def build_network(
    config: BaseConfig, num_classes: int, summary: DataSummary | None = None
) -> Network:
    """Builds `model.name`: a built-in backbone, a pretrained encoder or a user's factory."""
    name, options, remat = config.model.name, config.model.options, config.model.remat
    dtype = compute_dtype(config.train.precision)
    if encoder := find_encoder(config, summary):
        return LinenNetwork(PretrainedClassifier(encoder, num_classes, dtype, remat))
    if ":" in name:
        return _from_factory(config, num_classes)
    if name not in list_models() and os.path.isdir(name):
        raise UserError(f"No backbone is named {name}. For the folder, write model.name=./{name}.")
    if reserved := sorted({"name", "num_classes", "dtype", "remat"} & set(options)):
        raise UserError(
            f"model.options.{reserved[0]} cannot be set. The data gives the class count; "
            "use model.name, train.precision and model.remat for the rest."
        )
    with as_user_error():
        return LinenNetwork(create_model(name, num_classes, dtype=dtype, remat=remat, **options))


def _from_factory(config: BaseConfig, num_classes: int) -> Network:
    name, options = config.model.name, config.model.options
    factory = import_named(name, "model.name", "factory")
    # NNX's metaclass hides the arguments of a class.
    is_nnx_class = isinstance(factory, type) and issubclass(factory, nnx.Module)
    signature = inspect.signature(
        functools.partial(factory.__init__, None) if is_nnx_class else factory
    )
    if "dtype" in signature.parameters:
        options = {"dtype": compute_dtype(config.train.precision), **options}
    if config.model.remat:
        options = {"remat": True, **options}

    def arguments(rngs: nnx.Rngs | None) -> dict[str, Any]:
        return options | ({"rngs": rngs} if "rngs" in signature.parameters else {})

    def make(rngs: nnx.Rngs) -> Any:
        model = factory(num_classes, **arguments(rngs))
        if not isinstance(model, nnx.bridge.ToLinen):
            return model
        # The bridge would hide the layers from taps and from the train/eval switch.
        return model.nnx_class(
            *model.args, **model.kwargs, **{} if model.skip_rng else {"rngs": rngs}
        )

    try:
        signature.bind(num_classes, **arguments(None))
    except TypeError as error:
        raise UserError(
            f"Cannot call {name}(num_classes, **{options}): {error}. "
            "Change the factory, model.options or model.remat."
        ) from None
    model = make(nnx.Rngs(0))
    if isinstance(model, nnx.Module):
        return NNXNetwork(make, model)
    if not isinstance(model, nn.Module):
        raise UserError(
            f"{name} must return a Flax Linen or NNX module, not {type(model).__name__}."
        )
    return LinenNetwork(model)


def as_vectors(activations: Array) -> Array:
    """Averages activations over their positions. The channels must be the last axis."""
    channels = activations.shape[-1] if activations.ndim > 1 else 1
    return activations.reshape(len(activations), -1, channels).mean(1, jnp.float32)


class Classifier:
    """A config's network, together with the preprocessing and the classes of its data."""

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        self.summary = summary
        self.network = build_network(config, len(summary.class_names), summary)

    def init(self, key: PRNGKeyArray) -> Tree:
        return self.network.init(key, jnp.zeros(self.summary.image_shape(2)))

    def check_mode(self) -> None:
        """Refuses a model that would train in evaluation mode."""
        self.network.check_mode(self._example(2))

    def logits(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Array:
        images = self.summary.preprocessing.normalise(images)
        return jnp.asarray(self.network.apply(variables, images, ()).logits, jnp.float32)

    def embed(
        self, variables: Tree, images: UInt8[Array, "n side side 3"], tap: str
    ) -> tuple[Array, Array]:
        """Returns the logits, and the tap's activations pooled to one vector per image."""
        images = self.summary.preprocessing.normalise(images)
        logits, features, _ = self.network.apply(variables, images, (tap,))
        return logits, as_vectors(features[tap])

    def deepest_tap(self, placement: str | tuple[str, ...]) -> str:
        """The deepest tap that has a row for each image.

        Other taps, such as a submodule that returns class prototypes, are skipped. All named
        placements give the same tap, so that their runs can be compared.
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
        """Maps the placement's taps to their relative depths.

        Tracing the taps also checks that the model fits the data.
        """
        example, model = self._example(2), self.network.model
        declared = [getattr(model, kind, ()) for kind in ("default_taps", "all_taps")]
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
            listed = list(self.network.list_taps(example))
            return place_taps(listed if set(names) <= set(listed) else names, names)

    def _example(self, count: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.summary.image_shape(count), jnp.float32)

    def _capture(self, taps: tuple[str, ...], example: jax.ShapeDtypeStruct) -> Tree:
        def trace(key: PRNGKeyArray, images: Array) -> Any:
            return self.network.apply(self.init(key), images, taps)[:2]

        logits, features = jax.eval_shape(trace, jax.random.key(0), example)
        expected = (example.shape[0], len(self.summary.class_names))
        if (shape := getattr(logits, "shape", type(logits).__name__)) != expected:
            raise ValueError(
                f"The model must return logits {expected} for {expected[0]} images, not {shape}."
            )
        return features

    def _top_level(self, example: jax.ShapeDtypeStruct) -> list[str]:
        """The direct submodules of a model that declares no taps, without its final head."""
        shapes = self.network.list_taps(example)
        names = [name for name in shapes if "/" not in name]
        is_head = names and shapes[names[-1]].shape == (2, len(self.summary.class_names))
        return names[:-1] if is_head and len(names) > 1 else names
