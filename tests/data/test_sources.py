import gzip
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

from graphprompt.config.schema import DataConfig, SplitConfig
from graphprompt.data import discovery_split, load_dataset
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.data.splits import published_classes
from graphprompt.methods import load_config
from graphprompt.runs.tasks import create_task
from graphprompt.runtime.errors import UserError


def load(source, path):
    return load_dataset(DataConfig(source=source, path=path and str(path)))


def rows(examples):
    return list(zip(examples.names, examples.labels.tolist(), strict=True))


def test_importing_is_light():
    heavy = "{'jax', 'grain', 'scipy', 'sklearn', 'tensorflow_datasets'}"
    code = f"import sys, graphprompt.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("source", "path", "message"),
    [
        ("cifar_10", None, "Did you mean cifar10"),
        ("cub", None, r"needs data\.path"),
        ("cub", "brids/images", "Did you mean .*birds/images"),
        ("cub", "birds", r"no image_class_labels\.txt .* holds: images"),
        ("imagenet", "birds", "no train/"),
        ("digits", "birds", r"would ignore data\.path"),
        ("folder", "birds/images/a.png", "is a file"),
    ],
)
def test_mistakes_are_explained(tmp_path, write_images, source, path, message):
    write_images(tmp_path, "birds/images/a.png")
    with pytest.raises(UserError, match=message):
        load(source, path and tmp_path / path)


def test_fashion_mnist(tmp_path):
    grey = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    for part, suffix, pack in [("train", ".gz", gzip.compress), ("t10k", "", bytes)]:
        images = struct.pack(">4I", 0x803, 2, 3, 4) + grey.tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        labels = struct.pack(">2I2B", 0x801, 2, 9, 0)
        (tmp_path / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(labels))
    dataset = load("fashion_mnist", tmp_path)
    for part in (dataset.train, dataset.test):
        assert part.labels.tolist() == [9, 0]
        np.testing.assert_array_equal(part.images[1], np.dstack([grey[1]] * 3))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(images[:-1])
    with pytest.raises(UserError, match=r"Cannot read .*t10k-images"):
        load("fashion_mnist", tmp_path)


def test_cub_follows_its_list(tmp_path, write_images):
    root = tmp_path / "CUB_200_2011/CUB_200_2011"
    write_images(root / "images", "001.A/z.jpg", "001.A/a.jpg", "002.B/b.jpg")
    (root / "images.txt").write_bytes(b"1 001.A/z.jpg\r\n2 001.A/a.jpg\r\n3 002.B/b.jpg\r\n\r\n")
    (root / "image_class_labels.txt").write_text("1 1\n2 1\n3 2\n")
    (root / "train_test_split.txt").write_text("1 1\n2 1\n3 0\n")
    dataset = load("cub", tmp_path)
    assert rows(dataset.train) == [("001.A/z.jpg", 0), ("001.A/a.jpg", 0)]
    assert (rows(dataset.test), dataset.class_names) == ([("002.B/b.jpg", 1)], ("001.A", "002.B"))
    assert dataset.test.images[0][0, 0, 0] == 20
    (root / "images/001.A/a.jpg").unlink()
    with pytest.raises(UserError, match=r"1 of 2 listed images are missing.*a\.jpg"):
        load("cub", root)
    (root / "train_test_split.txt").write_text("1 1\n")
    with pytest.raises(UserError, match="'2' has no entry"):
        load("cub", root)


def test_aircraft_ranks_names_by_code_point(tmp_path, write_images):
    root = tmp_path / "fgvc-aircraft-2013b/data"
    write_images(root / "images", "007.jpg", "2.jpg", "3.jpg")
    (root / "images_variant_trainval.txt").write_text("2 DHC-1\n007 Dornier 328\n")
    (root / "images_variant_test.txt").write_text("3 DR-400\n")
    dataset = load("aircraft", tmp_path)
    assert dataset.class_names == ("DHC-1", "DR-400", "Dornier 328")
    assert rows(dataset.train) + rows(dataset.test) == [("2.jpg", 0), ("007.jpg", 2), ("3.jpg", 1)]


