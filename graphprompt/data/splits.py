"""Training, validation and test parts. No split depends on the training seed.

Every draw uses NumPy's legacy `RandomState`, whose streams will never change.
"""

import hashlib
import importlib.resources
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphprompt.config.schema import DataConfig, SplitConfig
from graphprompt.data.examples import Dataset, Examples, concatenate
from graphprompt.runtime.errors import UserError, unknown

# Seed 0 is reserved for the published protocol's choice of labelled images.
_SUBSET_SEED, _TEST_SEED, _VALIDATION_SEED, _HIDDEN_SEED = 1, 2, 3, 4
_HOLD_OUT = "To test on a fifth of the training images instead, set data.hold_out_test=true."


class ClassificationSplit(NamedTuple):
    """The parts of a supervised run. `test_name` describes the test images for the user.

    `truth` has the labels of `train` before any were hidden, for scoring only.
    """

    train: Examples
    validation: Examples | None
    test: Examples
    test_name: str
    truth: np.ndarray


class DiscoverySplit(NamedTuple):
    """The parts of a category-discovery run. Known classes are 0 to `num_known - 1`.

    Attributes:
        train: The training images. A hidden or missing label is -1.
        truth: The true labels of `train`, or -1 for an image that never had one. For scoring only.
        validation: The validation images, if any. A hidden or missing label is -1.
        test: The test images, if any, with their true labels.
        num_known: The number of known classes, which alone can have visible labels.
        class_names: The names of the known classes, followed by those of the novel classes.
        fingerprint: A hash of the images' names and visible labels in `train` and `validation`.
        description: A one-line summary of the split.
    """

    train: Examples
    truth: np.ndarray
    validation: Examples | None
    test: Examples | None
    num_known: int
    class_names: Sequence[str]
    fingerprint: str
    description: str


def published_classes() -> dict[str, Any]:
    """The `known` and `novel` classes of each benchmark that has a published list."""
    text = importlib.resources.files(__package__).joinpath("class_splits.json").read_text("utf-8")
    return {name: lists for name, lists in json.loads(text).items() if name != "about"}


def check_test_part(dataset: Dataset, data: DataConfig) -> None:
    """Refuses a benchmark that lacks its official test part, unless the config accepts that."""
    if dataset.test is None and dataset.missing_test and not data.hold_out_test:
        raise UserError(
            f"{dataset.name} is scored on its official test part, but {dataset.missing_test}. "
            f"Add it. {_HOLD_OUT}"
        )


def check_published_order(dataset: Dataset, split: SplitConfig) -> None:
    """Refuses CUB in an order that cannot give the published split, unless the config has its own.

    TFDS's CUB gets the name `cub` only when its order is known.
    """
    is_own = split.known_classes or split.known_fraction is not None
    if dataset.name == "caltech_birds2011" and not is_own:
        raise UserError(
            "The published split of CUB needs the images' original order, which TFDS does not "
            "record. Copy CUB's images.txt beside the dataset_info.json of tfds:caltech_birds2011, "
            "and remove any graphprompt_index.json there. For a split that is not comparable with "
            "published results, set split.known_fraction=0.5 or split.known_classes."
        )


def classification_split(
    dataset: Dataset,
    data: DataConfig,
    labelled_fraction: float | None = None,
    keep_unlabelled: bool = False,
) -> ClassificationSplit:
    """Divides a data set into training, validation and test images.

    Without a test part, a stratified fifth of the labelled images is held out.

    Of each class's remaining training images, the fraction `labelled_fraction` keep their label,
    and always at least one. Unlabelled images are left out unless `keep_unlabelled`. `data.limit`
    then applies to them separately, so that they displace no labelled images.
    """
    train, test, test_name = _labelled(dataset.train), dataset.test, "test set"
    if not len(train):
        raise UserError(
            "None of the images has a label. Put each class's images in a sub-folder of its own."
        )
    if test is None:
        (train, test), test_name = _hold_out_fifth(train), "held-out fifth"
    test = _labelled(test)
    if data.test_limit and data.test_limit < len(test):
        test_name = f"subset of the {test_name}"
    train, validation = _subset(train, data.limit), None
    if data.validation_fraction:
        held = _validation_mask(train.labels, data.validation_fraction)
        train, validation = train.take(~held), train.take(held)
    if keep_unlabelled and (loose := dataset.train.labels < 0).any():
        train = concatenate(train, _subset(dataset.train.take(loose), data.limit))
    truth = train.labels
    if labelled_fraction is not None:
        hidden = labelled_share(truth, 1 - labelled_fraction, _HIDDEN_SEED)
        train = train.with_labels(np.where(hidden, -1, truth))
        if not keep_unlabelled:
            train, truth = train.take(~hidden), truth[~hidden]
    test = _subset(test, data.test_limit)
    return ClassificationSplit(train, validation, test, test_name, truth)


