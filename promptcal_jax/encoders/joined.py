"""Joins several encoders into one, by concatenating their embeddings."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from gcr_jax._internal.arrays import unit_rows
from gcr_jax.capture.linen import sow_as
from promptcal_jax.encoders.protocol import Encoder, ImageFormat
from promptcal_jax.models.vit import Embeddings

JOINED, SEPARATOR = "joined", "+"

Statistics = tuple[tuple[float, ...], tuple[float, ...]]


@dataclasses.dataclass(frozen=True)
class JoinedEncoder:
    """An `Encoder` that concatenates its members' embeddings, each with the same length.

    Each member counts as one block. All members see the first member's image size and crop, but
    each standardises the pixels with its own entry in `statistics`.
    """

    members: tuple[Encoder, ...]
    statistics: tuple[Statistics, ...]

    @property
    def width(self) -> int:
        return sum(member.width for member in self.members)

    @property
    def taps(self) -> tuple[str, ...]:
        return self.module().all_taps

    @property
    def smallest_image(self) -> int:
        return max(member.smallest_image for member in self.members)

    @property
    def image_format(self) -> ImageFormat | None:
        return self.members[0].image_format

    @property
    def revision(self) -> str | None:
        revisions = [revision for member in self.members if (revision := member.revision)]
        return SEPARATOR.join(revisions) or None

    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> "_Joined":
        return _Joined(self, dtype, remat)

    def variables(self) -> dict[str, Any]:
        own = zip(self.taps, (member.variables() for member in self.members), strict=True)
        params = {name: variables["params"] for name, variables in own if variables}
        return {"params": params} if params else {}

    def record(self) -> Mapping[str, Any]:
        return {
            "family": JOINED,
            "members": [member.record() for member in self.members],
            "statistics": [[list(mean), list(std)] for mean, std in self.statistics],
        }


class _Joined(nn.Module):
    encoder: JoinedEncoder
    dtype: DTypeLike
    remat: bool

    @property
    def all_taps(self) -> tuple[str, ...]:
        return tuple(f"encoder_{index}" for index in range(len(self.encoder.members)))

    @nn.compact
    def __call__(self, images: Float[Array, "n height width 3"]) -> Embeddings:
        statistics = np.asarray(self.encoder.statistics, np.float32)
        pixels, parts = images * statistics[0, 1] + statistics[0, 0], []
        for name, member, (mean, std) in zip(
            self.all_taps, self.encoder.members, statistics, strict=True
        ):
            module = member.module(dtype=self.dtype, remat=self.remat)
            parts.append(_untapped(module.copy(name=name), (pixels - mean) / std))
            sow_as(self, "taps", name, parts[-1])
        # Scale the entries to about 1, as after a layer norm.
        length = math.sqrt(self.encoder.width / len(parts))
        joined = length * jnp.concatenate([unit_rows(part) for part in parts], 1)
        return Embeddings(joined, None, jnp.zeros((joined.shape[0], 0, joined.shape[1])))


def _untapped(member: nn.Module, images: Array) -> Array:
    """Runs a member without sowing its own taps, which would clash with the joined encoder's."""
    visible = nn.DenyList("taps")
    return nn.jit(lambda module, x: module(x).cls, variables=visible)(member, images)