def test_cars_with_and_without_test_labels(tmp_path, write_images):
    def annotate(path, *entries):
        fields = [(name, object) for name in ("x1", "y1", "x2", "y2", "class", "fname")]
        savemat(path, {"annotations": np.array([(1, 2, 3, 4, *e) for e in entries], fields)})

    write_images(tmp_path, *(f"cars_train/cars_train/{i}.jpg" for i in range(4)), "cars_test/9.jpg")
    (devkit := tmp_path / "car_devkit/devkit").mkdir(parents=True)
    annotate(devkit / "cars_train_annos.mat", (2, "3.jpg"), *((1, f"{i}.jpg") for i in range(3)))
    dataset, inductive = load("stanford_cars", tmp_path), SplitConfig(protocol="inductive")
    assert rows(dataset.train)[:2] == [("3.jpg", 1), ("0.jpg", 0)]
    assert discovery_split(dataset, DataConfig(), SplitConfig()).test is None
    with pytest.raises(UserError, match=r"cars_test_annos_withlabels\.mat"):
        discovery_split(dataset, DataConfig(), inductive)
    asked = DataConfig(hold_out_test=True)
    assert len(discovery_split(dataset, asked, inductive).test) == 1
    settings = ["data.source=stanford_cars", f"data.path={tmp_path}", "train.batch_size=2"]
    with pytest.raises(UserError, match=r"withlabels.*data\.hold_out_test=true"):
        create_task(config := load_config("gcr/digits", settings))
    task = create_task(load_config("gcr/digits", [*settings, "data.hold_out_test=true"]))
    assert task.split.test_name == "held-out fifth"
    assert create_task(config, task.summary).summary == task.summary  # a run that has begun
    annotate(tmp_path / "cars_test_annos_withlabels.mat", (2, "9.jpg"))
    split = discovery_split(load("stanford_cars", tmp_path), DataConfig(), inductive)
    assert rows(split.test) == [("9.jpg", 1)]


def test_imagenet100_is_selected_by_wnid(tmp_path, write_images):
    wnids = (
        published_classes()["imagenet100"]["known"] + published_classes()["imagenet100"]["novel"]
    )
    root = tmp_path / "ILSVRC/Data/CLS-LOC"
    everything = ["n00000001", *wnids]
    write_images(root, *(f"{part}/{w}/a.JPEG" for part in ("train", "val") for w in everything))
    dataset = load("imagenet100", tmp_path)
    expected = [(f"{wnid}/a.JPEG", label) for label, wnid in enumerate(sorted(wnids))]
    assert rows(dataset.train) == rows(dataset.test) == expected
    assert discovery_split(dataset, DataConfig(), SplitConfig()).num_known == 50
    assert len(load("imagenet", root / "train").test) == 101
    shutil.rmtree(root / "val")
    assert "val is missing" in load("imagenet100", root).missing_test
    shutil.rmtree(root / "train" / wnids[7])
    with pytest.raises(UserError, match=f"1 of the 100 classes: {wnids[7]}"):
        load("imagenet100", root)


def test_herbarium_sorts_as_strings(tmp_path, write_images):
    names = ["10/10.jpg", "10/9.jpg", "2/1.jpg"]
    write_images(tmp_path / "small-train/small-train", *names, "2/._1.jpg", "2/list.txt")
    write_images(tmp_path / "small-validation", "2/5.jpg")
    dataset = load("herbarium19", tmp_path)
    assert rows(dataset.train) == list(zip(names, [0, 0, 1], strict=True))
    assert rows(dataset.test) == [("2/5.jpg", 1)]


def test_tiny_imagenet_tests_on_val(tmp_path, write_images):
    root = tmp_path / "tiny-imagenet-200"
    write_images(root, *(f"train/n0000000{i}/images/a.JPEG" for i in (2, 1)), "val/images/v.JPEG")
    (root / "val/val_annotations.txt").write_text("v.JPEG\tn00000002\t0\t0\t9\t9\n")
    (root / "words.txt").write_text("n00000001\tgoldfish, carp\nn00000009\tother\n")
    dataset = load("tiny_imagenet", tmp_path)
    assert dataset.class_names == ("n00000001 goldfish", "n00000002")
    assert (dataset.train.labels.tolist(), rows(dataset.test)) == ([0, 1], [("v.JPEG", 1)])


