import errno
import hashlib
import importlib.util
import io
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python import array_record_data_source
from PIL import Image

from graphprompt.config.schema import DataConfig, SplitConfig
from graphprompt.data import (
    Preprocessing,
    discovery_split,
    eval_batches,
    load_dataset,
    pipeline,
    prepare,
    preparing,
    shuffle_sampler,
    train_batches,
)
from graphprompt.data.unreadable import left_out, readable_mask
from graphprompt.methods import load_config
from graphprompt.methods.base.discovering.benchmark import load_split
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.errors import TrainingError, UserError


@pytest.fixture(autouse=True)
def no_public_bucket(monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)


def load(source, path):
    return load_dataset(DataConfig(source=source, path=str(path)))


def assert_same(first, second):
    assert (first.name, list(first.class_names)) == (second.name, list(second.class_names))
    assert (first.skipped or []) == second.skipped
    for a, b in ((first.train, second.train), (first.test, second.test)):
        assert (a is None) == (b is None)
        if a:
            assert (list(a.names), a.labels.tolist()) == (list(b.names), b.labels.tolist())
            for index in range(len(a)):
                np.testing.assert_array_equal(a.images[index], b.images[index])
    splits = [discovery_split(d, DataConfig(), SplitConfig()) for d in (first, second)]
    assert splits[0].fingerprint == splits[1].fingerprint
    views = [pipeline(d, DataConfig(), pretrained=False) for d in (first, second)]
    assert views[0] == views[1]


@pytest.fixture
def archive(tmp_path, cifar10_archive):
    (tmp_path / "cifar.tar.gz").write_bytes(cifar10_archive)
    return DataConfig(source="cifar10", path=str(tmp_path / "cifar.tar.gz"))


def test_prepared_data_is_the_same_data_and_plain_tfds(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "_EXAMPLES_PER_SHARD", 8)
    out, original = tmp_path / "out", load_dataset(archive)
    source = prepare(archive, out)
    for path in (out, out / "graphprompt_cifar10", out / "graphprompt_cifar10/1.0.0"):
        assert_same(original, load(source, path))

    builder = tfds.builder_from_directory(out / "graphprompt_cifar10/1.0.0")
    assert builder.info.features["label"].names == list(original.class_names)
    record = builder.as_data_source("train")[17]
    assert record["label"] == original.train.labels[17]
    np.testing.assert_array_equal(record["image"], original.train.images[17])

    with pytest.raises(UserError, match="already exists"):
        prepare(archive, out)
    with pytest.raises(UserError, match="Did you mean graphprompt_cifar10"):
        load("tfds:graphprompt_cifar", out)
    next(out.rglob("*train*00001-of-00003")).unlink()
    with pytest.raises(UserError, match="00001-of-00003 is missing"):
        load(source, out)


def test_a_damaged_record_is_an_unreadable_image(archive, tmp_path):
    source = prepare(archive, tmp_path / "out")
    shard = next(tmp_path.rglob("*-train.array_record*"))
    content = bytearray(shard.read_bytes())
    content[9000:9100] = bytes(100)
    shard.write_bytes(content)
    examples = load(source, tmp_path / "out").train
    with pytest.raises(UserError, match=r"train_0000\d: its record is damaged"):
        list(eval_batches(examples, Preprocessing(32), 20))
    (batch,) = eval_batches(examples, Preprocessing(32), 20, mark_unreadable=True)
    assert batch["images"].any(axis=(1, 2, 3)).sum() == np.sum(~batch["unreadable"]) == 19


