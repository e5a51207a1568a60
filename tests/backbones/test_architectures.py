"""Parameter counts and tap shapes of the PyTorch originals, checked by tracing alone."""

import jax
import jax.numpy as jnp
import pytest

from gcr_jax import create_model, list_models


def maps(*sides_and_widths):
    return [(side, side, width) for side, width in sides_and_widths]


def resnet(expansion=1):
    stages = [(32 >> i, expansion * 64 << i) for i in range(4)]
    return [*maps((32, 64), *stages), (512 * expansion,)]


def pyramid(sides, widths):
    return [*maps(*zip(sides, widths, strict=True)), (widths[-1],)]


def vit(patches, width):
    return [(patches, width), (patches + 1, width), (patches + 1, width), (width,)]


def swin(width):
    stages = [(3136, width), (784, 2 * width), (196, 4 * width), (49, 8 * width), (49, 8 * width)]
    return [*stages, (8 * width,)]


SQUEEZENET = [
    *maps((16, 96), (16, 128), (16, 128), (16, 256)),
    *maps((8, 256), (8, 256), (8, 384), (8, 384), (8, 512), (4, 512), (4, 512), (4, 10)),
]
GOOGLENET = [
    *maps((32, 192), (16, 192), (16, 256), (16, 480), (8, 480), (8, 512), (8, 512), (8, 512)),
    *maps((8, 528), (8, 832), (4, 832), (4, 832), (4, 1024)),
    *[(1024,)] * 2,
]
CEIT = [(56, 56, 32), (196, 192), (197, 192), (197, 192), (192,), (192,)]
MOBILEVIT, IFORMER = (112, 56, 28, 14, 7), (56, 56, 28, 14, 7)

# Name to image size, classes, parameters and the shapes of the default taps.
MODELS = {
    "small_cnn": (32, 10, 279_466, pyramid((16, 8, 4, 4, 4), (32, 64, 64, 128, 128))),
    "mobilenet": (32, 10, 3_223_178, pyramid((32, 16, 8, 4, 2), (64, 128, 256, 512, 1024))),
    "shufflenet": (32, 10, 925_618, pyramid((32, 16, 8, 4), (24, 240, 480, 960))),
    "squeezenet": (32, 10, 734_986, SQUEEZENET),
    "googlenet": (32, 10, 6_310_314, GOOGLENET),
    "resnet18": (32, 10, 11_173_962, resnet()),
    "resnet34": (32, 100, 21_328_292, resnet()),
    "resnet50": (32, 200, 23_910_152, resnet(4)),
    "resnet101": (32, 10, 42_512_970, resnet(4)),
    "resnext50": (32, 100, 14_788_772, resnet(4)),
    "resnext101": (32, 200, 25_508_104, resnet(4)),
    "densenet121": (32, 10, 6_956_298, pyramid((32, 4), (64, 1024))),
    "se_resnet18": (32, 100, 11_314_012, resnet()),
    "stochastic_resnet18": (32, 100, 11_224_932, resnet()),
    "vit_b16": (224, 200, 85_952_456, vit(196, 768)),
    "vit_b32": (224, 200, 87_609_032, vit(49, 768)),
    "ceit": (224, 200, 5_932_616, CEIT),
    "mobilevit_xxs": (224, 200, 1_074_216, pyramid(MOBILEVIT, (16, 24, 48, 64, 320))),
    "mobilevit_xs": (224, 200, 2_073_960, pyramid(MOBILEVIT, (32, 48, 64, 80, 384))),
    "mobilevit_s": (224, 200, 5_121_720, pyramid(MOBILEVIT, (32, 64, 96, 128, 640))),
    "swin_t": (224, 200, 27_673_154, swin(96)),
    "swin_s": (224, 200, 48_991_058, swin(96)),
    "swin_b": (224, 200, 86_948_224, swin(128)),
    "iformer_s": (224, 1000, 19_866_344, pyramid(IFORMER, (96, 96, 192, 320, 384))),
    "iformer_b": (224, 1000, 47_866_216, pyramid(IFORMER, (96, 96, 192, 384, 512))),
    "vig_b": (224, 1000, 86_841_832, [*maps(*[(14, 640)] * 5), (640,)]),
    "mae_tiny": (32, 10, 5_385_610, vit(256, 192)),
}

# Configs name taps, so the names are promised. Models not listed here have four stages.
FOUR_STAGES = "stem stage1 stage2 stage3 stage4 pool"
TAP_NAMES = {
    "shufflenet": "stem stage1 stage2 stage3 pool",
    "squeezenet": "stem fire2 fire3 fire4 pool4 fire5 fire6 fire7 fire8 pool8 fire9 class_map",
    "googlenet": "stem pool2 inception3a inception3b pool3 inception4a inception4b inception4c "
    "inception4d inception4e pool4 inception5a inception5b pool dropout",
    "densenet121": "stem features pool",
    "ceit": "stem patches tokens block12 readout pool",
    "vig_b": "stem block4 block8 block12 block16 pool",
    **dict.fromkeys(["vit_b16", "vit_b32", "mae_tiny"], "stem tokens block12 pool"),
}


def test_the_table_covers_every_model():
    assert list_models() == sorted(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_parameters_and_taps(name):
    size, classes, parameters, shapes = MODELS[name]
    model = create_model(name, classes, dtype="bfloat16")
    order = []

    def trace(images):
        # Applying to no variables creates them and sows the taps, all in one trace.
        logits, variables = model.apply({}, images, rngs=jax.random.key(0), mutable=True)
        order.extend(variables["taps"])
        return logits, variables

    logits, variables = jax.eval_shape(trace, jax.ShapeDtypeStruct((2, size, size, 3), "float32"))
    taps = variables.pop("taps")

    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters
    assert model.default_taps == tuple(TAP_NAMES.get(name, FOUR_STAGES).split())
    assert [taps[tap][0].shape for tap in model.default_taps] == [(2, *s) for s in shapes]
    assert tuple(order) == model.all_taps
    assert all(len(sown) == 1 for sown in taps.values())
    assert logits.shape == (2, classes)
    assert {leaf.dtype for leaf in jax.tree.leaves((logits, variables))} == {jnp.dtype("float32")}
    # A stray float32 constant would silently widen every later layer.
    assert all(taps[tap][0].dtype == jnp.bfloat16 for tap in order if tap != "class_map")
