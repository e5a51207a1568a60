"""Each data set's default input: size, augmentation and pixel statistics."""

import contextlib
import dataclasses
from typing import NamedTuple

from graphprompt.config.schema import Augmentation, DataConfig
from graphprompt.data.augment import Augment, CentreCrop, Deit, RandomCrop, Warp
from graphprompt.data.examples import Dataset
from graphprompt.data.images import UnreadableImage
from graphprompt.data.own import OwnAugment
from graphprompt.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing


class _Recipe(NamedTuple):
    size: int
    augmentation: Augmentation
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


_PROTOCOL = _Recipe(224, "random_crop")
_IMAGENET = Preprocessing(224, resize=256)
_PHOTOS = _Recipe(64, "random_crop")
_RECIPES = {
    "digits": _Recipe(8, "digits", (0.305,) * 3, (0.376,) * 3),
    "cifar10": _Recipe(32, "cifar", (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar100": _Recipe(
        32, "cifar", (0.507075, 0.486549, 0.440918), (0.267334, 0.256438, 0.276150)
    ),
    "fashion_mnist": _Recipe(28, "pad_crop", (0.2860,) * 3, (0.3530,) * 3),
    "tiny_imagenet": _Recipe(
        64, "pad_crop", (0.4816396, 0.44874296, 0.3988555), (0.22924888, 0.2262128, 0.22626047)
    ),
    "cats_vs_dogs": _PHOTOS,
    "imagenet": _Recipe(224, "deit"),
    **dict.fromkeys(["imagenet100", "cub", "stanford_cars", "aircraft", "herbarium19"], _PROTOCOL),
    "caltech_birds2011": _PROTOCOL,
    # TFDS sets of characters, which a flip would turn into something else.
    **dict.fromkeys(["mnist", "kmnist", "emnist"], _Recipe(28, "digits")),
    "svhn_cropped": _Recipe(32, "digits"),
}


def pipeline(
    dataset: Dataset,
    data: DataConfig,
    *,
    pretrained: bool | Preprocessing,
    stored: Preprocessing | None = None,
) -> tuple[Preprocessing, Augment]:
    """Returns the evaluation preprocessing and the training augmentation for a data set.

    `data.image_size`, `data.fit` and `data.augmentation` override the data set's defaults.

    Args:
        pretrained: The input that a pretrained model expects; True means ImageNet's, and False that
            the model is not pretrained. A pretrained model gets the category-discovery protocol's
            augmentation by default, except that digits are never flipped.
        stored: The evaluation preprocessing that an existing run began with, and must keep.
    """
    recipe = _RECIPES.get(dataset.name) or (_PROTOCOL if pretrained else _fitted_recipe(dataset))
    if pretrained:
        recipe = recipe if recipe.augmentation == "digits" else _PROTOCOL
        own = _IMAGENET if pretrained is True else pretrained
    else:
        own = Preprocessing(recipe.size, recipe.mean, recipe.std)
    size = data.image_size or own.image_size
    if not pretrained and dataset.name == "tiny_imagenet" and size > recipe.size:
        recipe = recipe._replace(augmentation="resize_crop")
    name = data.augmentation or recipe.augmentation

    # Evaluation shows objects at the same scale as training, unless the pretrained model specifies
    # its own resizing.
    framing = recipe.augmentation if name == "none" or ":" in name else name
    has_margin = framing in ("resize_crop", "random_crop", "rotate", "deit")
    roomy = resize = size * 256 // 224 if has_margin else size
    if data.fit in ("pad", "stretch"):
        resize = size
    elif pretrained and has_margin:
        resize = size * (own.resize or own.image_size) // own.image_size
    interpolation = "bilinear" if framing == "resize_crop" else own.interpolation
    evaluation = stored or Preprocessing(
        size, own.mean, own.std, resize, interpolation, data.fit or own.fit
    )
    if ":" in name:
        return evaluation, OwnAugment.checked(name, evaluation, dataset.train.images)
    preprocessing = dataclasses.replace(evaluation, resize=max(roomy, evaluation.resize or size))
    augments: dict[str, Augment] = {
        "none": CentreCrop(evaluation),
        "digits": Warp(preprocessing),
        "cifar": RandomCrop(preprocessing, padding=size // 8, degrees=15),
        "pad_crop": RandomCrop(preprocessing, padding=size // 8),
        "resize_crop": RandomCrop(preprocessing, padding=size // 14),
        "random_crop": RandomCrop(preprocessing),
        "rotate": RandomCrop(preprocessing, degrees=180),
        "deit": Deit(preprocessing),
    }
    return evaluation, augments[name]


def _fitted_recipe(dataset: Dataset) -> _Recipe:
    """Chooses a recipe from a sample of the images.

    Small square images keep their size; anything else is treated as photographs.
    """
    sides: set[int] = set()
    images = dataset.train.images
    for index in range(0, len(images), max(len(images) // 8, 1)):
        with contextlib.suppress(UnreadableImage):
            sides.update(images[index].shape[:2])
        if len(sides) > 1:
            break
    return _Recipe(min(sides), "pad_crop") if len(sides) == 1 and min(sides) <= 128 else _PHOTOS
