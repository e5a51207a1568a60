"""Folders as people have them, which `train` and `discover` must read alike."""

import numpy as np
import pytest
from PIL import Image

from graphprompt.config.schema import DataConfig
from graphprompt.data import image_files, load_dataset
from graphprompt.data.labels import LabelOptions
from graphprompt.discovery.inputs import read_inputs
from graphprompt.discovery.project.contents import FileNotes
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.runs.training import evaluate, train
from graphprompt.runtime.errors import UserError
from tests.training import tiny


def discovered(root, **options):
    folder = OutputFolder(root.parent / "out")
    inputs = read_inputs(root, None, LabelOptions(**options), folder, FileNotes(folder))
    return dict(zip(inputs.index.names, inputs.labels, strict=True))


def trained(root, **options):
    """Returns the labels of the training part and of the test part."""
    dataset = load_dataset(DataConfig(source="folder", path=str(root), **options))
    classes = [*dataset.class_names, None]
    return [
        dict(zip(part.names, (classes[x] for x in part.labels), strict=True)) if part else {}
        for part in (dataset.train, dataset.test)
    ]


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ({"cat/1": "cat", "cat/old/2": "cat", "3": None, "Unlabeled/x/4": None}, {}, {}),
        ({"zip/all/cat/1": "cat", "zip/all/dog/1": "dog", "zip/all/1": None}, {}, {}),
        ({"DCIM/1": None, "DCIM/2": None}, {}, {}),
        ({"fox/1": "fox", "_unlabeled/2": None, "no_label/3": None, "NA/4": None}, {}, {}),
        ({"labelled/cat/1": "cat", "unlabelled/2": None}, {}, {}),
        ({"test/cat/1": "cat", "unlabelled/2": None}, {}, {}),
        ({"train/1": "train", "bus/1": "bus"}, {}, {}),
        ({"train/steam/1": "train", "bus/red/1": "bus"}, {}, {}),
        ({"bullet_train/1": "bullet_train", "test_tube/1": "test_tube", "a/1": "a"}, {}, {}),
        ({"cat/2024-05/1": "cat", "dog/2024-05/1": "dog", "dog/images/2": "dog"}, {}, {}),
        ({"train/cat/1": "cat"}, {}, {"val/dog/1": "dog", "test/1": None}),
        ({"labelled/cat/1": "cat"}, {}, {"new/2": None, "val/dog/3": "dog"}),
        ({"Training/cat/1": "cat", "2": None}, {"Testing/cat/3": "cat"}, {}),
        ({"train_set/images/cat/1": "cat"}, {"val2017/cat/3": "cat"}, {}),
        ({"train/cat/1": "cat"}, {"valid/cat/2": "cat"}, {"test/unknown/3": None}),
        ({"train/cat/1": "cat", "train/cat/2": "cat"}, {"test/Cat/3": "cat"}, {}),
        ({"train/Mo\u0308we/1": "Möwe"}, {"test/Möwe/2": "Möwe"}, {}),
        (
            {"seg_train/seg_train/cat/1": "cat"},
            {"seg_test/seg_test/cat/2": "cat"},
            {"seg_pred/seg_pred/3": None},
        ),
    ],
)
def test_a_layout_with_one_reading(tmp_path, write_images, train, test, unused):
    root = write_images(tmp_path / "in", *train, *test, *unused)
    assert discovered(root) == train | test | unused
    assert trained(root) == [train, test]


@pytest.mark.parametrize(
    ("names", "cause", "option", "labels"),
    [
        (["A/fox/1", "A/owl/2", "B/fox/3"], "sub-folders fox, owl", 2, ["fox", "owl", "fox"]),
        (["A/fox/1", "A/owl/2", "B/fox/3"], "folders A, B", 1, ["A", "A", "B"]),
        (["birds/owl/1", "birds/tit/2", "cats/lynx/3"], "lynx", 2, ["owl", "tit", "lynx"]),
        (["more/cat/1", "test/cat/2", "train/cat/3"], "like more", 2, ["cat"] * 3),
        (["new/1", "train/cat/2", "train/dog/3"], "like new", ("new",), [None, "cat", "dog"]),
        (["cat/1", "dog/2", "unknown/3"], "unknown", ("unknown",), ["cat", "dog", None]),
        (["2025-06-01/1", "cat/2"], "2025-06-01", ("2025-06-01",), [None, "cat"]),
        (["DCIM/100CANON/1", "DCIM/101CANON/2"], "100CANON", 1, ["100CANON", "101CANON"]),
        (["raw/1", "sorted/cat/2", "sorted/dog/3"], "cat, dog", 2, [None, "cat", "dog"]),
        (["train/1", "test_a/2", "sample/3"], "sample", 1, ["train", "test_a", "sample"]),
        (["trainA/1", "trainB/2"], "not named like classes", 1, ["trainA", "trainB"]),
        (["batch_1/1", "batch_2/2"], "not named like classes", 1, ["batch_1", "batch_2"]),
    ],
)
def test_two_readings_stop_both(tmp_path, write_images, names, cause, option, labels):
    root = write_images(tmp_path / "in", *names)
    key = "label_level" if isinstance(option, int) else "no_label"
    with pytest.raises(UserError, match=f"{cause}.* --{key.replace('_', '-')} "):
        discovered(root)
    with pytest.raises(UserError, match=f"{cause}.* data.{key}="):
        trained(root)
    expected, (train, test) = dict(zip(names, labels, strict=True)), trained(root, **{key: option})
    assert discovered(root, **{key: option}) == train | test == expected


