"""Images that cannot be decoded are left out of every result, and counted."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from graphprompt import Benchmark, cli, data
from graphprompt.config import DataConfig
from graphprompt.data.images import UnreadableImage
from graphprompt.methods.base.discovering.benchmark import load_split
from graphprompt.runs.exporting import evaluate_export, export, load_export
from graphprompt.runs.listing import Listing, parts_of, run_outputs
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, train
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.results import summarise
from graphprompt.training.run_folder import RunFolder
from tests.export.test_evaluating import read
from tests.training import tiny

pytestmark = pytest.mark.filterwarnings("ignore:Skipped", "ignore:Cannot read the image")


class Damaged:
    """The images of some examples, of which these rows cannot be read."""

    def __init__(self, examples, rows):
        self.examples, self.rows = examples, set(rows)

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, row):
        if row in self.rows:
            raise UnreadableImage(self.examples.names[row], "it is damaged")
        return self.examples.images[row]


def damaged(examples, rows):
    return dataclasses.replace(examples, images=Damaged(examples, rows))


def damaged_and_removed(split, **rows):
    """A split in whose parts these rows are unreadable, and one that never had them."""
    broken = {name: damaged(getattr(split, name), lost) for name, lost in rows.items()}
    kept = {name: np.delete(np.arange(len(broken[name])), lost) for name, lost in rows.items()}
    smaller = {name: getattr(split, name).take(own) for name, own in kept.items()}
    truth = split.truth[kept.get("train", slice(None))]
    return split._replace(**broken), split._replace(truth=truth, **smaller)


@pytest.mark.parametrize(
    "method",
    [
        "gcr",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("own", "promptcal", "simgcd", "selex")),
    ],
)
def test_figures_and_listings_are_those_without_the_images(method, finished, tmp_path):
    task, checkpoint = (
        create_task(tiny.config(method)),
        load_checkpoint(RunFolder(finished(method))),
    )
    stage, weights, figures = checkpoint.progress.stage, checkpoint.weights(), []
    rows = {"train": [0, 17], "validation": [3]}
    if task.split.test:
        rows["test"] = [1, 29]
    for name, split in zip("ab", damaged_and_removed(task.split, **rows), strict=True):
        task.split = split
        figures.append((evaluation := task.evaluate(stage, weights)).figures)
        outputs, summary = run_outputs(task, weights, evaluation), task.summary
        listing = Listing(tmp_path / name)
        listing.write(parts_of(task.split), outputs, summary.class_names, summary.num_known)
    assert figures[0] == pytest.approx(figures[1] | {"unreadable": 3}, abs=1e-5)
    assert "3 unreadable image(s) left out" in summarise(figures[0])
    np.testing.assert_equal(read(tmp_path / "a"), read(tmp_path / "b"))
    for file in tmp_path.glob("a/*.npy"):
        np.testing.assert_allclose(np.load(file), np.load(tmp_path / "b" / file.name), atol=1e-5)


def test_a_benchmark_leaves_out_some_images_but_not_most_nor_all_labels_of_a_class():
    config = tiny.config("promptcal", "split.protocol=inductive")
    split, *views = load_split(config)

    def figures(split):
        def embed(_, images):
            rows = images.reshape(len(images), -1)
            return rows / jax.numpy.linalg.norm(rows, axis=1, keepdims=True)

        return Benchmark(config, split, *views).evaluate(embed, {})

    with_damage, without = damaged_and_removed(split, train=[5], test=[0, 7])
    with pytest.warns(UserWarning, match=f"{split.train.names[5]}: it is damaged"):
        assert figures(with_damage) == figures(without) | {"unreadable": 3}
    with pytest.raises(TrainingError, match=r"images are unreadable.*it is damaged"):
        figures(split._replace(train=damaged(split.train, range(len(split.train) // 2 + 1))))
    with pytest.raises(TrainingError, match="Every labelled image of the class '2'"):
        figures(split._replace(train=damaged(split.train, np.flatnonzero(split.train.labels == 2))))


def test_training_stops_if_most_images_are_unreadable_though_never_many_in_a_row():
    task = create_task(tiny.config("gcr"))
    rows = [row for row in range(len(task.split.train)) if row % 3]
    task.split = task.split._replace(train=damaged(task.split.train, rows))
    with pytest.raises(TrainingError, match="34 of 66 images are unreadable"):
        list(task.batches(0, 4))


@pytest.mark.slow
def test_selex_gives_an_unreadable_image_no_cluster():
    task = create_task(tiny.config("selex"))
    task.split = task.split._replace(train=damaged(task.split.train, [4, 20]))
    state = jax.jit(task.stage("train", {}).init)(jax.random.key(0), {})
    groups = task.before_epoch("train", 0, state)["levels"]["groups"]
    assert np.flatnonzero((groups < 0).any(1)).tolist() == [4, 20]
    labels = np.delete(task.split.train.labels, [4, 20])
    np.testing.assert_array_equal(
        np.delete(groups[:, 0], [4, 20])[labels >= 0], labels[labels >= 0]
    )


def test_a_prediction_stops_at_an_image_that_breaks_after_it_was_checked(finished):
    examples = damaged(data.load_dataset(DataConfig()).train.take([0, 1]), [1])
    with pytest.raises(UserError, match="it is damaged"):
        Predictor.from_run(finished("gcr")).predict(examples)


def damage(file):
    """Spoils a PNG's pixels, and keeps the beginning and the end that listing checks."""
    at = (content := file.read_bytes()).index(b"IDAT") + 4
    file.write_bytes(content[:at] + b"\xff" * 8 + content[at + 8 :])


