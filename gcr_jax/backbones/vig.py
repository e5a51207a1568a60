"""The isotropic Vision GNN (Han et al., 2022), which links each patch to its nearest neighbours."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from gcr_jax._internal.arrays import gelu
from gcr_jax.backbones.base import DropPathBackbone, Images, Logits, Tokens, rematerialised
from gcr_jax.backbones.initializers import he_normal
from gcr_jax.backbones.layers import conv_bn, drop_path, global_average, head, largest
from gcr_jax.backbones.transformer import add_positions, as_tokens

_conv = functools.partial(conv_bn, activation=None, bias=True, weights=he_normal)


def max_relative(nodes: Tokens, k: int, dilation: int) -> Tokens:
    """Each channel's maximum of neighbour minus node, over every `dilation`-th nearest node."""
    # Small images have fewer nodes than the widest neighbourhood asks for.
    k = min(k, nodes.shape[1])
    dilation = min(dilation, nodes.shape[1] // k)
    unit = jax.lax.stop_gradient(nodes).astype(jnp.float32)
    unit /= jnp.maximum(jnp.linalg.norm(unit, axis=-1, keepdims=True), 1e-12)
    # Between unit vectors, the largest dot product is the smallest distance.
    _, nearest = jax.lax.top_k(jnp.einsum("nid,njd->nij", unit, unit), k * dilation)
    neighbours = jax.vmap(lambda rows, index: rows[index])(nodes, nearest[..., ::dilation])
    return largest(jnp.unstack(neighbours, axis=2)) - nodes


class ViGBlock(nn.Module):
    k: int
    dilation: int
    drop_rate: float
    train: bool

    @nn.compact
    def __call__(self, x: Images) -> Images:
        *grid, width = x.shape
        nodes = as_tokens(_conv(x, width, 1, self.train, "graph_in"))
        pairs = jnp.stack([nodes, max_relative(nodes, self.k, self.dilation)], axis=-1)
        y = _conv(pairs.reshape(*grid, 2 * width), 2 * width, 1, self.train, "graph", groups=4)
        y = _conv(gelu(y), width, 1, self.train, "graph_out")
        x += drop_path(y, self.drop_rate, self.train)
        y = gelu(_conv(x, 4 * width, 1, self.train, "mlp1"))
        return x + drop_path(_conv(y, width, 1, self.train, "mlp2"), self.drop_rate, self.train)


class ViG(DropPathBackbone):
    width: int = 640
    neighbours: tuple[int, ...] = (9, 9, 10, 10, 11, 12, 12, 13, 13, 14, 15, 15, 16, 16, 17, 18)

    @property
    def default_taps(self) -> tuple[str, ...]:
        # A tap after each run of four blocks that share a dilation.
        return ("stem", *self.all_taps[4:-1:4], "pool")

    @property
    def all_taps(self) -> tuple[str, ...]:
        return ("stem", *(f"block{i + 1}" for i in range(len(self.neighbours))), "pool")

    @nn.nowrap
    def _size_rule(self) -> dict[str, int]:
        # A single node has no neighbour but itself.
        return {"min_size": 32}

    @nn.nowrap
    def _classify(self, x: Images, train: bool) -> Logits:
        for i, divisor in enumerate((8, 4, 2, 1), 1):
            x = gelu(_conv(x, self.width // divisor, 3, train, f"stem_conv{i}", stride=2))
        x = self._tap("stem", _conv(x, self.width, 3, train, "stem_conv5"))
        x = add_positions(self, x, "positions", nn.initializers.zeros)
        block = rematerialised(ViGBlock, self.remat)
        rates = self._drop_rates(len(self.neighbours))
        for i, k in enumerate(self.neighbours):
            x = block(k, 1 + i // 4, next(rates), train, name=f"layer{i + 1}")(x)
            self._tap(f"block{i + 1}", x)
        x = self._tap("pool", global_average(x))
        x = gelu(_conv(x[:, None, None], 1024, 1, train, "head_conv"))
        return head(x[:, 0, 0], self.num_classes, he_normal)
