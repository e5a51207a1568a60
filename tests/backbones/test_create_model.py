"""Options, errors and warnings of `create_model` and of the models that it returns."""

import warnings

import jax
import numpy as np
import pytest

from gcr_jax import create_model, list_taps
from gcr_jax.backbones.registry import options_for


def shapes(model, shape, dtype="float32"):
    return jax.eval_shape(model.init, jax.random.key(0), jax.ShapeDtypeStruct(shape, dtype))


@pytest.mark.parametrize(
    ("name", "classes", "options", "message"),
    [
        ("ResNet-18", 10, {}, "Did you mean resnet18"),
        ("resnet18", 10, {"stems": "cifar"}, "no option 'stems'. Did you mean stem"),
        ("vit_b16", 10, {"stem": "cifar"}, "The options are: dtype, remat"),
        ("resnet18", 10, {"stem": "big"}, "'cifar' or 'imagenet'"),
        ("resnet18", 0, {}, "num_classes must be a positive integer"),
        ("resnet18", 2.5, {}, "num_classes must be a positive integer"),
        ("resnet18", 10, {"dtype": "int8"}, "floating-point type"),
        ("resnet18", 10, {"dtype": "bf16"}, "floating-point type"),
        ("resnet18", 10, {"remat": "no"}, "remat must be True or False"),
        ("small_cnn", 10, {"width": -1}, "width must be a positive integer"),
        ("swin_t", 10, {"drop_path": 1}, r"drop_path must be a number in \[0, 1\)"),
        ("mae_tiny", 10, {"width": 10}, "multiple of heads"),
    ],
)
def test_bad_arguments(name, classes, options, message):
    with pytest.raises(ValueError, match=message):
        create_model(name, classes, **options)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("small_cnn", (32, 32, 3), "float32", "Add the missing axis"),
        ("small_cnn", (2, 3, 32, 32), "float32", "move the channels last"),
        ("small_cnn", (2, 32, 32, 3), "uint8", "floating-point images"),
        ("small_cnn", (2, 4, 32, 3), "float32", "at least 8 px"),
        ("vit_b16", (2, 40, 40, 3), "float32", "a multiple of 16"),
        ("swin_t", (2, 48, 48, 3), "float32", "a multiple of 32"),
    ],
)
def test_bad_images(name, shape, dtype, message):
    with pytest.raises(ValueError, match=message):
        shapes(create_model(name, 10), shape, dtype)


def test_learned_positions_fix_the_image_size():
    model = create_model("mae_tiny", 10, depth=1)
    variables = shapes(model, (1, 8, 8, 3))
    with pytest.raises(ValueError, match="the size that the model was initialised with"):
        jax.eval_shape(model.apply, variables, np.zeros((1, 16, 16, 3), "f"))


def test_swin_has_the_same_parameters_at_every_size():
    model = create_model("swin_t", 10).clone(depths=(1, 1))
    assert shapes(model, (1, 32, 32, 3)) == shapes(model, (1, 64, 96, 3))


@pytest.mark.parametrize(
    ("stem", "size", "remedy"),
    [
        ("cifar", 224, "imagenet"),
        ("imagenet", 32, "cifar"),
        ("imagenet", 64, "cifar"),
        ("cifar", 64, None),
        ("imagenet", 224, None),
    ],
)
def test_only_the_wrong_stem_warns(stem, size, remedy):
    model = create_model("resnet18", 10, stem=stem).clone(depths=(1,))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        shapes(model, (1, size, size, 3))
    advice = [str(warning.message).rpartition("stem=")[2] for warning in caught]
    assert advice == ([f"{remedy!r}."] if remedy else [])


@pytest.mark.parametrize(
    ("name", "tap", "side"),
    [
        ("resnet18", "stage4", 7),
        ("mobilenet", "stage4", 7),
        ("shufflenet", "stage3", 7),
        ("squeezenet", "fire9", 14),
        pytest.param("googlenet", "inception5b", 7, marks=pytest.mark.slow),
        pytest.param("densenet121", "features", 7, marks=pytest.mark.slow),
    ],
)
def test_at_224_px_a_cnn_ends_in_the_map_of_its_original(name, tap, side):
    model = create_model(name, 10, **options_for(name, 224))
    images = jax.ShapeDtypeStruct((1, 224, 224, 3), "float32")
    assert list_taps(model, images)[tap].shape[1:3] == (
        side,
        side,
    )


def test_init_returns_no_taps():
    assert set(shapes(create_model("small_cnn", 10), (1, 8, 8, 3))) == {"params", "batch_stats"}


# One model for each class that wraps its blocks; fewer blocks where a field allows.
SHORT = {
    "small_cnn": {},
    "stochastic_resnet18": {"depths": (1, 1)},
    "mae_tiny": {"depth": 1},
    "ceit": {"depth": 1},
    "swin_t": {"depths": (2,)},
    "iformer_s": {"widths": (96,), "heads": ((1,),)},
    "vig_b": {"neighbours": (2,)},
}
LONG = ["mobilenet", "shufflenet", "squeezenet", "googlenet", "densenet121", "mobilevit_xxs"]


@pytest.mark.parametrize("name", [*SHORT, *(pytest.param(n, marks=pytest.mark.slow) for n in LONG)])
def test_remat_keeps_the_variables_and_taps(name):
    def trace(remat):
        model = create_model(name, 3, remat=remat).clone(**SHORT.get(name, {}))
        return jax.make_jaxpr(
            lambda x: model.apply({}, x, rngs=jax.random.key(0), mutable=True), return_shape=True
        )(np.zeros((2, 32, 32, 3), "f"))

    (plain, expected), (recomputed, actual) = trace(False), trace(True)
    assert actual == expected
    assert not any("remat" in step.primitive.name for step in plain.eqns)
    assert any("remat" in step.primitive.name for step in recomputed.eqns)
