"""Flax's batch norm, rearranged to pass over the activations fewer times."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class BatchNorm(nn.BatchNorm):
    """Folds the statistics into one factor and one offset for each channel.

    The gradient then needs two sums and one pass, and no centred copy of the input is stored.
    """

    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Float[Array, "n ... channels"]) -> Float[Array, "n ... channels"]:  # type: ignore[override]
        channels, wide = x.shape[-1:], x.astype(jnp.promote_types(x.dtype, jnp.float32))
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        stored_variance = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        mean, variance = stored_mean.value, stored_variance.value
        if not self.use_running_average and not self.is_initializing():
            axes = tuple(range(x.ndim - 1))
            mean, square = wide.mean(axes), (wide * wide).mean(axes)
            if self.axis_name is not None:
                mean, square = jax.lax.pmean(jnp.stack([mean, square]), self.axis_name)
            variance = jnp.maximum(square - mean * mean, 0)
            for stored, new in ((stored_mean, mean), (stored_variance, variance)):
                stored.value = self.momentum * stored.value + (1 - self.momentum) * new
        factor = jax.lax.rsqrt(variance + self.epsilon)
        factor *= self.param("scale", self.scale_init, channels, jnp.float32)
        offset = self.param("bias", self.bias_init, channels, jnp.float32) - mean * factor
        return (wide * factor + offset).astype(x.dtype)
