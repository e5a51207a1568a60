"""SimGCD's model: a backbone, a projection head, and a prototype for every class."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from gcr_jax.arrays import dot_rows, gelu, unit_rows


class SimGCDModel(nn.Module):
    """Maps images to the projection `z`, and to the cosines between `h` and the "prototypes"."""

    backbone: nn.Module
    num_classes: int
    hidden: int
    bottleneck: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, images: Float[Array, "n height width 3"]
    ) -> tuple[Float[Array, "n bottleneck"], Float[Array, "n classes"]]:
        def dense(width: int, name: str) -> nn.Dense:
            init = nn.initializers.normal(0.02)
            return nn.Dense(width, dtype=self.dtype, kernel_init=init, name=name)

        def uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return jax.random.uniform(key, shape, minval=-1) * shape[1] ** -0.5

        token = self.backbone(images).cls
        x = gelu(dense(self.hidden, "hidden_0")(token))
        x = gelu(dense(self.hidden, "hidden_1")(x))
        z = unit_rows(dense(self.bottleneck, "bottleneck")(x))
        prototypes = self.param("prototypes", uniform, (self.num_classes, token.shape[1]))
        return z, dot_rows(unit_rows(token), unit_rows(prototypes))
