import errno
import threading

import numpy as np
import pytest

from graphprompt.config.schema import DataConfig
from graphprompt.data import (
    Dataset,
    Examples,
    Preprocessing,
    class_balanced_sampler,
    eval_batches,
    half_labelled_sampler,
    image_files,
    pipeline,
    shuffle_sampler,
    train_batches,
)
from graphprompt.runtime.errors import TrainingError, UserError

LABELS = np.arange(50) % 10
IMAGES = np.random.default_rng(0).integers(1, 256, (50, 8, 8, 3), np.uint8)
EXAMPLES = Examples(IMAGES, LABELS, [str(index) for index in range(50)])


def batches(examples=EXAMPLES, augmentation="cifar", size=8, **options):
    data = DataConfig(augmentation=augmentation, image_size=8)
    _, augment = pipeline(Dataset("cifar10", (), examples), data, pretrained=False)
    sampler = shuffle_sampler(examples.labels, size, 0)
    options = {"seed": 0, "start": 0, "stop": 8} | options
    return train_batches(examples, sampler, augment, **options)


@pytest.mark.parametrize(
    "make",
    [shuffle_sampler, half_labelled_sampler, lambda *args: class_balanced_sampler(*args, 2)],
)
def test_samplers_are_pure_functions_of_seed_and_step(make):
    labels = LABELS - 1
    forward = [make(labels, 8, 0)(step).tolist() for step in range(20)]
    sampler = make(labels, 8, 0)
    assert [sampler(step).tolist() for step in reversed(range(20))] == forward[::-1]
    assert len(set(map(tuple, forward))) == 20
    assert make(labels, 8, 1)(0).tolist() != forward[0]
    with pytest.raises(UserError, match="batch of 51"):
        make(labels, 51, 0)


@pytest.mark.parametrize("labels", [LABELS, np.full(50, -1)])
@pytest.mark.parametrize("make", [shuffle_sampler, half_labelled_sampler])
def test_an_epoch_repeats_nothing_and_drops_the_remainder(make, labels):
    sampler = make(labels, 8, 0)
    assert sampler.steps_per_epoch == 6
    assert len({index for step in range(6, 12) for index in sampler(step)}) == 48


@pytest.mark.parametrize(
    ("size", "counts"), [(12, [4] * 3), (14, [4, 5, 5]), (50, [5] * 10), (3, [3])]
)
def test_class_balanced_batches(size, counts):
    indices = class_balanced_sampler(LABELS, size, 0, 4)(5)
    assert sorted(np.unique(LABELS[indices], return_counts=True)[1]) == counts
    assert len(set(indices)) == size


def test_batches_are_half_labelled_on_average():
    labels = np.where(np.arange(1000) < 50, 0, -1)
    sampler = half_labelled_sampler(labels, 100, 0)
    assert np.mean([labels[sampler(step)] >= 0 for step in range(50)]) == pytest.approx(
        0.5, abs=0.03
    )


@pytest.mark.parametrize("augmentation", ["digits", "cifar", "deit"])
def test_batches_do_not_depend_on_hosts_threads_or_resuming(augmentation):
    whole = list(batches(augmentation=augmentation, views=2, threads=1))
    hosts = [
        list(batches(augmentation=augmentation, views=2, start=5, shard=(host, 4), threads=3))
        for host in range(4)
    ]
    for expected, *parts in zip(whole[5:], *hosts, strict=True):
        for key, value in expected.items():
            np.testing.assert_array_equal(np.concatenate([part[key] for part in parts]), value)
    images = whole[0]["images"]
    assert (images.shape, images.dtype) == ((8, 2, 8, 8, 3), np.uint8)
    assert not np.array_equal(images[:, 0], images[:, 1])
    assert not np.array_equal(
        next(batches(augmentation=augmentation, views=2, seed=1))["images"], images
    )


def test_a_host_reads_only_its_share():
    read = []

    class Watched(list):
        def __getitem__(self, index):
            read.append(index)
            return IMAGES[index]

    examples = Examples(Watched(IMAGES), LABELS, EXAMPLES.names)
    (batch,) = batches(examples, "none", stop=1, shard=(1, 2))
    assert read == batch["indices"].tolist()
    np.testing.assert_array_equal(batch["images"][:, 0], IMAGES[read])
    np.testing.assert_array_equal(batch["labels"], LABELS[read])
    assert batch["labels"].dtype == batch["indices"].dtype == np.int32
    with pytest.raises(UserError, match="such as 9"):
        batches(shard=(0, 3))


def test_closing_stops_the_threads():
    before = set(threading.enumerate())
    running = batches(stop=10**9)
    next(running)
    started = {t for t in set(threading.enumerate()) - before if "grain" in t.name}
    running.close()
    for thread in started:
        thread.join(30)
    assert started
    assert not any(thread.is_alive() for thread in started)
    assert list(batches(start=8)) == []


def test_evaluation_keeps_the_order_and_pads_the_last_global_batch():
    hosts = [eval_batches(EXAMPLES, Preprocessing(8), 16, shard=(host, 2)) for host in range(2)]
    images = np.concatenate([part["images"] for step in zip(*hosts, strict=True) for part in step])
    np.testing.assert_array_equal(images, np.pad(IMAGES, [(0, 14), (0, 0), (0, 0), (0, 0)]))


def test_an_image_that_breaks_during_a_run_does_not_end_it(tmp_path, write_images):
    examples = image_files(write_images(tmp_path, "0.png", "1.png", "2.png"))[0]
    examples = examples.with_labels([0, 1, 2])
    (tmp_path / "1.png").write_bytes(b"gone")
    with pytest.warns(UserWarning, match="1.png"):
        (batch,) = batches(examples, "none", size=3, stop=1)
    assert sorted(batch["labels"]) == [0, 2, 2]
    np.testing.assert_array_equal(batch["images"][:, 0, 0, 0, 0], 10 * batch["labels"])
    with pytest.raises(UserError, match=r"1\.png.*Restore or remove it"):
        list(eval_batches(examples, Preprocessing(8), 3))
    (batch,) = eval_batches(examples, Preprocessing(8), 4, mark_unreadable=True)
    assert batch["unreadable"].tolist() == [False, True, False, False]

    for path in tmp_path.glob("*.png"):
        path.unlink()
    with pytest.raises(TrainingError, match=r"Cannot read the image .* still in place"):
        list(batches(examples, size=3, stop=1))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_network_file_system_that_fails_is_retried_and_then_stops_the_run(
    tmp_path, write_images, monkeypatch
):
    examples = image_files(write_images(tmp_path, "0.png", "1.png"))[0].take([1, 0])
    outages = [OSError(errno.ESTALE, "Stale file handle")] * 3

    def flaky_open(*arguments):
        if outages:
            raise outages.pop()
        return open(*arguments)

    monkeypatch.setattr("graphprompt.data.images.open", flaky_open, raising=False)
    (batch,) = eval_batches(examples, Preprocessing(8), 2)
    assert batch["images"][:, 0, 0, 0].tolist() == [10, 0]
    outages += [OSError(errno.EIO, "Input/output error")] * 4
    with pytest.raises(TrainingError, match=r"1\.png: Input/output error"):
        list(eval_batches(examples, Preprocessing(8), 2))
