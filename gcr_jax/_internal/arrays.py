"""Shape checks and guarded arithmetic for the kernels of both method packages."""

import math
from types import EllipsisType

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

# Below this squared length the derivative of 1/‖x‖ would overflow float32.
_NEGLIGIBLE = 1e-24


def check_shape(name: str, array: ArrayLike, *expected: int | EllipsisType | None) -> None:
    """Raises a ValueError that names the argument if its shape is not as expected.

    In `expected`, None matches any size, and `...` any number of axes.
    """
    try:
        chex.assert_shape(jax.ShapeDtypeStruct(np.shape(array), jnp.float32), expected)
    except AssertionError:
        sizes = ", ".join({None: "any", ...: "..."}.get(size, str(size)) for size in expected)  # type: ignore[arg-type]
        raise ValueError(
            f"`{name}` must have shape [{sizes}], but has {list(np.shape(array))}."
        ) from None


def as_labels(name: str, labels: ArrayLike, count: int | None) -> Array:
    """Returns the labels as int32, after checking that they are `count` integers."""
    is_integer = isinstance(labels, np.ndarray) and labels.dtype.kind in "iu"
    if is_integer and not np.array_equal(labels, np.asarray(labels).astype(np.int32)):
        raise ValueError(f"`{name}` must fit in 32 bits. Number the classes from 0.")
    labels = jnp.asarray(labels)
    check_shape(name, labels, count)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"`{name}` must be integers, with -1 for unlabelled, not {labels.dtype}.")
    return labels.astype(jnp.int32)


def as_mask(name: str, mask: ArrayLike | None, *shape: int) -> Array:
    """Returns a boolean mask of this shape. None becomes a mask that is True everywhere."""
    if mask is None:
        return jnp.ones(shape, bool)
    check_shape(name, mask, *shape)
    return jnp.asarray(mask, bool)


def zeroed_outside(mask: Array, values: Array) -> Array:
    """Zeroes the values where a mask over the leading axes is False, even if they are NaN."""
    return jnp.where(mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)), values, 0)


def same_label(rows: Array, columns: Array) -> Array:
    """Marks the pairs with the same label. Two unlabelled samples never count as a pair."""
    return (rows[:, None] == columns[None, :]) & (rows[:, None] >= 0)


def inverse_length(squared: Float[Array, "..."]) -> Float[Array, "..."]:
    """Returns 1/√x for squared lengths x, or 0 with a zero gradient at 0. A NaN stays a NaN."""
    zero = squared <= _NEGLIGIBLE
    return jnp.where(zero, 0.0, jax.lax.rsqrt(jnp.where(zero, 1.0, squared)))


def unit_rows(rows: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Scales each row to length 1, in float32. A zero row stays zero."""
    rows = rows.astype(jnp.float32)
    return rows * inverse_length(jnp.square(rows).sum(-1, keepdims=True))


def dot_rows(left: Float[Array, "a d"], right: Float[Array, "b d"]) -> Float[Array, "a b"]:
    """All dot products, in float32 even where the accelerator's default is coarser."""
    return jnp.einsum(
        "ad,bd->ab", left, right, precision="highest", preferred_element_type=jnp.float32
    )


@jax.custom_jvp
def gram_matrix(rows: Float[Array, "n d"]) -> Float[Array, "n n"]:
    """The dot products of the rows with one another."""
    return dot_rows(rows, rows)


@gram_matrix.defjvp
def _gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Uses the symmetry so that the backward pass needs one matrix product instead of two."""
    half = dot_rows(tangents[0], primals[0])
    return gram_matrix(primals[0]), half + half.T


@jax.custom_jvp
def gelu(x: Array) -> Array:
    """The exact GELU. It uses `erf`, which costs less than the `erfc` in `jax.nn.gelu`."""
    return (x * _normal_cdf(x)).astype(x.dtype)


@gelu.defjvp
def _gelu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Lets the backward pass store only the slope, where autodiff would store three arrays."""
    x = primals[0].astype(jnp.promote_types(primals[0].dtype, jnp.float32))
    slope = _normal_cdf(x) + x * jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return gelu(primals[0]), tangents[0] * slope.astype(tangents[0].dtype)


def _normal_cdf(x: Array) -> Array:
    return (1 + jax.lax.erf(x.astype(jnp.promote_types(x.dtype, jnp.float32)) * 0.5**0.5)) / 2
