"""A user's model: no declared taps, no `train` argument, and a submodule without a batch axis."""

import flax.linen as nn


class Offset(nn.Module):
    @nn.compact
    def __call__(self):
        return self.param("offset", nn.initializers.zeros, (3,))


class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.Conv(4, (3, 3), name="wide")(images + Offset(name="offset")()))
        x = nn.Dense(16, name="narrow")(x.reshape(len(x), -1))
        return nn.Dense(self.num_classes, name="head")(nn.relu(x))
