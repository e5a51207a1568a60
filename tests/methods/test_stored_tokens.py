import dataclasses
import errno
import itertools
import shutil
import threading
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from jax.flatten_util import ravel_pytree

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import data
from graphprompt.config import StoreConfig
from graphprompt.data.augment import RandomCrop
from graphprompt.data.images import UnreadableImage
from graphprompt.methods.base.discovering.token_store import TokenStore
from graphprompt.methods.base.protocol import sharded
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import train
from graphprompt.runtime.devices import AXIS
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.training.checkpoints import load_checkpoint, stored_summary
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import variables_of
from tests.training import tiny

IMAGES = np.random.default_rng(0).integers(0, 255, (5, 6, 6, 3), np.uint8)
PREPROCESSING = data.Preprocessing(4, resize=6)
VIEW_BYTES = 2 * 16 * 3


class Encoder:
    """Gives the pixels as tokens, and counts them."""

    views = 0

    def __call__(self, pixels):
        self.views += len(pixels)
        return pixels.reshape(-1, 16, 3).astype("f2")


def store(folder, images=IMAGES, model="a", room=100):
    encoder, names = Encoder(), [str(row) for row in range(len(images))]
    settings = StoreConfig(views=2, path=str(folder), gigabytes=(room * VIEW_BYTES + 1) / 1e9)
    examples = data.Examples(images, np.full(len(images), -1), names)
    views = PREPROCESSING, RandomCrop(PREPROCESSING)
    return TokenStore(examples, views, encoder, (16, 3), lambda: model, settings), encoder


def everything(stored):
    return stored.read(np.arange(5)[:, None], np.arange(2))


def test_views_are_made_once_for_each_image_and_model(tmp_path):
    first, encoder = store(tmp_path)
    tokens = everything(first)
    np.testing.assert_array_equal(tokens[:, 0], IMAGES[:, 1:5, 1:5].reshape(5, 16, 3))
    assert (encoder.views, (tokens[:, 0] != tokens[:, 1]).any()) == (10, True)

    again, encoder = store(tmp_path, np.concatenate([255 - IMAGES[:1], IMAGES[:0:-1]]))
    np.testing.assert_array_equal(everything(again)[1:], tokens[:0:-1])
    assert encoder.views == 2
    assert len(store(tmp_path, model="b")[0].missing()) == 10


def test_lost_and_cut_files_are_made_again_even_during_a_run(tmp_path):
    stored, encoder = store(tmp_path / "tokens")
    tokens = everything(stored)
    next(tmp_path.glob("tokens/*")).write_bytes(b"cut")
    np.testing.assert_array_equal(everything(stored), tokens)
    assert encoder.views == 11
    shutil.rmtree(tmp_path / "tokens")
    np.testing.assert_array_equal(everything(stored), tokens)


class Breakable(list):
    """Images of which those that are None cannot be read."""

    def __getitem__(self, row):
        if (image := super().__getitem__(row)) is None:
            raise UnreadableImage(str(row), "it is damaged")
        return image


@pytest.mark.parametrize(
    ("is_listed_first", "image"), [(False, None), (True, None), (True, 255 - IMAGES[1])]
)
def test_an_unreadable_or_changed_image_leaves_no_tokens_behind(is_listed_first, image, tmp_path):
    stored, _ = store(tmp_path / "shared", images := Breakable(IMAGES))
    if is_listed_first:
        assert len(stored.missing()) == 10
    images[1] = image
    with pytest.warns(UserWarning, match="image 1: .* left out"):
        stored.fill()
    assert (stored.unreadable, len(list(tmp_path.glob("shared/*")))) == ({1}, 8)
    with pytest.raises(UnreadableImage):
        everything(stored)
    mended, fresh = (everything(store(tmp_path / name)[0]) for name in ("shared", "fresh"))
    np.testing.assert_array_equal(mended, fresh)


