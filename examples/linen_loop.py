"""GCR in a plain Linen training loop, on scikit-learn's digits. Lines marked "GCR" add it."""

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

from gcr_jax import gcr_loss, with_taps  # GCR


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(64, name="hidden_0")(x))
        x = nn.relu(nn.Dense(64, name="hidden_1")(x))
        return nn.Dense(10, name="head")(x)


model = Classifier()
tapped = with_taps(model, "hidden_*")  # GCR
optimizer = optax.adam(3e-3)


def loss_fn(variables: dict, x: jax.Array, y: jax.Array) -> jax.Array:
    logits, features = tapped.apply(variables, x)  # GCR
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
    return loss + gcr_loss(features, logits, y).loss  # GCR


@jax.jit
def step(variables: dict, state: optax.OptState, x: jax.Array, y: jax.Array) -> tuple:
    updates, state = optimizer.update(jax.grad(loss_fn)(variables, x, y), state)
    return optax.apply_updates(variables, updates), state


pixels, labels = load_digits(return_X_y=True)
pixels = pixels.astype(np.float32) / 16
rng = np.random.default_rng(0)
test, train = np.split(rng.permutation(len(labels)), [360])

variables = jax.jit(model.init)(jax.random.key(0), pixels[:1])
state = jax.jit(optimizer.init)(variables)
for batch in rng.choice(train, (400, 64)):
    variables, state = step(variables, state, pixels[batch], labels[batch])

# The plain model takes the same variables: GCR costs nothing at inference.
predictions = np.argmax(jax.jit(model.apply)(variables, pixels[test]), axis=1)
print(f"test accuracy: {np.mean(predictions == labels[test]):.1%}")
