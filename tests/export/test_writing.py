"""What an export holds, and that writing one never costs the user a file."""

import errno
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from gcr_jax import list_models
from graphprompt.data import Preprocessing
from graphprompt.methods import load_config
from graphprompt.methods.base.classifying.classifier import Classifier
from graphprompt.runs.exporting import export, folder, is_export, load_export, writing
from graphprompt.runs.exporting.program import trace_program
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def manifest_of(root):
    return json.loads((root / "export.json").read_text())


def test_discovery_keeps_the_backbone_and_centres_and_names_its_clusters(exports):
    weights = safetensors.numpy.load_file(exports["promptcal"] / "weights.safetensors")
    assert weights.pop("centers").shape == (10, 8)
    assert weights.pop("reach") > 0
    assert all(name.startswith("params/backbone/") for name in weights)
    manifest = manifest_of(exports["promptcal"])
    assert manifest["class_names"] == [*"01234", *(f"novel_0{i}" for i in range(1, 6))]
    assert (manifest["num_known"], manifest["preprocessing"]["image_size"]) == (5, 8)


def test_an_export_names_no_folder_of_the_code_or_its_own(exports):
    for root in exports.values():
        everything = b"".join(filter(None, contents(root).values()))
        for path in (root.parents[1], Path(__file__).parents[2]):
            assert str(path).encode() not in everything


def test_other_folders_and_files_are_refused_untouched(runs, tmp_path):
    (tmp_path / "export.json").write_text('{"format": "another tool\'s"}')
    for out, message in [
        (tmp_path, "other files than an export"),
        (tmp_path / "export.json", "is a file"),
        (tmp_path / "export.json" / "below", "Cannot write"),
        (runs["gcr"], "other files than an export"),
    ]:
        before = contents(tmp_path), contents(runs["gcr"])
        with pytest.raises(UserError, match=message):
            export(runs["gcr"], out)
        assert not is_export(out)
        assert (contents(tmp_path), contents(runs["gcr"])) == before


def test_a_folder_that_is_no_run_leaves_nothing(tmp_path):
    with pytest.raises(UserError, match="not a run folder"):
        export(tmp_path, tmp_path / "out")
    assert not contents(tmp_path)


def test_an_earlier_export_is_replaced_and_added_files_stay(runs, exports, tmp_path):
    out = shutil.copytree(exports["promptcal"], tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    export(runs["gcr"], out)
    assert manifest_of(out) == manifest_of(exports["gcr"])
    assert {p.name for p in out.iterdir()} == {"notes.txt"} | {
        p.name for p in exports["gcr"].iterdir()
    }


def test_a_full_disk_leaves_the_earlier_export_or_nothing(runs, exports, tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree(exports["promptcal"], tmp_path / "earlier")
    before = contents(tmp_path)
    monkeypatch.setattr(writing, "write_whole", full)
    for name in ("earlier", "new"):
        with pytest.raises(UserError, match="No space left"):
            export(runs["gcr"], tmp_path / name)
    assert contents(tmp_path) == before


def test_an_export_stopped_while_moving_in_is_none_and_can_be_repeated(runs, tmp_path, monkeypatch):
    move = folder._move

    def stop_at_the_program(source, target):
        if source.name == folder.PROGRAM:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(folder, "_move", stop_at_the_program)
        with pytest.raises(KeyboardInterrupt):
            export(runs["gcr"], tmp_path)
    assert not is_export(tmp_path)
    export(runs["gcr"], tmp_path)
    assert len(load_export(tmp_path).class_names) == 10


def test_an_unfinished_run_is_exported_with_a_warning(runs, tmp_path):
    run = shutil.copytree(runs["gcr"], tmp_path / "run")
    (run / "results.json").unlink()
    with pytest.warns(UserWarning, match="has not finished"):
        export(run, tmp_path / "out")
    assert manifest_of(tmp_path / "out")["checkpoint"] is None


def test_a_model_that_calls_back_to_python_is_explained(runs, monkeypatch):
    predictor = Predictor.from_run(runs["gcr"])
    monkeypatch.setattr(
        predictor,
        "probabilities",
        lambda _, x: jax.pure_callback(np.flip, x, x, vmap_method="sequential"),
    )
    with pytest.raises(UserError, match="cannot be exported as StableHLO"):
        trace_program(predictor)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_models())
def test_every_backbone_takes_a_free_batch_size(name):
    config = load_config(None, [f"model.name={name}"])
    summary = DataSummary(("a", "b", "c"), 3, 1, Preprocessing(64), "")
    shapes = jax.eval_shape(Classifier(config, summary).init, jax.random.key(0))
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    program = trace_program(Predictor(config, summary, variables))
    assert str(program.out_avals[0]) == "float32[batch,3]"
