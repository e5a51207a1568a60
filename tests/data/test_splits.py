import numpy as np
import pytest

from graphprompt.config.schema import DataConfig, SplitConfig
from graphprompt.data import classification_split, concatenate, discovery_split, load_dataset
from graphprompt.data.splits import published_classes
from graphprompt.runtime.errors import UserError


def discover(dataset, data=None, **split):
    return discovery_split(dataset, DataConfig(**(data or {})), SplitConfig(**split))


def positions(examples):
    return np.array([int(name) for name in examples.names])


def test_take_and_concatenate_keep_images_labels_and_names_together():
    digits = load_dataset(DataConfig()).train
    odd = digits.take(np.arange(len(digits)) % 2 == 1)
    both = concatenate(odd.take([2, 0]), digits.take([]), digits.take([-1]))
    for place, index in enumerate([5, 1, 1796]):
        assert (both.names[place], both.labels[place]) == (
            digits.names[index],
            digits.labels[index],
        )
        np.testing.assert_array_equal(both.images[place], digits.images[index])
    with pytest.raises(ValueError, match="one label"):
        both.with_labels([1, 2])


def test_the_draw_starts_as_published(make_dataset):
    dataset = make_dataset(np.repeat(np.arange(10), 5000), "cifar10")
    first_five = discover(dataset, labelled_fraction=5 / 25000).train.labels
    assert set(np.flatnonzero(first_five >= 0)) == {14149, 8946, 22378, 12162, 4879}
    assert "12,500 labelled and 37,500 unlabelled" in discover(dataset).description


@pytest.mark.parametrize(
    ("setting", "known", "labelled", "first"),
    [
        (None, 80, 20000, "c0"),
        ("C50-L10", 50, 2500, "c26"),
        ("C25-L50", 25, 6250, "c26"),
        ("C10-L50", 10, 2500, "c18"),
    ],
)
def test_cifar100_settings(make_dataset, setting, known, labelled, first):
    split = discover(make_dataset(np.arange(50000) % 100, "cifar100"), setting=setting)
    assert (split.num_known, split.class_names[0]) == (known, first)
    assert np.sum(split.train.labels >= 0) == labelled
    assert split.train.labels.max() == known - 1


@pytest.mark.parametrize(
    ("name", "classes", "known"),
    [
        ("cub", 200, 100),
        ("aircraft", 100, 50),
        ("stanford_cars", 196, 98),
        ("herbarium19", 683, 341),
    ],
)
def test_labels_are_positions_in_the_published_lists(make_dataset, name, classes, known):
    labels = np.arange(3 * classes) % classes
    split = discover(make_dataset(labels, name, test=labels[::-1]))
    order = np.array(published_classes()[name]["known"] + published_classes()[name]["novel"])
    assert split.num_known == known
    np.testing.assert_array_equal(order[split.truth], labels)
    np.testing.assert_array_equal(order[split.test.labels], labels[::-1])
    assert list(split.class_names) == [f"c{label}" for label in order]
    shown = split.train.labels >= 0
    np.testing.assert_array_equal(split.train.labels[shown], split.truth[shown])


def test_a_partial_benchmark_knows_its_first_half(make_dataset):
    split = discover(make_dataset(np.arange(200) % 20, "cub"))
    assert split.class_names[: split.num_known] == tuple(f"c{label}" for label in range(10))


