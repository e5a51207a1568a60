"""Optimisers and rate schedules. Epochs become steps here."""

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
    """The optimiser and schedule of a config's `optimizer` section, for a stage of this length.

    It keeps the "params", "optimizer" and "step" of a state. Weight decay reaches biases and other
    vectors only under SGD, and there unless `decay_vectors` is false.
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
        """A first state, which trains `params`."""
        step = jnp.zeros((), jnp.int32)
        return {"params": params, "optimizer": self._direction.init(params), "step": step}

    def descend(
        self, state: Tree, objective: Callable[[Tree], tuple[Array, Any]]
    ) -> tuple[Tree, dict[str, Array], Any]:
        """One update along the mean of `objective` over the devices.

        Returns the new state, scalars to log, and the objective's second output.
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
    """A linear warm-up, which a short run cuts to half its length, and then the decay."""
    steps = max(epochs * steps_per_epoch, 1)
    warmup = min(round(config.warmup_epochs * steps_per_epoch), steps // 2)
    peak = config.learning_rate
    cosine = optax.cosine_decay_schedule(peak, steps - warmup, config.final_learning_rate / peak)
    milestones = jnp.array([round(share * steps) for share in config.milestones])

    def rate(step: Any) -> Array:
        after = {
            "cosine": lambda: cosine(step - warmup),
            "step": lambda: peak * config.step_factor ** (step >= milestones).sum(),
            "constant": lambda: peak,
        }[config.schedule]()
        return jnp.where(step < warmup, peak * (step + 1) / max(warmup, 1), after)

    return rate


def _direction(config: OptimizerConfig, decay_vectors: bool) -> optax.GradientTransformation:
    """The update before the rate. Its links are named, to keep their places in a checkpoint."""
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
