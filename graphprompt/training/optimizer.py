"""Optimisers and learning-rate schedules, with the config's epochs converted to steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from graphprompt.config import OptimizerConfig
from graphprompt.runtime.devices import AXIS
from graphprompt.training.task import Tree


class Optimizer:
    """The optimiser and the learning-rate schedule of one stage.

    It manages the entries "params", "optimizer" and "step" of the stage's state.

    Args:
        config: The `optimizer` section of a config.
        epochs: The number of epochs in the stage.
        steps_per_epoch: The number of steps in an epoch.
        decay_vectors: Whether SGD applies weight decay to biases and other vectors. AdamW never
            does.
    """

    def __init__(
        self,
        config: OptimizerConfig,
        epochs: int,
        steps_per_epoch: int,
        *,
        decay_vectors: bool = True,
    ) -> None:
        self.schedule = rate_schedule(config, epochs, steps_per_epoch)
        self._direction = _direction(config, decay_vectors)

    def init(self, params: Tree) -> Tree:
        """Returns the initial state for training `params`."""
        step = jnp.zeros((), jnp.int32)
        return {"params": params, "optimizer": self._direction.init(params), "step": step}

    def descend(
        self, state: Tree, objective: Callable[[Tree], tuple[Array, Any]]
    ) -> tuple[Tree, dict[str, Array], Any]:
        """Takes one gradient step on `objective`, averaged over the devices.

        `objective(params)` returns the loss and any second value. This returns the new state, the
        scalars to log ("loss", "learning_rate" and "gradient_norm"), and that second value.
        """

        def global_objective(params: Tree) -> tuple[Array, Any]:
            loss, extra = objective(params)
            return jax.lax.pmean(loss, AXIS), extra

        (loss, extra), grads = jax.value_and_grad(global_objective, has_aux=True)(state["params"])
        grads = jax.lax.pmean(grads, AXIS)
        direction, moments = self._direction.update(grads, state["optimizer"], state["params"])
        rate = jnp.asarray(self.schedule(state["step"]), jnp.float32)
        params = optax.apply_updates(state["params"], optax.tree.scale(-rate, direction))
        scalars = {"loss": loss, "learning_rate": rate, "gradient_norm": optax.tree.norm(grads)}
        changes = {"params": params, "optimizer": moments, "step": state["step"] + 1}
        return state | changes, scalars, extra


def rate_schedule(config: OptimizerConfig, epochs: int, steps_per_epoch: int) -> optax.Schedule:
    """A linear warm-up of at most half the run, followed by the config's schedule."""
    steps = max(epochs * steps_per_epoch, 1)
    warmup = min(round(config.warmup_epochs * steps_per_epoch), steps // 2)
    peak = config.learning_rate
    cosine = optax.cosine_decay_schedule(peak, steps - warmup, config.final_learning_rate / peak)
    milestones = jnp.array([round(fraction * steps) for fraction in config.milestones])

    def rate(step: Any) -> Array:
        after = {
            "cosine": lambda: cosine(step - warmup),
            "step": lambda: peak * config.step_factor ** (step >= milestones).sum(),
            "constant": lambda: peak,
        }[config.schedule]()
        return jnp.where(step < warmup, peak * (step + 1) / max(warmup, 1), after)

    return rate


def _direction(config: OptimizerConfig, decay_vectors: bool) -> optax.GradientTransformation:
    """The update before scaling by the learning rate.

    The transformations are named, so that their states keep their keys in a checkpoint.
    """
    links = {}
    if config.clip_norm:
        links["clip"] = optax.clip_by_global_norm(config.clip_norm)
    if config.name == "sgd":
        links["decay"] = optax.add_decayed_weights(
            config.weight_decay, None if decay_vectors else _matrices
        )
        links["momentum"] = optax.trace(config.momentum)
    else:
        links["adam"] = optax.scale_by_adam(config.momentum, config.beta2)
        links["decay"] = optax.add_decayed_weights(config.weight_decay, _matrices)
    if config.prompt_learning_rate:
        faster = optax.scale(config.prompt_learning_rate / config.learning_rate)
        links["prompts"] = optax.masked(faster, _prompts)
    if config.backbone_learning_rate:
        slower = optax.scale(config.backbone_learning_rate / config.learning_rate)
        links["backbone"] = optax.masked(slower, _backbone)
    return optax.named_chain(*links.items())


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _prompts(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "prompts", params)


def _backbone(params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, _: path[0].key == "backbone" and path[-1].key != "prompts", params
    )
