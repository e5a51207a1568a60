"""The smallest member of every family learns a batch of real digits with GCR on."""

import functools

import jax
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

from gcr_jax import create_model, gcr_loss, with_taps

pytestmark = pytest.mark.slow

CLASSES = 4
# Name to image size and learning rate.
FAMILIES = {
    "small_cnn": (8, 1e-3),
    "mobilenet": (8, 1e-3),
    "shufflenet": (8, 1e-3),
    "squeezenet": (8, 1e-3),
    "resnet18": (8, 3e-4),
    "se_resnet18": (8, 3e-4),
    "stochastic_resnet18": (8, 3e-4),
    "vit_b32": (32, 1e-4),
    "mae_tiny": (8, 3e-4),
    "ceit": (16, 3e-4),
    "vig_b": (32, 1e-4),
    "swin_t": (32, 1e-4),
    "mobilevit_xxs": (16, 1e-3),
    "googlenet": (8, 3e-4),
    "resnext50": (8, 3e-4),
    "iformer_s": (16, 1e-4),
    "densenet121": (8, 3e-4),
}
# These families have no member under 86 million parameters, so they run with fewer blocks.
SHORTENED = {"vit_b32": {"depth": 2}, "vig_b": {"neighbours": (2, 2)}}


def digits(size):
    data = load_digits()
    rows = np.concatenate([np.flatnonzero(data.target == c)[:3] for c in range(CLASSES)])
    images = data.images[rows].repeat(size // 8, axis=1).repeat(size // 8, axis=2)
    return (images[..., None].repeat(3, axis=3) / 8 - 1).astype("f"), data.target[rows]


@pytest.mark.parametrize("name", FAMILIES)
def test_overfits_a_batch_with_gcr(name):
    size, rate = FAMILIES[name]
    images, labels = digits(size)
    backbone = create_model(name, CLASSES).clone(**SHORTENED.get(name, {}))
    model = with_taps(backbone, backbone.default_taps)
    optimiser = optax.flatten(optax.adam(rate))

    def objective(params, state, key):
        (logits, features), state = model.apply(
            {"params": params, **state},
            images,
            train=True,
            rngs={"dropout": key},
            mutable=["batch_stats"],
        )
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        graphs = gcr_loss(features, logits, labels).loss
        return entropy + graphs, (state, entropy, graphs, logits.argmax(axis=1))

    @functools.partial(jax.jit, donate_argnums=(0, 1, 2))
    def step(params, state, moments, index):
        gradients, (state, *metrics) = jax.grad(objective, has_aux=True)(
            params, state, jax.random.key(index)
        )
        updates, moments = optimiser.update(gradients, moments)
        return optax.apply_updates(params, updates), state, moments, metrics

    # This generator compiles much faster than the default, for hundreds of parameters.
    state = jax.jit(model.init)(jax.random.key(0, impl="unsafe_rbg"), images)
    params = state.pop("params")
    moments = jax.jit(optimiser.init)(params)
    graph_losses = []
    for index in range(150):
        params, state, moments, (entropy, graphs, predicted) = step(params, state, moments, index)
        graph_losses.append(float(graphs))
        # The graph loss first rises, as the predictions that it must match grow sharper.
        if entropy < 0.1 and graph_losses[-1] < graph_losses[0]:
            break
    assert entropy < 0.1
    np.testing.assert_array_equal(predicted, labels)
    assert 0 < graph_losses[-1] < graph_losses[0]
