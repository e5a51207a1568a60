import hashlib
import os
import pickle

import numpy as np
import pytest

from graphprompt.config.schema import DataConfig
from graphprompt.data import concatenate, load_dataset
from graphprompt.data.sources import cifar
from graphprompt.runtime.errors import UserError


def unpack(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def load(path, source="cifar10"):
    return load_dataset(DataConfig(source=source, path=path and str(path)))


def assert_is_stand_in(dataset, cifar10):
    both = concatenate(dataset.train, dataset.test)
    assert (len(dataset.train), dataset.class_names) == (20, tuple("abcdefghij"))
    np.testing.assert_array_equal([both.images[index] for index in range(24)], cifar10[1])
    np.testing.assert_array_equal(both.labels, cifar10[2])


def test_binary_files_from_the_root_or_above_or_the_archive(tmp_path, cifar10, cifar10_archive):
    root = unpack(tmp_path / "mirror/cifar/cifar-10-batches-bin", cifar10[0])
    packed = unpack(tmp_path / "packed", {"cifar-10-binary.tar.gz": cifar10_archive})
    for path in (root, tmp_path / "mirror", packed, packed / "cifar-10-binary.tar.gz"):
        assert_is_stand_in(load(path), cifar10)


@pytest.mark.parametrize("protocol", [2, 4])
def test_python_version(tmp_path, cifar10, protocol):
    files = {"batches.meta": pickle.dumps({"label_names": list("abcdefghij")}, protocol)}
    for name in cifar10[0].keys() - {"batches.meta.txt"}:
        rows = np.frombuffer(cifar10[0][name], np.uint8).reshape(4, -1)
        batch = {"data": rows[:, 1:].copy(), "labels": rows[:, 0].tolist()}
        files[name.removesuffix(".bin")] = pickle.dumps(batch, protocol)
    assert_is_stand_in(load(unpack(tmp_path, files)), cifar10)


def test_cifar100_has_fine_labels_in_both_versions(tmp_path):
    pixels = bytes(range(256)) * 12
    binary = dict.fromkeys(["train.bin", "test.bin"], bytes([3, 77]) + pixels)
    # As Python 2 wrote the official files: the array's data is a `str`.
    python2 = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
        + pixels
        + b"tbU\x0bfine_labels]KMau."
    )
    meta = pickle.dumps({"fine_label_names": list(map(str, range(100)))})
    for name, files in [("bin", binary), ("py", {"train": python2, "test": python2, "meta": meta})]:
        train = load(unpack(tmp_path / name, files), "cifar100").train
        assert train.labels.tolist() == [77]
        assert train.images[0].transpose(2, 0, 1).tobytes() == pixels


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    files = dict.fromkeys(["train", "test", "meta"], pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match=r"would run \w+\.mkdir"):
        load(unpack(tmp_path, files), "cifar100")
    assert not (tmp_path / "made").exists()


def test_damage_is_named(tmp_path, cifar10, cifar10_archive):
    unpack(tmp_path, cifar10[0] | {"data_batch_2.bin": b"short", "cut.tgz": cifar10_archive[:999]})
    with pytest.raises(UserError, match=r"data_batch_2\.bin is cut short"):
        load(tmp_path)
    (tmp_path / "data_batch_2.bin").unlink()
    with pytest.raises(UserError, match=r"data_batch_2\.bin .* is missing"):
        load(tmp_path)
    with pytest.raises(UserError, match="fresh copy"):
        load(tmp_path / "cut.tgz")


@pytest.fixture
def mirror(server, cifar10_archive, monkeypatch):
    checksum = hashlib.sha256(cifar10_archive).hexdigest()
    release = cifar.RELEASES["cifar10"]._replace(url=server.url, sha256=checksum)
    monkeypatch.setitem(cifar.RELEASES, "cifar10", release)
    return server


def test_downloads_once_and_again_if_the_copy_is_damaged(mirror, cifar10, tmp_path, capsys):
    assert_is_stand_in(load(None), cifar10)
    assert "100%" in capsys.readouterr().err
    load(None)
    assert mirror.requests == 1
    (copy,) = (tmp_path / "cache/datasets").iterdir()
    copy.write_bytes(b"damaged")
    assert_is_stand_in(load(None), cifar10)
    assert mirror.requests == 2


@pytest.mark.parametrize("fault", ["cut", "altered", "refused"])
def test_a_broken_download_leaves_nothing(mirror, tmp_path, fault):
    mirror.body = {"cut": mirror.body[:999], "altered": mirror.body[::-1], "refused": b""}[fault]
    mirror.status = 404 if fault == "refused" else 200
    with pytest.raises(UserError, match=r"Could not download.*set data\.path"):
        load(None)
    assert list((tmp_path / "cache/datasets").iterdir()) == []
