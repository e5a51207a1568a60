"""Users' models, with every way of saying whether they train."""

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx


def body(x, classes, train):
    x = nn.BatchNorm(not train)(nn.Dense(4)(x.reshape(len(x), -1)))
    return nn.Dense(classes)(nn.Dropout(0.5, deterministic=not train)(x))


class Linen(nn.Module):
    classes: int


class Train(Linen):
    @nn.compact
    def __call__(self, x, train=False):
        return body(x, self.classes, train)


class Training(Linen):
    @nn.compact
    def __call__(self, x, training):
        return body(x, self.classes, training)


class IsTraining(Linen):
    @nn.compact
    def __call__(self, x, *, is_training=True):
        return body(x, self.classes, is_training)


class Deterministic(Linen):
    @nn.compact
    def __call__(self, x, deterministic=True):
        return body(x, self.classes, not deterministic)


class Field(Linen):
    deterministic: bool = True

    @nn.compact
    def __call__(self, x):
        return body(x, self.classes, not self.deterministic)


class Phase(Linen):
    @nn.compact
    def __call__(self, x, phase="test"):
        return body(x, self.classes, phase == "fit")


class Needy(Linen):
    @nn.compact
    def __call__(self, x, phase):
        return body(x, self.classes, phase == "fit")


class AlwaysTraining(Linen):
    @nn.compact
    def __call__(self, x):
        return body(x, self.classes, True)


class NeverTraining(Linen):
    @nn.compact
    def __call__(self, x):
        return body(x, self.classes, False)


class Frozen(Linen):
    @nn.compact
    def __call__(self, x, train):
        return body(x, self.classes, False)


class WithoutModes(Linen):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.classes)(nn.Dropout(0, deterministic=True)(x.mean((1, 2))))


class Attending(Linen):
    @nn.compact
    def __call__(self, x):
        x = nn.MultiHeadDotProductAttention(1, dropout_rate=0.1, deterministic=True)(x)
        return nn.Dense(self.classes)(x.mean((1, 2)))


class Block(nnx.Module):
    def __init__(self, inputs, width, rngs):
        self.linear, self.norm = (
            nnx.Linear(inputs, width, rngs=rngs),
            nnx.BatchNorm(width, rngs=rngs),
        )

    def __call__(self, x):
        return nnx.softplus(self.norm(self.linear(x)))


class NNXNet(nnx.Module):
    def __init__(self, classes, width=8, dropout=0.1, *, rngs):
        self.blocks = nnx.Sequential(Block(192, width, rngs), Block(width, width, rngs))
        self.dropout, self.head = (
            nnx.Dropout(dropout, rngs=rngs),
            nnx.Linear(width, classes, rngs=rngs),
        )
        self.calls = nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        return self.head(self.dropout(self.blocks(x.reshape(len(x), -1))))


class NNXWithArguments(NNXNet):
    def __call__(self, x, training, rngs):
        x = self.blocks(x.reshape(len(x), -1))
        return self.head(self.dropout(x, deterministic=not training, rngs=rngs))


class NNXWithMask(NNXNet):
    def __call__(self, x, mask=None):
        return super().__call__(x if mask is None else x * mask)


class NNXPhase(NNXNet):
    def __call__(self, x, phase="test"):
        x = self.blocks(x.reshape(len(x), -1))
        return self.head(self.dropout(x, deterministic=phase != "fit"))


class NNXNeverTraining(nnx.Module):
    def __init__(self, classes, *, rngs):
        self.norm, self.head = nnx.BatchNorm(3, rngs=rngs), nnx.Linear(3, classes, rngs=rngs)

    def __call__(self, x):
        return self.head(self.norm(x, True).mean((1, 2)))


def bridged(classes, width):
    return nnx.bridge.to_linen(NNXNet, classes, width)
