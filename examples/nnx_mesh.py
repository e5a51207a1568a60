"""GCR in an NNX loop whose batch is divided over all devices, on a transformer with padded input.

Each of scikit-learn's digits becomes a sequence of its inked pixels, so the lengths differ.
To try it on four CPU devices: JAX_NUM_CPU_DEVICES=4 python nnx_mesh.py
"""

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import PartitionSpec as P
from sklearn.datasets import load_digits

from gcr_jax import gcr_loss, with_taps  # GCR

jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",)))


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.attention = nnx.MultiHeadAttention(2, 32, decode=False, rngs=rngs)
        self.mlp = nnx.Linear(32, 32, rngs=rngs)

    def __call__(self, x: jax.Array, real: jax.Array) -> jax.Array:
        x += self.attention(x, mask=real[:, None, None, :])
        return x + nnx.gelu(self.mlp(x))


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embedding = nnx.Linear(64, 32, rngs=rngs)
        self.block_0, self.block_1 = Block(rngs), Block(rngs)
        self.head = nnx.Linear(32, 10, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        real = tokens >= 0
        x = self.block_1(self.block_0(self.embedding(nnx.one_hot(tokens, 64)), real), real)
        return self.head(x.mean(1, where=real[..., None]))


def loss_fn(model: Classifier, tokens: jax.Array, y: jax.Array) -> jax.Array:
    logits, features = with_taps(model, "block_?")(tokens)  # GCR
    loss = optax.softmax_cross_entropy(logits, nnx.one_hot(y, 10)).mean()
    return loss + gcr_loss(features, logits, y, token_mask=tokens >= 0).loss  # GCR


@nnx.jit
def step(model: Classifier, optimizer: nnx.Optimizer, tokens: jax.Array, y: jax.Array) -> None:
    optimizer.update(model, nnx.grad(loss_fn)(model, tokens, y))


pixels, labels = load_digits(return_X_y=True)
sequences = -np.sort(-np.where(pixels > 7, np.arange(64), -1))[:, :32]  # -1 pads the end
rng = np.random.default_rng(0)
test, train = np.split(rng.permutation(len(labels)), [360])

model = Classifier(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(5e-3), wrt=nnx.Param)
for batch in rng.choice(train, (400, 64)):
    step(model, optimizer, *jax.device_put((sequences[batch], labels[batch]), P("batch")))

predictions = np.argmax(nnx.jit(Classifier.__call__)(model, sequences[test]), axis=1)
print(f"test accuracy: {np.mean(predictions == labels[test]):.1%}")
