"""A method of your own: a classifier with CosFace's margin (Wang et al., CVPR 2018).

From this folder: graphprompt train method=cosface:CosFace cosface.margin=0.3 --out run
"""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pydantic

from graphprompt import ClassificationMethod, Config, Optimizer, Stage, StepOutput


class Settings(pydantic.BaseModel):
    width: pydantic.PositiveInt = 128
    scale: pydantic.PositiveFloat = 16.0
    margin: pydantic.NonNegativeFloat = 0.2


class CosFaceConfig(Config):
    cosface: Settings = Settings()


class Network(nn.Module):
    """Gives the cosine between each image's embedding and each class's direction."""

    width: int
    classes: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(self.width)(images.reshape(len(images), -1)))
        x = nn.Dense(self.width)(x)
        directions = self.param("directions", nn.initializers.normal(1), (self.classes, self.width))
        return optax.cosine_similarity(x[:, None], directions[None], epsilon=1e-6)


class CosFace(ClassificationMethod):
    schema = CosFaceConfig
    ignored = (*ClassificationMethod.ignored, "model.")

    @property
    def network(self) -> Network:
        return Network(self.config.cosface.width, len(self.summary.class_names))

    def cosines(self, variables: dict, images: jax.Array) -> jax.Array:
        return self.network.apply(variables, self.summary.preprocessing.normalise(images))

    def probabilities(self, variables: dict, images: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.config.cosface.scale * self.cosines(variables, images))

    def stage(self, name: str, selected: Mapping[str, dict]) -> Stage:
        return Training(self)


class Training(Stage):
    def __init__(self, method: CosFace) -> None:
        config = method.config
        self.method, self.settings = method, config.cosface
        self.optimizer = Optimizer(config.optimizer, config.train.epochs, method.steps_per_epoch)

    def init(self, key: jax.Array, given: dict) -> dict:
        images = jnp.zeros(self.method.summary.image_shape(1))
        return self.optimizer.init(self.method.network.init(key, images)["params"])

    def step(self, state: dict, batch: Mapping, key: jax.Array) -> tuple[dict, StepOutput]:
        def objective(params: dict) -> tuple[jax.Array, jax.Array]:
            cosines = self.method.cosines({"params": params}, batch["images"][:, 0])
            targets = jax.nn.one_hot(batch["labels"], cosines.shape[1])
            logits = self.settings.scale * (cosines - self.settings.margin * targets)
            own = jax.lax.pmean((cosines * targets).sum(1).mean(), self.axis_name)
            return optax.softmax_cross_entropy(logits, targets).mean(), own

        state, scalars, own = self.optimizer.descend(state, objective)
        return state, StepOutput(scalars | {"own_cosine": own})