def discovery_split(dataset: Dataset, data: DataConfig, split: SplitConfig) -> DiscoverySplit:
    """Chooses the known classes and hides labels, as the published protocol does.

    Of the known classes' images, in the data set's order, those at the start of
    `RandomState(0).permutation` keep their labels. As in the published draw, the labelled positions
    then sum to 4,561,112 for CUB and to 8,193,408 for Cars. With `data.limit`, the draw is made
    within the subset.
    """
    pool, test, inductive = dataset.train, dataset.test, split.protocol == "inductive"
    as_given = bool(np.any(pool.labels < 0))
    order, num_known, fraction = _classes_and_fraction(dataset, split, as_given)
    if inductive and test is None:
        if dataset.missing_test and not data.hold_out_test:
            raise UserError(
                f"The inductive protocol scores the test set, but {dataset.missing_test}. "
                f"Add it, or use split.protocol=transductive. {_HOLD_OUT}"
            )
        pool, test = _hold_out_fifth(pool)
    pool = _subset(pool, data.limit)

    remap = np.append(np.argsort(order), -1).astype(np.int32)  # label -1 reads the last entry
    truth = remap[pool.labels]
    rng = np.random.RandomState(0)
    candidates = np.flatnonzero((truth >= 0) & (truth < num_known))
    drawn = candidates[rng.permutation(len(candidates))[: _floor(fraction * len(candidates))]]
    visible = np.full(len(pool), -1, np.int32)
    visible[drawn] = truth[drawn]

    held = np.zeros(len(pool), bool)
    if inductive:
        for part in (visible >= 0, visible < 0):
            for label in np.unique(pool.labels[part]):
                members = rng.permutation(np.flatnonzero(part & (pool.labels == label)))
                held[members[: _floor((data.validation_fraction or 0.1) * len(members))]] = True
    elif data.validation_fraction:
        held = _validation_mask(visible, data.validation_fraction)

    pool = pool.with_labels(visible)
    train, validation = pool.take(~held), pool.take(held) if held.any() else None
    if test is not None:
        test = _subset(_labelled(test), data.test_limit)
        test = test.with_labels(remap[test.labels])
    labelled = int(np.sum(train.labels >= 0))
    description = (
        f"{dataset.name}{f' {split.setting}' if split.setting else ''}, {split.protocol}: "
        f"{num_known} known of {len(order)} classes, {labelled:,} labelled and "
        f"{len(train) - labelled:,} unlabelled images"
        + (f", {len(validation):,} held out for validation" if validation else "")
    )
    fingerprint = hashlib.sha256(json.dumps(list(pool.names)).encode())
    fingerprint.update(visible.astype("<i4").tobytes() + held.tobytes())
    names = tuple(dataset.class_names[label] for label in order)
    digest = fingerprint.hexdigest()[:12]
    return DiscoverySplit(
        train, truth[~held], validation, test, num_known, names, digest, description
    )