@pytest.mark.filterwarnings("ignore:Cannot read the image")
def test_the_copy_of_a_lost_image_is_stored_and_most_images_cannot_be_lost(tmp_path):
    stored, _ = store(tmp_path, images := Breakable(IMAGES[[0, 0, 2]]))
    stored.missing()
    images[1] = None
    np.testing.assert_array_equal(stored.read(0, 0), IMAGES[0, 1:5, 1:5].reshape(16, 3))
    with pytest.raises(TrainingError, match="2 of 3 images are unreadable"):
        store(tmp_path, Breakable([None, IMAGES[0], None]))[0].fill()


def test_the_cap_drops_other_runs_tokens_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    store(tmp_path)[0].fill()
    store(tmp_path, model="b", room=13)[0].fill()
    assert len(list(tmp_path.glob("*.tokens"))) == 13
    assert not store(tmp_path, model="b")[0].missing()
    assert (tmp_path / "notes.txt").exists()
    with pytest.raises(UserError, match=r"above store\.gigabytes"):
        store(tmp_path, room=9)


def test_a_full_disk_keeps_what_was_stored(tmp_path, monkeypatch):
    def write(path, content, write=Path.write_bytes):
        is_full = len(list(tmp_path.iterdir())) >= 4
        write(path, content[:9] if is_full else content)
        if is_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write)
        with pytest.raises(TrainingError, match=r"No space left.*store\.path"):
            store(tmp_path)[0].fill()
    assert (len(list(tmp_path.iterdir())), len(store(tmp_path)[0].missing())) == (4, 6)