def test_a_level_without_images_is_refused(tmp_path, write_images):
    with pytest.raises(UserError, match="No image lies in a class folder at --label-level 2"):
        discovered(write_images(tmp_path / "in", "cat/1", "dog/2"), label_level=2)


def test_a_label_file_that_contradicts_the_folders_stops_both(tmp_path, write_images):
    root = write_images(tmp_path / "in", "north/1.png", "north/2.png", "south/3.png")
    (root / "labels.csv").write_text("file,label\n1.png,0\n2.png,0\n3.png,1\n")
    assert [*discovered(root).values()] == ["north", "north", "south"]
    (root / "labels.csv").write_text("file,label\n1.png,cat\n2.png,dog\n3.png,cat\n")
    for read in (discovered, trained):
        with pytest.raises(UserError, match=r"labels\.csv gives the images other labels"):
            read(root)


def test_a_label_file_among_loose_images_is_not_passed_over(tmp_path, write_images):
    root = write_images(tmp_path / "in", "1.png", "2.png", "3.png")
    (root / "weather.csv").write_text("day,rain\nMonday,4\n")
    with pytest.warns(UserWarning, match=r"weather\.csv"):
        assert {*discovered(root).values()} == {None}
    (root / "labels.csv").write_text("file,label\n1.png,cat\n2.png,dog\n")
    with pytest.raises(UserError, match=r"--labels \S+labels\.csv.* --labels none"):
        discovered(root)


def test_deleted_files_and_snapshots_are_no_images(tmp_path, write_images):
    bins = ["#recycle", "@Recycle", "@Recently-Snapshot", "#snapshot", "$RECYCLE.BIN", "lost+found"]
    root = write_images(tmp_path / "in", "recycle/1", "dog/2", *(f"{x}/dog/3" for x in bins))
    assert discovered(root) == {"recycle/1": "recycle", "dog/2": "dog"}


@pytest.mark.parametrize(
    ("photo", "other", "is_flat", "reason"),
    [
        ("cat/1.jpg", "cat/1_mask.png", True, "a mask"),
        ("cat/1.png", "cat/mask_1.png", True, "a mask"),
        ("cat/1.jpg", "cat/1.png", True, "a mask"),
        ("images/cat/1.jpg", "masks/cat/1.png", True, "a mask"),
        ("train/1.jpg", "train_masks/1_mask.gif", True, "a mask"),
        ("cat/1.jpg", "cat/thumbs/1.jpg", False, "a thumbnail"),
        ("people/1.jpg", "people/1_mask.jpg", False, None),
        ("cat/1.jpg", "cat/1.png", False, None),
        ("cat/1.jpg", "cat/2_mask.png", True, None),
    ],
)
def test_masks_and_thumbnails_are_skipped_and_listed(tmp_path, photo, other, is_flat, reason):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    for name, pixels in [(photo, noise), (other, np.tri(32, dtype=bool) if is_flat else noise)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    examples, skipped = image_files(tmp_path)
    assert skipped == ([(other, f"it is {reason} of {photo}")] if reason else [])
    assert len(examples) == 2 - len(skipped)


@pytest.mark.slow
def test_the_keys_for_labels_may_change_while_the_labels_stay(tmp_path, write_images):
    """So a run can answer a question of the reader that was not asked when it began."""
    names = [f"{label}/{row}.png" for label in ("cat", "dog", "unknown") for row in range(12)]
    root, run = write_images(tmp_path / "in", *names), tmp_path / "run"
    folder = ["data.source=folder", f"data.path={root}", "data.image_size=8", "train.epochs=1"]
    results = train(tiny.config("gcr", *folder, "data.keep_label=[unknown]"), run)
    stored = run / "config.yaml"
    stored.write_text(stored.read_text().replace("keep_label:\n  - unknown", "keep_label: []"))
    with pytest.raises(UserError, match="Cannot tell whether unknown"):
        evaluate(run)
    assert evaluate(run, ["data.keep_label=[unknown]"])["accuracy"] == results["accuracy"]
    with pytest.raises(UserError, match="The data has changed"):
        train(tiny.config("gcr", *folder, "data.no_label=[unknown]"), run)
