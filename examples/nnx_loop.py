"""GCR in a plain NNX training loop, on scikit-learn's digits. Lines marked "GCR" add it."""

import jax
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits

from gcr_jax import gcr_loss, with_taps  # GCR


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden_0 = nnx.Linear(64, 64, rngs=rngs)
        self.hidden_1 = nnx.Linear(64, 64, rngs=rngs)
        self.head = nnx.Linear(64, 10, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(nnx.relu(self.hidden_1(nnx.relu(self.hidden_0(x)))))


def loss_fn(model: Classifier, x: jax.Array, y: jax.Array) -> jax.Array:
    logits, features = with_taps(model, "hidden_*")(x)  # GCR
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
    return loss + gcr_loss(features, logits, y).loss  # GCR


@nnx.jit
def step(model: Classifier, optimizer: nnx.Optimizer, x: jax.Array, y: jax.Array) -> None:
    optimizer.update(model, nnx.grad(loss_fn)(model, x, y))


pixels, labels = load_digits(return_X_y=True)
pixels = pixels.astype(np.float32) / 16
rng = np.random.default_rng(0)
test, train = np.split(rng.permutation(len(labels)), [360])

model = Classifier(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
for batch in rng.choice(train, (400, 64)):
    step(model, optimizer, pixels[batch], labels[batch])

predictions = np.argmax(model(pixels[test]), axis=1)
print(f"test accuracy: {np.mean(predictions == labels[test]):.1%}")
