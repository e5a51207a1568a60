"""How much each tapped layer counts in the GCR loss."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gcr_jax._internal.arrays import check_shape

_SCHEMES: dict[str, Callable[[Array, Array], Array]] = {
    "equal": lambda losses, t: jnp.full_like(t, 1 / len(t)),
    "linear": lambda losses, t: t,
    "sqrt": lambda losses, t: jnp.sqrt(t),
    "squared": lambda losses, t: t**2,
    "cosine": lambda losses, t: (1 + jnp.cos(jnp.pi * t)) / 2,
    "arccos": lambda losses, t: jnp.arccos(1 - 2 * t) / jnp.pi,
    "adaptive": lambda losses, t: jax.nn.softmax(-losses),
    "adaptive_hard": lambda losses, t: jax.nn.softmax(losses),
}


def layer_weights(
    losses: Float[ArrayLike, " taps"],
    weighting: str = "adaptive",
    *,
    depths: Sequence[float] | Float[ArrayLike, " taps"] | None = None,
) -> Float[Array, " taps"]:
    """Returns the weight of each tap in the GCR loss.

    Args:
        losses: Each tap's alignment loss.
        weighting: `adaptive` is softmax(−losses), which favours the taps that are already well
            aligned, and `adaptive_hard` is softmax(losses). `equal` is one over the number of taps.
            The others are functions of the depth t, and are not normalised: `linear` is t, `sqrt`
            √t, `squared` t², `cosine` (1 + cos πt)/2 and `arccos` arccos(1 − 2t)/π.
        depths: Each tap's depth l/K among all K taps of the model, as `place_taps` returns it. By
            default the given taps are taken to be all of the model's taps.

    >>> layer_weights(jnp.zeros(4), "linear").tolist()
    [0.25, 0.5, 0.75, 1.0]
    """
    if weighting not in _SCHEMES:
        raise ValueError(f"`weighting` must be one of {', '.join(_SCHEMES)}, not {weighting!r}.")
    losses = jnp.asarray(losses, jnp.float32)
    check_shape("losses", losses, None)
    if depths is None:
        depths = [(tap + 1) / len(losses) for tap in range(len(losses))]
    check_shape("depths", t := jnp.asarray(depths, jnp.float32), len(losses))
    return _SCHEMES[weighting](losses, t)
