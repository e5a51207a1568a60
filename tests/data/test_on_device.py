"""Views made on the devices are those that Pillow makes on the host."""

import jax
import numpy as np
import pytest

from graphprompt.config.schema import DataConfig
from graphprompt.data import (
    Dataset,
    Examples,
    Preprocessing,
    pipeline,
    shuffle_sampler,
    train_batches,
)
from graphprompt.data.augment import RandomCrop
from graphprompt.data.on_device import hold_images


def noise(*shapes):
    random = np.random.default_rng(0)
    images = [random.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]
    return Examples(images, np.arange(len(images)), [str(index) for index in range(len(images))])


def augmentation(examples, name, size):
    data = DataConfig(augmentation=name, image_size=size)
    return pipeline(Dataset("cifar10", (), examples), data, pretrained=False)[1]


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [
        ("cifar", (32, 32), 32),  # GCR on CIFAR
        ("random_crop", (32, 32), 224),  # PromptCAL on CIFAR
        ("rotate", (32, 32), 28),
        ("resize_crop", (20, 20), 57),
        ("cifar", (45, 70), 17),
        ("none", (31, 24), 40),
    ],
)
def test_the_devices_make_the_hosts_views_bit_for_bit(name, shape, size):
    examples = noise(*[shape] * 16)
    augment, sampler = augmentation(examples, name, size), shuffle_sampler(examples.labels, 16, 0)
    held = hold_images(examples, augment, True)
    options = {"seed": 3, "start": 5, "stop": 8, "views": 2, "shard": (1, 2)}
    render = jax.jit(held.render)
    for host, device in zip(
        train_batches(examples, sampler, augment, **options),
        train_batches(examples, sampler, augment, held=held, **options),
        strict=True,
    ):
        device["images"] = np.asarray(render(held.held, device["indices"], device.pop("choices")))
        np.testing.assert_equal(device, host)


def test_the_products_are_exact_in_bfloat16(monkeypatch):
    examples = noise((32, 32))
    held = hold_images(examples, augmentation(examples, "random_crop", 56), True)
    arguments = held.held, np.array([0]), held.choose(np.full((1, 1, 4), 0.3))
    expected, einsum = jax.jit(held.render)(*arguments), jax.numpy.einsum

    def as_on_a_tpu(subscripts, *factors):
        return einsum(subscripts, *(x.astype("bfloat16").astype("float32") for x in factors))

    monkeypatch.setattr(jax.numpy, "einsum", as_on_a_tpu)
    np.testing.assert_array_equal(jax.jit(lambda *x: held.render(*x))(*arguments), expected)


def test_auto_holds_small_images_on_an_accelerator_only(monkeypatch):
    small, large = noise((32, 32)), noise((200, 200))
    augment = augmentation(small, "cifar", 32)
    assert hold_images(small, augment, "auto") is None
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert hold_images(small, augment, "auto")
    assert hold_images(small, augment, False) is None
    assert hold_images(large, augment, "auto") is None
    assert hold_images(large, augment, True)


@pytest.mark.parametrize(("name", "reason"), [("deit", "does more than"), ("cifar", "differ in")])
def test_what_cannot_be_held_is_left_to_the_host_with_the_reason(name, reason):
    examples = noise((32, 32), (32, 33))
    with pytest.warns(UserWarning, match=reason):
        assert hold_images(examples, augmentation(examples, name, 32), True) is None


def test_images_that_are_padded_to_squares_are_left_to_the_host():
    with pytest.warns(UserWarning, match="padded"):
        assert hold_images(noise((20, 32)), RandomCrop(Preprocessing(32, fit="pad")), True) is None
