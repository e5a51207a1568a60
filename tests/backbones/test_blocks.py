"""Behaviour that neither a parameter count nor a PyTorch library can vouch for."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from gcr_jax import create_model, global_batch
from gcr_jax.backbones import mobilevit
from gcr_jax.backbones.mae import MaskedAutoencoder
from gcr_jax.backbones.resnet import StochasticBlock
from gcr_jax.backbones.swin import SwinBlock
from gcr_jax.backbones.vig import max_relative


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


def random_variables(module, *inputs):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda s: rng.normal(0, 0.3, s.shape).astype("f"), shapes)
    return variables | {"batch_stats": jax.tree.map(abs, variables.get("batch_stats", {}))}


def training(module, variables):
    def run(x, seed):
        rngs = {"dropout": jax.random.key(seed)}
        return module.apply(variables, x, rngs=rngs, mutable=["batch_stats"])

    return run


@pytest.mark.parametrize(
    "block",
    [nn.remat(StochasticBlock)(32, 1, True, True, 0.5), nn.remat(SwinBlock)(False, 0.5, True)],
    ids=["stochastic depth", "drop-path"],
)
def test_random_depth_is_the_same_on_one_and_four_devices(block):
    x = normal(8, 2, 2, 32)
    run = training(block, random_variables(block, x))

    def on_device(x, seed):
        with global_batch("devices"):
            return run(x, seed)

    step = jax.pmap(on_device, "devices", in_axes=(0, None), out_axes=(0, None))
    dropped = []
    for seed in range(6):
        one, four = (jax.device_get(step(x.reshape(d, -1, 2, 2, 32), seed)) for d in (1, 4))
        for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(four), strict=True):
            np.testing.assert_allclose(a.ravel(), b.ravel(), atol=1e-4)
        dropped.append((one[0][0] == x).all(axis=(1, 2, 3)))
    assert 0 < np.mean(dropped) < 1
    whole_batch = all(len(set(rows)) == 1 for rows in dropped)
    assert whole_batch == isinstance(block, StochasticBlock)


def test_stochastic_depth_leaves_a_dropped_branch_untouched():
    x, block = normal(4, 2, 2, 3), StochasticBlock(3, 1, True, True, 0.75)
    variables = random_variables(block, x)
    y, state = jax.jit(jax.vmap(training(block, variables), (None, 0)))(x, np.arange(200))
    dropped = (np.asarray(y) == x).all(axis=(1, 2, 3, 4))
    assert dropped.mean() == pytest.approx(0.25, abs=0.1)
    old = jax.tree.leaves(variables["batch_stats"])
    for before, after in zip(old, jax.tree.leaves(state), strict=True):
        np.testing.assert_array_equal((np.asarray(after) == before).all(axis=1), dropped)


def test_stochastic_depth_scales_the_branch_at_test_time():
    x, block = normal(4, 2, 2, 3), StochasticBlock(3, 1, True, False)
    variables = random_variables(block, x)
    whole, scaled = (jax.jit(block.clone(survival=p).apply)(variables, x) - x for p in (1, 0.75))
    assert abs(whole).max() > 0.1
    np.testing.assert_allclose(scaled, 0.75 * whole, atol=1e-6)


def test_mobilevit_groups_pixels_by_their_place_in_a_patch():
    x = normal(1, 3, 4, 2)
    sequences = jax.jit(mobilevit.unfold)(x)
    padded = np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = [padded[0, i::2, j::2].reshape(4, 2) for i in (0, 1) for j in (0, 1)]
    np.testing.assert_array_equal(sequences[0], expected)
    np.testing.assert_array_equal(jax.jit(lambda s: mobilevit.fold(s, 3, 4))(sequences), x)


def test_vig_takes_every_rth_nearest_node():
    nodes = normal(12, 5)
    unit = nodes / np.linalg.norm(nodes, axis=1, keepdims=True)
    ranked = np.linalg.norm(unit[:, None] - unit, axis=2).argsort(axis=1)
    expected = (nodes[ranked[:, [0, 2, 4]]] - nodes[:, None]).max(axis=1)
    actual = jax.jit(lambda x: max_relative(x, k=3, dilation=2))(nodes[None])
    np.testing.assert_allclose(actual[0], expected, atol=1e-6)


MAE_SIZES = {"width": 8, "depth": 1, "heads": 2}


def test_the_autoencoder_and_the_classifier_share_an_encoder():
    images, key = normal(1, 8, 8, 3), jax.random.key(0)
    autoencoder = MaskedAutoencoder(**MAE_SIZES, decoder_depth=1)
    pretrained = jax.eval_shape(autoencoder.init, key, images, normal(1, 16))
    classifier = jax.eval_shape(create_model("mae_tiny", 3, **MAE_SIZES).init, key, images)
    assert pretrained["params"]["encoder"] == classifier["params"]["encoder"]
    assert set(classifier["params"]) == {"encoder", "head"}


def test_the_autoencoder_scores_hidden_patches_from_visible_ones():
    model = MaskedAutoencoder(**MAE_SIZES, decoder_depth=1)
    image, noise = normal(1, 4, 4, 1), np.array([[0.5, 0.1, 0.9, 0.7]])  # top right is visible
    variables = random_variables(model, image, noise)
    hidden = np.ones_like(image, bool)
    hidden[:, :2, 2:] = False

    # Were a hidden pixel to reach the encoder, the loss would not be this exact parabola in it.
    curvature = jax.jit(jax.hessian(lambda x: model.apply(variables, x, noise)[0]))(image)
    among_hidden = np.asarray(curvature)[hidden][:, hidden]
    np.testing.assert_allclose(among_hidden, 2 / 12 * np.eye(12), atol=1e-6)

    variables["params"]["decoder_head"] = jax.tree.map(
        np.zeros_like, variables["params"]["decoder_head"]
    )
    loss = jax.jit(model.apply)(variables, image, noise)
    np.testing.assert_allclose(loss, [np.square(image[hidden]).mean()], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "patches", "message"),
    [
        ({"mask_ratio": 1}, 4, "mask_ratio must lie between 0 and 1"),
        ({"mask_ratio": 0.95}, 4, "leaves 0 of 4 patches visible"),
        ({}, 5, r"noise must have shape \(1, 4\)"),
    ],
)
def test_autoencoder_errors(options, patches, message):
    with pytest.raises(ValueError, match=message):
        random_variables(MaskedAutoencoder(**options), normal(1, 4, 4, 1), normal(1, patches))