def test_preparing_keeps_the_place_of_a_lost_image_but_not_of_most(
    tmp_path, write_images, monkeypatch
):
    root = write_images(tmp_path / "in", "a/0.png", "a/1.png", "b/2.png")
    listed = load("folder", root)
    monkeypatch.setattr(preparing, "load_dataset", lambda _: listed)
    (root / "a/1.png").unlink()
    with pytest.warns(UserWarning, match=r"1\.png.*runs leave it out"):
        examples = load(prepare(DataConfig(), tmp_path / "out"), tmp_path / "out").train
    reason = "it was unreadable when the data was prepared"
    assert left_out(examples, readable_mask(examples)) == [("a/1.png", reason)]

    (root / "b/2.png").unlink()
    with pytest.warns(UserWarning, match="empty"), pytest.raises(TrainingError, match="2 of 3"):
        prepare(DataConfig(), tmp_path / "most")

    def out_of_reach(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr("graphprompt.data.images.open", out_of_reach, raising=False)
    with pytest.raises(TrainingError, match=r"read an image.*Stale file handle"):
        prepare(DataConfig(), tmp_path / "outage")


@pytest.fixture
def readers(monkeypatch):
    """Notes each request to a file. While `outages` last, a reader opens, and fails for good."""
    create, seen = array_record_data_source._create_reader, SimpleNamespace(requests=[], outages=0)

    class Reader:
        def __init__(self, *arguments):
            self.real, self.is_cut_off = create(*arguments), seen.outages > 0
            self.writer_options_string = self.real.writer_options_string
            seen.outages -= 1

        def read(self, positions):
            if self.is_cut_off:
                raise RuntimeError("pread() failed: Input/output error")
            seen.requests.append(len(positions))
            return self.real.read(positions)

    monkeypatch.setattr(array_record_data_source, "_create_reader", Reader)
    return seen


def test_a_batch_is_one_request_to_a_file_and_outlasts_an_outage(archive, tmp_path, readers):
    def batches(dataset):
        examples, augment = dataset.train.take(range(3, 19)), lambda image, _: image
        sampler = shuffle_sampler(examples.labels, 8, 0)
        return list(train_batches(examples, sampler, augment, seed=0, start=0, stop=2, threads=1))

    dataset = load(prepare(archive, tmp_path / "out"), tmp_path / "out")
    readers.outages = 3
    np.testing.assert_equal(batches(dataset), batches(load_dataset(archive)))
    assert readers.requests == [8, 8]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_lasting_outage_stops_the_run_and_is_no_damaged_image(archive, tmp_path, readers):
    dataset = load(prepare(archive, tmp_path / "out"), tmp_path / "out")
    readers.outages = 100
    with pytest.raises(TrainingError, match=r"read the records .*Input/output error"):
        list(eval_batches(dataset.train, Preprocessing(32), 20))


@pytest.mark.parametrize("names", [["é/a.png", " odd /b.png", "c.png"], ["a.png"]])
def test_a_folder_survives_preparing(tmp_path, write_images, names):
    root = write_images(tmp_path / "in", *names)
    Image.new("CMYK", (5, 7), (9, 80, 200, 0)).save(root / "cmyk.jpg")
    Image.new("RGBA", (5, 7), (9, 80, 200, 99)).save(root / "clear.tif")
    (root / "broken.jpg").touch()
    source = prepare(DataConfig(source="folder", path=str(root)), tmp_path / "out")
    assert_same(load("folder", root), load(source, tmp_path / "out"))


def test_an_interrupted_preparation_leaves_no_data(archive, tmp_path, monkeypatch):
    def full_disk(*args):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tfds.core.DatasetInfo, "write_to_directory", full_disk)
        with pytest.raises(UserError, match="No space"):
            prepare(archive, tmp_path / "out")
    assert list((tmp_path / "out/graphprompt_cifar10").iterdir()) == []
    assert len(load(prepare(archive, tmp_path / "out"), tmp_path / "out").train) == 20