@pytest.fixture
def folder(tmp_path):
    """Settings for a folder of digits, with damage in 2 of 48 training and 1 of 16 test images."""
    digits = data.load_dataset(DataConfig()).train
    digits = digits.take(digits.labels < 4)
    for row in range(64):
        place = tmp_path / "digits" / ("train" if row < 48 else "test") / str(digits.labels[row])
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.images[row]).save(place / f"{row}.png")
        if row in (1, 30, 55):
            damage(place / f"{row}.png")
    return ["data.source=folder", f"data.path={tmp_path / 'digits'}", "data.validation_fraction=0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "count"), [("gcr", 1), ("own", 1), ("mae", 1), ("promptcal", 2), ("selex", 2)]
)
def test_a_run_its_report_and_its_export_count_the_damaged_files(
    method, count, folder, tmp_path, capsys
):
    arguments, run = [*tiny.ARGUMENTS[method], *folder, "train.report=true"], tmp_path / "run"
    assert cli.main(["train", *arguments, "--out", str(run)]) == 0
    printed, results = capsys.readouterr().out, RunFolder(run).results()
    assert (results["unreadable"], results["unreadable_in_training"]) == (count, 2)
    assert f"{count} unreadable image(s) left out" in printed
    assert "unreadable in training: 2" in printed
    page = (run / "report.html").read_text()
    assert "Unreadable images left out" in page
    assert "Figures that need the model" not in page
    assert evaluate(run)["unreadable"] == count
    if method in ("gcr", "promptcal"):
        export(run, tmp_path / "model")
        figures = evaluate_export(tmp_path / "model", folder[1:2], tmp_path / "listed")
        name = "accuracy" if method == "gcr" else "all"
        assert (figures[name], figures["unreadable"]) == (results[name], count)
        listed = read(tmp_path / "listed")["image"]
        assert len(listed) == len(np.load(tmp_path / "listed/embeddings.npy")) == 61
        with pytest.raises(UserError, match="Cannot read the image"):
            load_export(tmp_path / "model")(create_task(tiny.config(method, *folder)).split.train)


@pytest.mark.slow
def test_the_count_of_training_outlasts_a_resumption(folder, tmp_path):
    train(tiny.config("gcr", *folder, "train.max_steps=3"), tmp_path / "run")
    for row in (1, 30):
        (file,) = tmp_path.glob(f"digits/train/*/{row}.png")
        shutil.copy(next(tmp_path.glob("digits/train/*/0.png")), file)
    assert train(tiny.config("gcr", *folder), tmp_path / "run")["unreadable_in_training"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smooth_gcr", "selex"])
def test_two_hosts_leave_out_and_count_what_one_does(method, folder, tmp_path):
    settings = [*folder, "data.on_device=true", "data.augmentation=pad_crop"]
    expected = train(tiny.config(method, *settings), tmp_path / "one")
    with tiny.two_hosts(tiny.command(method, tmp_path / "two", *settings)) as hosts:
        for host in hosts:
            tiny.finish(host)
    results = json.loads((tmp_path / "two/results.json").read_text())
    for name in (
        "unreadable",
        "unreadable_in_training",
        "all" if method == "selex" else "accuracy",
    ):
        assert results[name] == expected[name]
