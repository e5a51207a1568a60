import dataclasses
import json
import typing

import jax
import numpy as np
import pytest
from PIL import Image

from graphprompt.config.schema import Augmentation, DataConfig
from graphprompt.data import Dataset, Examples, Preprocessing, load_dataset, pipeline
from graphprompt.data.augment import Deit, RandomCrop, Warp
from graphprompt.data.randaugment import OPERATIONS, distort


def noise(height, width):
    return np.random.default_rng(0).integers(1, 256, (height, width, 3), np.uint8)


def views(name, shapes=((8, 8),), pretrained=False, **data):
    examples = Examples([noise(*s) for s in shapes], [0] * len(shapes), ["x"] * len(shapes))
    return pipeline(Dataset(name, ["a"], examples), DataConfig(**data), pretrained=pretrained)


def test_evaluation_is_a_resize_and_then_a_centre_crop():
    image = noise(75, 113)
    resized = np.asarray(Image.fromarray(image).resize((48, 32), Image.Resampling.BICUBIC))
    cropped = Preprocessing(28, resize=32)(image)
    np.testing.assert_allclose(cropped.astype(int), resized[2:30, 10:38], atol=1)


def test_preprocessing_survives_json_and_normalises_under_jit():
    preprocessing, _ = views("tiny_imagenet", image_size=224)
    assert Preprocessing.from_dict(json.loads(json.dumps(preprocessing.to_dict()))) == preprocessing
    image = noise(4, 4)
    expected = (image / 255 - preprocessing.mean) / preprocessing.std
    for normalised in (preprocessing.normalise(image), jax.jit(preprocessing.normalise)(image)):
        assert normalised.dtype == np.float32
        np.testing.assert_allclose(normalised, expected, atol=1e-5)


def test_defaults_follow_the_data_set():
    cifar, augment = views("cifar100")
    assert (cifar.image_size, cifar.mean[0]) == (32, 0.507075)
    assert augment == RandomCrop(cifar, padding=4, degrees=15)
    assert views("tiny_imagenet")[1].padding == 8
    tiny, augment = views("tiny_imagenet", image_size=224)
    assert (tiny.resize, tiny.interpolation, augment.padding) == (256, "bilinear", 16)
    assert isinstance(views("imagenet")[1], Deit)
    assert views("folder", [(20, 20), (20, 20)])[0].image_size == 20
    assert views("folder", [(20, 20), (20, 30)])[0].image_size == 64


def test_pretrained_backbones_get_the_protocols_input():
    protocol = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), resize=256)
    assert views("cifar10", pretrained=True) == (protocol, RandomCrop(protocol))
    assert views("cifar10", pretrained=True, augmentation="none")[0] == protocol
    assert views("cifar10", pretrained=True, image_size=56)[0].resize == 64
    assert isinstance(views("digits", pretrained=True)[1], Warp)


@pytest.mark.parametrize("name", typing.get_args(Augmentation))
@pytest.mark.parametrize("shape", [(16, 16), (1, 1), (1, 3000), (41, 23)])
def test_every_augmentation_takes_any_shape(name, shape):
    preprocessing, augment = views("folder", augmentation=name, image_size=16)
    rng, image = np.random.default_rng(0), noise(*shape)
    for view in [preprocessing(image), *(augment(image, rng) for _ in range(20))]:
        assert (view.shape, view.dtype) == ((16, 16, 3), np.uint8)
    np.testing.assert_array_equal(image, noise(*shape))


def test_padded_crops_are_exactly_the_shifts_and_their_mirrors():
    image, rng = noise(8, 8), np.random.default_rng(0)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    shifts = [padded[y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    _, augment = views("folder", augmentation="pad_crop")
    seen = {augment(image, rng).tobytes() for _ in range(300)}
    assert seen == {view[:, ::step].tobytes() for view in shifts for step in (1, -1)}


def test_a_warp_moves_pixels_by_the_stated_amounts():
    image = noise(8, 8)
    still = Warp(Preprocessing(8), degrees=0, zoom=0, shear=0, shift=0, noise=0)

    def extreme(**strength):
        return dataclasses.replace(still, **strength).apply(image[None], np.ones((1, still.draws)))[
            0
        ]

    np.testing.assert_array_equal(extreme(), image)
    np.testing.assert_array_equal(extreme(degrees=90), np.rot90(image))
    np.testing.assert_array_equal(
        extreme(shift=1 / 8), np.pad(image[1:, 1:], [(0, 1), (0, 1), (0, 0)])
    )
    grey = np.full((8, 8, 3), 128, np.uint8)
    noisy = dataclasses.replace(still, noise=0.1)(grey, np.random.default_rng(0))
    assert noisy.std() == pytest.approx(25.5, rel=0.2)


def test_digits_are_never_flipped_and_have_the_stated_statistics():
    dataset = load_dataset(DataConfig())
    preprocessing, augment = pipeline(dataset, DataConfig(), pretrained=False)
    normalised = preprocessing.normalise(dataset.train.images)
    assert (normalised.mean(), normalised.std()) == pytest.approx((0, 1), abs=0.01)
    left, rng = np.zeros((8, 8, 3), np.uint8), np.random.default_rng(0)
    left[:, :3] = 255
    for view in (augment(left, rng) for _ in range(100)):
        assert view[:, :4].mean() > view[:, 4:].mean()


def test_randaugments_operations_all_differ():
    picture = Image.fromarray(noise(64, 64) // 2 + 10)
    results = {distort(picture, name, 0.9, (0, 0, 0)).tobytes() for name in OPERATIONS}
    assert len(results - {picture.tobytes()}) == 15


@pytest.mark.parametrize("shape", [(10, 60), (60, 10), (1, 5000)])
@pytest.mark.parametrize("fit", ["pad", "stretch"])
def test_a_whole_image_keeps_both_ends(fit, shape):
    image = np.full((*shape, 3), 200, np.uint8)
    along = np.moveaxis(image, np.argmax(shape), 0)
    along[: len(along) // 6], along[-len(along) // 6 :] = (255, 0, 0), (0, 0, 255)
    dataset, data = Dataset("folder", (), None), DataConfig(image_size=32, fit=fit)
    preprocessing, augment = pipeline(dataset, data, pretrained=True)
    assert Preprocessing.from_dict(preprocessing.to_dict()) == preprocessing
    for view in (preprocessing(image), augment(image, np.random.default_rng(0))):
        colours = {tuple(pixel) for pixel in view.reshape(-1, 3).tolist()}
        assert view.shape == (32, 32, 3)
        assert {(255, 0, 0), (0, 0, 255), (200, 200, 200)} <= colours
    assert (preprocessing(image)[0, 0] == 200).all() == (fit == "pad")
