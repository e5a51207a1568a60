"""Checks that the kernels give the same results on the devices as on one CPU.

The tolerances have been tried only on a CPU.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

import gcr_jax
import promptcal_jax
from gcr_jax._internal.attention import attend
from gcr_jax._internal.collectives import gather_rows, global_sum
from graphprompt import data
from graphprompt.data.augment import RandomCrop
from graphprompt.data.on_device import device_images
from graphprompt.runtime.devices import AXIS, at_precision, host_shard, per_device
from graphprompt.tools.doctor.findings import Finding
from promptcal_jax.models.heads import Factored
from promptcal_jax.objectives.terms import head_losses

# The largest relative error, in norm, of each array of a result against the CPU's float32 value.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 1e-1}
_WIDTH, _CLASSES, _SIDE = 32, 4, 8


class Rows(NamedTuple):
    """One device's part of a synthetic batch."""

    features: Any
    labels: Any
    images: Any


# Takes a device's rows, the compute dtype and the mapped axis. All devices return the same arrays.
Kernel = Callable[[Rows, DTypeLike, str | None], Any]


def check_kernel(kernel: Kernel) -> Finding:
    """Compares a kernel sharded over all devices with the same kernel on one CPU."""
    batch, (host, hosts) = _batch(), host_shard()
    on_cpu = jax.device_put(batch, jax.local_devices(backend="cpu")[0])
    expected = jax.device_get(jax.jit(lambda rows: kernel(rows, jnp.float32, None))(on_cpu))
    own = per_device(jax.tree.map(lambda x: np.split(x, hosts)[host], batch))
    errors = {}
    for precision in _TOLERANCES:
        run = at_precision(precision, lambda rows, name=precision: kernel(rows, name, AXIS))
        found = jax.device_get(jax.pmap(run, AXIS, out_axes=None)(own))
        errors[precision] = np.max(jax.tree.leaves(jax.tree.map(_error, found, expected)))
    details = ", ".join(f"{error:.0e} in {name}" for name, error in errors.items())
    is_close = all(errors[name] <= most for name, most in _TOLERANCES.items())  # not if NaN
    return Finding("ok" if is_close else "FAILED", f"differs from the CPU by {details}")


def check_views() -> Finding:
    """Checks that augmentation on the devices matches Pillow's in every pixel."""
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    augment = RandomCrop(data.Preprocessing(56, resize=64), padding=4, degrees=15.0)
    expected = [augment(image, np.random.default_rng(row)) for row, image in enumerate(pixels)]
    draws = np.array([np.random.default_rng(row).random((1, 4)) for row in range(len(pixels))])
    images = device_images(pixels, augment)
    found = jax.jit(images.render)(images.held, np.arange(len(pixels)), images.choose(draws))
    wrong = np.sum(np.asarray(found)[:, 0] != expected)
    return Finding(
        "FAILED" if wrong else "ok", f"{wrong:,} of {found.size:,} values differ from Pillow's"
    )


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _grid(seed: int, *shape: int) -> np.ndarray:
    """Random values with exact products in every dtype, so all devices find the same neighbours."""
    return (np.random.default_rng(seed).integers(-16, 17, shape) / 64).astype(np.float32)