def test_cats_vs_dogs_skips_its_broken_files(tmp_path, write_images):
    root = write_images(tmp_path / "PetImages", "Cat/0.jpg", "Dog/0.jpg", "Dog/Thumbs.db")
    (root / "Cat/666.jpg").touch()
    dataset = load("cats_vs_dogs", tmp_path)
    assert rows(dataset.train) == [("Cat/0.jpg", 0), ("Dog/0.jpg", 1)]
    assert dataset.skipped == [("Cat/666.jpg", "the file is empty")]


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ({"007/a": "007", "owl/deep/b": "owl", "Unlabeled/x/c": None, "d": None}, {}, []),
        ({"a": None, "b": None}, {}, []),
        ({"zip/a": None, "zip/cat/b": "cat"}, {}, []),
        ({"unlabelled/x/a": None, "unlabelled/y/b": None}, {}, []),
        ({"zip/set/cat/a": "cat", "zip/set/dog/b": "dog"}, {}, []),
        ({"bus/a": "bus", "train/b": "train"}, {}, []),
        ({"train/cat/a": "cat", "unlabelled/b": None}, {}, []),
        ({"labelled/cat/a": "cat", "labelled/dog/b": "dog", "unlabelled/c": None}, {}, []),
        ({"x/Train/cat/a": "cat"}, {"x/Test/ant/b": "ant", "x/Test/cat/c": "cat"}, ["x/val/cat/d"]),
        ({"train/cat/a": "cat"}, {"val/cat/b": "cat"}, ["test/images/c"]),
        ({"labelled/cat/a": "cat"}, {}, ["new/b"]),
    ],
)
def test_folder_layouts(tmp_path, write_images, train, test, unused):
    dataset = load("folder", write_images(tmp_path, *train, *test, *unused))
    classes = [*dataset.class_names, None]
    assert {name: classes[label] for name, label in rows(dataset.train)} == train
    assert {name: classes[label] for name, label in (rows(dataset.test) if test else [])} == test
    assert (dataset.test is None) == (not test)
    assert [name for name, _ in dataset.skipped] == unused


def own(root, **keys):
    dataset = load_dataset(DataConfig(source="folder", path=str(root), **keys))
    classes = [*dataset.class_names, None]
    parts = (dataset.train, *[dataset.test] * bool(dataset.test))
    return [{name: classes[label] for name, label in rows(part)} for part in parts]


def test_a_folder_takes_a_label_file(tmp_path, write_images):
    root = write_images(tmp_path / "all", "train/a", "train/b", "test/c", "test/d", "more/e")
    (file := tmp_path / "export.csv").write_text("n,label,Art\na,x,fox\nb,x,NA\nc,x,owl\n")
    assert own(root, labels=str(file), label_column="Art", no_label="NA") == [
        {"more/e": None, "train/a": "fox", "train/b": None},
        {"test/c": "owl"},
    ]
    with pytest.raises(UserError, match=r"Add data\.labels"):
        own(root, label_column="Art")


def test_a_corrected_sheet_gives_given_and_edited_rows(tmp_path, write_images):
    root = write_images(tmp_path / "all", *"abc")
    sheet = assignments_csv(
        "abc", ["fox", "fox", "novel_01"], [True, False, False], ["0-0-0123abcd"] * 3, [1] * 3
    )
    (file := tmp_path / "assignments.csv").write_bytes(sheet.replace(b"novel_01", b"owl"))
    assert own(root, labels=str(file)) == [{"a": "fox", "b": None, "c": "owl"}]


def test_a_folder_takes_a_level_and_names_for_no_label(tmp_path, write_images):
    root = write_images(tmp_path, "A/fox/a", "B/owl/b", "B/c", "_unlabeled/x/d")
    assert [*own(root, label_level=2)[0].values()] == ["fox", None, "owl", None]
    assert [*own(root, no_label="b")[0].values()] == ["A", None, None, None]


def test_label_keys_that_a_source_would_ignore_are_refused_unless_the_run_has_begun():
    config = load_config("gcr/digits", ["data.labels=labels.csv"])
    with pytest.raises(UserError, match=r"would ignore data\.labels"):
        create_task(config)
    begun = create_task(load_config("gcr/digits")).summary
    assert create_task(config, begun).summary == begun