def _classes_and_fraction(
    dataset: Dataset, split: SplitConfig, as_given: bool
) -> tuple[list[int], int, float]:
    """Returns the class ids with the known ones first, their number, and the labelled fraction.

    `as_given` means that the data has unlabelled images, so by default all its labels stay visible.
    """
    count, key = len(dataset.class_names), dataset.name
    order, num_known, fraction = list(range(count)), (count + 1) // 2, 0.5
    if as_given:
        num_known, fraction = int(dataset.train.labels.max()) + 1, 1.0
    elif (key, count) == ("cifar100", 100):
        num_known = 80
    if split.setting:
        if (key, count) != ("cifar100", 100):
            raise UserError(
                f"split.setting={split.setting} is defined for cifar100 only. "
                f"For {key}, set split.known_fraction and split.labelled_fraction."
            )
        if split.known_fraction is not None or split.labelled_fraction is not None:
            raise UserError(
                f"split.setting={split.setting} fixes both fractions. "
                "Remove it, or remove split.known_fraction and split.labelled_fraction."
            )
        classes, percent = split.setting.split("-L")
        key, fraction = f"cifar100_{classes.lower()}", int(percent) / 100
    # ImageNet-100's classes are already in the published order. A copy of a benchmark with classes
    # missing cannot use the published list.
    published = published_classes().get(key) if key != "imagenet100" else None
    if published and len(published["known"] + published["novel"]) == count:
        order, num_known = published["known"] + published["novel"], len(published["known"])
    if split.known_fraction is not None:
        num_known = _floor(split.known_fraction * count + 0.5)
    if split.labelled_fraction is not None:
        fraction = split.labelled_fraction
    if known := _listed_classes(dataset, split):
        order, num_known = known + sorted({*range(count)} - {*known}), len(known)
    return order, num_known, fraction


def _listed_classes(dataset: Dataset, split: SplitConfig) -> list[int]:
    """The ids of `split.known_classes`."""
    if split.known_classes and (split.setting or split.known_fraction is not None):
        raise UserError(
            "split.known_classes already says which classes are known. Remove it, or remove "
            "split.setting and split.known_fraction."
        )
    names = list(dataset.class_names)
    for name in split.known_classes:
        if name not in names:
            raise unknown("class in split.known_classes", name, names)
    return [names.index(name) for name in dict.fromkeys(split.known_classes)]


def labelled_share(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Returns a mask of a random `fraction` of each class's labelled images, but never all.

    Unlabelled images are never marked, and do not affect the draw.
    """
    chosen, known = np.zeros(len(labels), bool), labels >= 0
    chosen[known] = _stratified_mask(labels[known], fraction, seed)
    return chosen


def _floor(value: float) -> int:
    return int(value + 1e-9)  # 0.29 * 100 is 28.999...


def _labelled(examples: Examples) -> Examples:
    return examples if np.all(examples.labels >= 0) else examples.take(examples.labels >= 0)


def _subset(examples: Examples, limit: int | None) -> Examples:
    """At most `limit` examples in their order, chosen without reading labels."""
    if limit is None or limit >= len(examples):
        return examples
    chosen = np.random.RandomState(_SUBSET_SEED).permutation(len(examples))[:limit]
    return examples.take(np.sort(chosen))


def _stratified_mask(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks a random `fraction` of each label's positions, rounded, but never all of them."""
    rng, held = np.random.RandomState(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        held[members[: min(_floor(fraction * len(members) + 0.5), len(members) - 1)]] = True
    return held


def _validation_mask(labels: np.ndarray, fraction: float) -> np.ndarray:
    held = _stratified_mask(labels, fraction, _VALIDATION_SEED)
    if not held.any():
        raise UserError(
            f"data.validation_fraction={fraction} holds out none of the {len(labels)} training "
            "images, as their classes are too small. Raise it, or set it to 0."
        )
    return held


def _hold_out_fifth(examples: Examples) -> tuple[Examples, Examples]:
    held = _stratified_mask(examples.labels, 0.2, _TEST_SEED) & (examples.labels >= 0)
    if not held.any():
        raise UserError(
            "There is no test part, and too few labelled images to hold out a fifth. "
            "Give at least one class 3 images, or add a test/ folder beside train/."
        )
    return examples.take(~held), examples.take(held)