def test_the_inductive_split_continues_the_generator_by_original_class(make_dataset):
    labels = np.random.default_rng(0).integers(0, 200, 6000)
    known = np.flatnonzero(np.isin(labels, published_classes()["cub"]["known"]))
    rng = np.random.RandomState(0)
    labelled = np.sort(rng.choice(known, len(known) // 2, replace=False))
    expected = []
    for part in (labelled, np.setdiff1d(np.arange(6000), labelled)):
        for label in sorted(set(labels[part])):
            members = part[labels[part] == label]
            expected += list(rng.choice(members, len(members) // 10, replace=False))

    split = discover(make_dataset(labels, "cub", test=labels[:9]), protocol="inductive")
    assert list(positions(split.validation)) == sorted(expected)
    assert len(split.train) == len(split.truth) == 6000 - len(expected)
    np.testing.assert_array_equal(split.validation.labels >= 0, np.isin(sorted(expected), labelled))


def test_hidden_labels_move_neither_validation_nor_fingerprint(make_dataset):
    labels = np.arange(400) % 10
    data = {"validation_fraction": 0.2, "limit": 300}
    split = discover(make_dataset(labels), data)
    novel = labels >= 5
    labels[novel] = np.random.default_rng(0).permutation(labels[novel])
    permuted = discover(make_dataset(labels), data)
    assert not np.array_equal(split.truth, permuted.truth)
    assert split.fingerprint == permuted.fingerprint
    assert split.validation.names == permuted.validation.names
    assert len(split.train) + len(split.validation) == 300
    assert abs(len(split.validation) - 60) <= 3
    assert set(split.validation.labels) == {-1, 0, 1, 2, 3, 4}


def test_the_fingerprint_tells_splits_apart(make_dataset):
    dataset = make_dataset(np.arange(400) % 10)
    splits = [
        discover(dataset),
        discover(dataset, known_fraction=0.3),
        discover(dataset, labelled_fraction=0.2),
        discover(dataset, {"limit": 399}),
        discover(dataset, {"validation_fraction": 0.1}),
        discover(dataset, protocol="inductive"),
    ]
    assert len({split.fingerprint for split in splits}) == len(splits)


def test_a_partly_labelled_folder_keeps_its_labels_unless_a_fraction_is_set(make_dataset):
    labels = np.arange(400) % 4 - 1
    split = discover(make_dataset(labels))
    assert split.num_known == 3
    np.testing.assert_array_equal(split.train.labels, labels)
    fewer = discover(make_dataset(labels), labelled_fraction=0.41)
    assert np.sum(fewer.train.labels >= 0) == 123  # 0.41 * 300 is just below 123 in floats
    np.testing.assert_array_equal(fewer.truth, labels)
    assert discover(make_dataset([-1] * 5)).num_known == 0


def test_digits():
    dataset = load_dataset(DataConfig())
    assert "5 known of 10 classes, 450 labelled and 1,347" in discover(dataset).description
    split = classification_split(dataset, DataConfig())
    assert (len(split.train), len(split.test), split.validation) == (1438, 359, None)
    assert not set(split.train.names) & set(split.test.names)
    fifths = np.bincount(dataset.train.labels) / 5
    np.testing.assert_allclose(np.bincount(split.test.labels), fifths, atol=0.5)
    assert classification_split(dataset, DataConfig(limit=99)).test.names == split.test.names


def test_classification_limits_validates_and_drops_unlabelled_images(make_dataset):
    dataset = make_dataset(np.repeat([-1, 0, 1], 100), test=np.repeat([0, 1, -1], 50))
    data = DataConfig(limit=100, test_limit=20, validation_fraction=0.2)
    split = classification_split(dataset, data)
    assert [len(part) for part in split[:3]] == [80, 20, 20]
    assert all(set(part.labels) == {0, 1} for part in split[:3])
    assert not set(split.train.names) & set(split.validation.names)
    assert (split.test_name, len(split.test)) == ("subset of the test set", 20)


def test_impossible_splits_are_explained(make_dataset):
    with pytest.raises(UserError, match="cifar100 only"):
        discover(make_dataset([0, 1]), setting="C50-L10")
    with pytest.raises(UserError, match="fixes both"):
        discover(make_dataset(np.arange(100), "cifar100"), setting="C50-L10", known_fraction=0.2)
    with pytest.raises(UserError, match="has a label"):
        classification_split(make_dataset([-1, -1]), DataConfig())
    with pytest.raises(UserError, match="too few"):
        classification_split(make_dataset([0, 1]), DataConfig())
    with pytest.raises(UserError, match="holds out none"):
        classification_split(make_dataset([0, 1], test=[0]), DataConfig(validation_fraction=0.1))


def test_hiding_labels_keeps_the_same_labelled_and_held_out_images_in_every_mode(make_dataset):
    dataset = make_dataset(np.repeat([-1, 0, 1, 2], [30, 100, 50, 5]))
    data = DataConfig(validation_fraction=0.25)
    dropped, kept = (classification_split(dataset, data, 0.1, keep) for keep in (False, True))
    assert np.bincount(dropped.train.labels).tolist() == [6, 3, 1]
    assert kept.train.take(kept.train.labels >= 0).names == dropped.train.names
    assert (kept.test.names, kept.validation.names) == (
        dropped.test.names,
        dropped.validation.names,
    )
    assert np.bincount(kept.truth + 1).tolist() == [30, 60, 30, 3]
    np.testing.assert_array_equal(kept.truth, dataset.train.labels[positions(kept.train)])
    limited = classification_split(dataset, DataConfig(limit=20), None, True).train
    assert ((limited.labels >= 0).sum(), len(limited)) == (20, 40)