def build(root, name, ids=None, feature="id"):
    """Has TFDS shuffle and write 12 images; the i-th has the value i and the label i % 3."""

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names="abc"),
            }
            features |= {feature: tfds.features.Text()} if ids else {}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for index in range(12):
                Image.new("L", (2, 2), index).save(encoded := io.BytesIO(), "PNG")
                named = {feature: ids[index]} if ids else {}
                yield index, {"image": encoded.getvalue(), "label": index % 3, **named}

    Builder.name = name
    builder = Builder(data_dir=root, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder


def values(examples):
    return [examples.images[index][0, 0, 0] for index in range(len(examples))]


@pytest.mark.parametrize(
    ("name", "ids"), [("cifar10", [f"train_{i:05d}" for i in range(12)]), ("fashion_mnist", None)]
)
def test_the_shuffle_of_tfds_is_undone(tmp_path, name, ids):
    stored = build(tmp_path, name, ids).as_data_source("train")
    assert [stored[index]["image"][0, 0, 0] for index in range(12)] != list(range(12))
    dataset = load(f"tfds:{name}", tmp_path)
    assert (dataset.name, dataset.class_names) == (name, ("a", "b", "c"))
    assert (values(dataset.train), dataset.train.labels.tolist()) == (
        list(range(12)),
        [0, 1, 2] * 4,
    )
    assert prepare(DataConfig(source=f"tfds:{name}"), tmp_path) == f"tfds:{name}"
    assert_same(dataset, load(f"tfds:{name}:1.0.0", tmp_path))


def test_cub_is_the_benchmark_only_with_its_order(tmp_path):
    files = [f"001.A/{99 - index}.jpg" for index in range(12)]
    ids = [f"CUB_200_2011/images/{file}" for file in files]
    builder = build(tmp_path, "caltech_birds2011", ids, "image/filename")
    settings = ["data.source=tfds:caltech_birds2011", f"data.path={tmp_path}"]
    config = load_config("promptcal/digits", settings)
    for _ in ("scanned", "indexed"):
        with pytest.raises(UserError, match=r"images\.txt.*split\.known_fraction=0\.5"):
            create_task(config)
        prepare(config.data, tmp_path)
    asked = [*settings, "split.known_fraction=0.5", "train.batch_size=4"]
    begun = create_task(load_config("promptcal/digits", asked)).summary
    assert load_split(config, begun)[0].fingerprint == begun.fingerprint

    (builder.data_path / "graphprompt_index.json").unlink()
    (builder.data_path / "images.txt").write_text(f"1 {files[0]}")
    with pytest.raises(UserError, match="lacks 11 of the images"):
        load("tfds:caltech_birds2011", tmp_path)
    (builder.data_path / "images.txt").write_text(
        "".join(f"{i} {f}\n" for i, f in enumerate(files))
    )
    dataset = load("tfds:caltech_birds2011", tmp_path)
    assert (dataset.name, dataset.train.names, values(dataset.train)) == (
        "cub",
        files,
        [*range(12)],
    )


def test_tfrecord_files_need_no_tensorflow(tmp_path):
    builder = build(tmp_path, "pictures", list("abcdefghijkl"))
    raw = builder.as_data_source(
        "train", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
    )
    framed = b"".join(struct.pack("<Q4x", len(raw[i])) + raw[i] + bytes(4) for i in range(12))
    (builder.data_path / "pictures-train.tfrecord-00000-of-00001").write_bytes(framed)
    (builder.data_path / "pictures-train.array_record-00000-of-00001").unlink()
    info = builder.data_path / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert values(load("tfds:pictures", tmp_path).train) == list(range(12))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("tfds:cifar10", r"not prepared.*graphprompt-jax\[tfds\]"),
        ("tfds:cifer10", "Did you mean cifar10"),
        ("tfds:../x", "not of the form"),
    ],
)
def test_unprepared_data_is_explained(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        load(source, tmp_path)


def test_a_builtin_builder_names_its_extra(tmp_path, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "tensorflow" else real(name, *a),
    )
    with pytest.raises(UserError, match=r"graphprompt-jax\[tfds\]"):
        prepare(DataConfig(source="tfds:cifar10"), tmp_path)


@pytest.mark.slow
def test_a_builtin_builder_end_to_end(archive, server, tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    builder = tfds.builder_cls("cifar10")
    layout = builder._cifar_info.fget
    local = property(lambda self: layout(self)._replace(url=server.url))
    checksum = hashlib.sha256(server.body).hexdigest()
    url_info = tfds.download.checksums.UrlInfo(len(server.body), checksum, "cifar.tar.gz")
    monkeypatch.setattr(builder, "_cifar_info", local)
    monkeypatch.setattr(builder, "url_infos", {server.url: url_info})

    source = prepare(DataConfig(source="tfds:cifar10"), tmp_path / "out")
    assert (source, server.requests) == ("tfds:cifar10", 1)
    assert_same(load_dataset(archive), load(source, tmp_path / "out"))
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder(data_dir=tmp_path / "tfrecord").download_and_prepare(download_config=offline)
    assert_same(load_dataset(archive), load(source, tmp_path / "tfrecord"))