def _batch() -> Rows:
    count = jax.device_count() * max(32 // jax.device_count(), 2)
    classes = np.arange(count, dtype=np.int32) % _CLASSES
    features = _grid(0, count, 2, _WIDTH) + _grid(1, _CLASSES, 1, _WIDTH)[classes]
    labels = np.where(np.arange(count) % 3, classes, -1)
    return Rows(features, labels, 8 * _grid(2, count, _SIDE, _SIDE, 3))


def _with_gradient(loss: Callable[[Any], Array], weights: Any, axis: str | None) -> Any:
    value, gradient = jax.value_and_grad(loss)(weights)
    flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
    return value, jax.lax.pmean(flat, axis) if axis else flat


def _graph_loss(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    def loss(weights: Array) -> Array:
        hidden = rows.features[:, 0].astype(dtype) @ weights.astype(dtype)
        taps, logits = [hidden, nn.softplus(hidden)], hidden[:, :_CLASSES]
        return gcr_jax.gcr_loss(taps, logits, rows.labels, axis_name=axis).loss

    return _with_gradient(loss, _grid(3, _WIDTH, _WIDTH), axis)


def _contrastive_losses(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    def loss(directions: Array) -> Array:
        head = Factored(rows.features.reshape(-1, _WIDTH).astype(dtype), directions)
        return jnp.array(head_losses(head, rows.labels, None, (1.0, 0.07), axis_name=axis)).sum()

    return _with_gradient(loss, _grid(4, _WIDTH, 256), axis)


def _semiag(size: int, k: int, rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    queries, memory = rows.features[:, 0].astype(dtype), _grid(5, size, _WIDTH)
    found = promptcal_jax.diffusion_affinity(queries, memory, k=k, quantile=0.5, axis_name=axis)
    return found.threshold  # not the pairs, since one at the threshold could fall either way


def _negatives(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    positive = rows.features[:, 0].astype(dtype) > 0.25
    drawn = promptcal_jax.sample_negatives(jax.random.key(0), positive, total=16, axis_name=axis)
    return gather_rows(drawn, axis)


def _kmeans(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    points, labels = (gather_rows(x, axis) for x in (rows.features[:, 0], rows.labels))
    key, points = jax.random.key(0), points.astype(dtype)
    return promptcal_jax.semi_supervised_kmeans(key, points, labels, _CLASSES, restarts=1).centers


def _mean_square(output: Array, axis: str | None) -> Array:
    total = global_sum(jnp.square(output.astype(jnp.float32)).sum(), axis)
    return total / global_sum(jnp.float32(output.size), axis)


def _network(model: nn.Module, images: Array, axis: str | None) -> Any:
    """A model's mean squared output and its gradient, with random values in place of `init`."""
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    leaves, structure = jax.tree.flatten(shapes)
    variables = jax.tree.unflatten(structure, [_grid(i, *x.shape) for i, x in enumerate(leaves)])
    buffers = {name: jax.tree.map(np.ones_like, tree) for name, tree in variables.items()}

    def loss(params: Any) -> Array:
        output = jax.tree.leaves(model.apply(buffers | {"params": params}, images))[0]
        return _mean_square(output, axis)

    return _with_gradient(loss, variables["params"], axis)


def _cnn(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    model = gcr_jax.create_model("small_cnn", num_classes=_CLASSES, width=8, dtype=dtype)
    return _network(model, rows.images, axis)


def _vit(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    shape = promptcal_jax.ViTShape(_WIDTH, 2, 2, 2 * _WIDTH, patch_size=4, position_grid=2)
    return _network(promptcal_jax.PromptedViT(shape, dtype=dtype), rows.images, axis)


def _attention(rows: Rows, dtype: DTypeLike, axis: str | None) -> Any:
    """Attention over a ViT's 197 tokens, a size for which a GPU uses the fused kernel."""

    def loss(tokens: Array) -> Array:
        qkv = tokens + jnp.tile(rows.features[:, None, None], 2)  # [n, 1, 1, 2 heads, 64]
        q, k, v = jnp.unstack(qkv.astype(dtype), axis=1)
        return _mean_square(attend(q, k, v, 1 / 8), axis)

    return _with_gradient(loss, 8 * _grid(6, 3, 197, 2, 2 * _WIDTH), axis)


KERNELS: dict[str, Kernel] = {
    "GCR loss": _graph_loss,
    "contrastive losses": _contrastive_losses,
    "SemiAG, dense": functools.partial(_semiag, 256, 10),
    # The smallest memory for which a TPU takes the sparse path.
    "SemiAG, sparse": functools.partial(_semiag, 4096, 2),
    "negatives": _negatives,
    "k-means": _kmeans,
    "attention": _attention,
    "CNN": _cnn,
    "prompted ViT": _vit,
}