@pytest.fixture
def stored(tmp_path):
    """Settings for training a random two-block DINOv2 from stored tokens."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 1}
    (model := tmp_path / "model").mkdir()
    write_checkpoint(model, {"model_type": "dinov2", "patch_size": 4, "image_size": 8, **sizes})
    settings = [f"model.name={model}", "model.options=null", "data.image_size=8"]
    return [*settings, "store.views=3", f"store.path={tmp_path / 'tokens'}"]


@pytest.mark.slow
def test_the_trained_model_needs_no_store_and_its_run_resumes_without_it(stored, tmp_path):
    config, run = tiny.config("promptcal", *stored), tmp_path / "run"
    train(config, run)
    task, weights = create_task(config), load_checkpoint(RunFolder(run)).weights()
    variables, images = variables_of(weights), task.split.train
    from_tokens = task.outputs(sharded(task.method, task.method.embed), variables, images).values
    shutil.rmtree(tmp_path / "tokens")
    pixels = np.stack([task.summary.preprocessing(image) for image in images.images])
    np.testing.assert_allclose(
        jax.jit(task.method.embed)(variables, pixels), from_tokens, atol=2e-3
    )
    assert len(Predictor.from_run(run).predict(images).labels) == len(images)
    assert not (tmp_path / "tokens").exists()

    again = shutil.copytree(run, tmp_path / "again")
    (again / "results.json").unlink()
    shutil.rmtree(max(again.glob("checkpoints/*[0-9]"), key=lambda step: int(step.name)))
    train(config, again)
    tiny.assert_identical(again, run)


@pytest.mark.parametrize("largest", [1.5e5, 3e6])
def test_huge_tokens_are_kept_or_refused_but_never_clipped(largest, stored, tmp_path):
    weights = safetensors.numpy.load_file(file := tmp_path / "model" / "model.safetensors")
    weights["embeddings.cls_token"][..., :2] = largest, largest / 3
    safetensors.numpy.save_file(weights, file)
    task = create_task(tiny.config("promptcal", *stored))
    if largest > 2e6:
        with pytest.raises(UserError, match=r"cannot be stored.*store\.views=0"):
            next(task.batches(0, 1))
        return
    class_tokens = task.method.rows(next(task.batches(0, 1))).values[:, 0, :2]
    np.testing.assert_allclose(class_tokens / np.array([largest, largest / 3]), 1, rtol=1e-3)


def test_images_are_decoded_and_batches_read_by_several_threads(stored, monkeypatch):
    def meeting(name):
        """Makes the first two calls of a method wait for each other, which one thread cannot."""
        method, both, calls = getattr(TokenStore, name), threading.Barrier(2), itertools.count()

        def waiting(*arguments):
            if next(calls) < 2:
                both.wait(60)
            return method(*arguments)

        monkeypatch.setattr(TokenStore, name, waiting)

    def batches(threads):
        task = create_task(tiny.config("promptcal", *stored, f"data.threads={threads}"))
        return task.config.store.path, list(task.batches(0, 6))

    folder, expected = batches(1)
    shutil.rmtree(folder)
    meeting("_view"), meeting("read")
    chex.assert_trees_all_equal(batches("auto")[1], expected)


@pytest.mark.filterwarnings("ignore:Cannot read the image")
def test_batches_of_tokens_leave_out_an_image_that_is_lost_during_a_run(stored, tmp_path):
    whole = create_task(config := tiny.config("promptcal", *stored, "data.limit=20"))
    images = Breakable(whole.split.train.images)
    split = whole.split._replace(train=dataclasses.replace(whole.split.train, images=images))
    task = type(whole)(
        type(whole.method), config, split, whole.summary.preprocessing, whole.augment
    )
    (before,) = task.tokens.in_order()
    lost = int(next(task.batches(0, 1))["indices"][0])
    images[lost] = None
    shutil.rmtree(tmp_path / "tokens")

    batch = next(task.batches(0, 1))
    assert lost not in batch["indices"]
    assert task.skipped == {lost}
    np.testing.assert_array_equal(batch["labels"], split.train.labels[batch["indices"]])
    (after,) = task.tokens.in_order()
    assert np.flatnonzero(after["unreadable"]).tolist() == [lost]
    kept = (np.delete(x["images"].values, lost, 0) for x in (before, after))
    np.testing.assert_array_equal(*kept)


@pytest.mark.slow
def test_the_last_step_rewinds_the_trained_block(stored):
    settings = [*stored, "optimizer.schedule=constant", "optimizer.learning_rate=0.1"]

    def block(rewind, step):
        task = create_task(tiny.config("promptcal", *settings, f"promptcal.rewind={rewind}"))
        stage = task.stage("stage1", {})
        state = stage.init(jax.random.key(0), {})
        state["step"] += step % (task.epochs["stage1"] * task.steps_per_epoch)
        first = state["params"]["backbone"]["block_1"]

        def objective(params):
            return sum(x.sum() for x in jax.tree.leaves(params)), None

        update = jax.vmap(lambda _: stage.descend(state, objective)[0], axis_name=AXIS)
        moved = update(np.zeros(1))["params"]["backbone"]["block_1"]
        return ravel_pytree(moved)[0] - ravel_pytree(first)[0]

    assert np.abs(block(0, -1)).min() > 1e-4
    np.testing.assert_allclose(block(0.75, -1), block(0, -1) / 4, atol=1e-6)
    np.testing.assert_array_equal(block(0.75, -2), block(0, -2))


@pytest.mark.parametrize("method", ["simgcd", "selex"])
def test_other_methods_train_from_the_store(method, stored, tmp_path):
    results = train(tiny.config(method, *stored, "train.epochs=1"), tmp_path / "run")
    assert np.isfinite(results["final_loss"])
    size = stored_summary(RunFolder(tmp_path / "run")).train_size
    assert len(list(tmp_path.glob("tokens/*"))) == 3 * size


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("promptcal.trainable_blocks=all", "first block must be frozen"),
        ("promptcal.trainable_blocks=0", "the last must train"),
        ("model.name=tiny_vit", "not one pretrained ViT"),
        ("promptcal.distill_source=digits", "needs fresh views"),
        ("store.gigabytes=0.00001", "lower data.limit"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_any_work(setting, message, stored, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tiny.config("promptcal", *stored, setting), tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
