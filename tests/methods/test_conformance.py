"""What every method must do. A new built-in one needs an entry in `tiny.ARGUMENTS`."""

import ast
import shutil

import jax
import numpy as np
import pytest

from graphprompt.config import flatten
from graphprompt.methods import load_config, method_class
from graphprompt.methods.registry import BUILT_IN
from graphprompt.runs.exporting import export, load_export
from graphprompt.runs.planning.shapes import imagined_data
from graphprompt.runs.planning.steps import abstract_step, stage_names
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.report import write_report
from graphprompt.runs.sweep_table import choose_columns
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, train
from graphprompt.runtime.errors import UserError
from graphprompt.training.run_folder import RunFolder
from tests.manual import ROOT
from tests.training import tiny

every_method = pytest.mark.parametrize("name", [*BUILT_IN, "own"])


@every_method
def test_a_sweeps_figures_are_in_the_results_and_evaluate_repeats_them(name, finished):
    config, results = tiny.config(name), flatten(RunFolder(finished(name)).results())
    method, again = method_class(config.method), evaluate(finished(name))
    assert all(again[key] == results[key] for key in choose_columns(config, []))
    offered = [key for key, lacking in method.measures(config).items() if not lacking]
    assert set(method.figures) <= set(offered)
    assert all(np.isfinite(results[key]) for key in offered)


@every_method
def test_a_run_resumes_to_the_same_end(name, finished, tmp_path):
    run = shutil.copytree(finished(name), tmp_path / "run")
    (run / "results.json").unlink()
    shutil.rmtree(max(run.glob("checkpoints/*[0-9]"), key=lambda step: int(step.name)))
    train(tiny.config(name), run)
    tiny.assert_identical(run, finished(name))


@every_method
def test_an_export_predicts_as_its_run_or_both_are_refused(name, finished, tmp_path):
    if method_class(tiny.config(name).method).why_no_predictions("run"):
        with pytest.raises(UserError, match="names no classes"):
            export(finished(name), tmp_path / "model")
        return
    export(finished(name), tmp_path / "model")
    images = create_task(tiny.config(name)).split.train.take(np.arange(8))
    predictor, model = Predictor.from_run(finished(name)), load_export(tmp_path / "model")
    by_run, by_export = predictor.predict(images), model(images)
    assert model.embeds == (name != "own")
    if model.embeds:
        pixels = np.array([model.preprocessing(images.images[i]) for i in range(8)])
        expected = jax.jit(predictor.method.embed)(predictor.variables, pixels)
        np.testing.assert_allclose(model.embed(images), expected, atol=1e-5)
    assert by_run.labels == by_export.labels
    np.testing.assert_allclose(by_run.confidence, by_export.confidence, atol=1e-5)
    np.testing.assert_allclose(by_export.probabilities.sum(1), 1, atol=1e-5)


@pytest.mark.filterwarnings("error:Figures that need the model")
@every_method
def test_a_report_has_the_title_and_the_curves(name, finished, tmp_path):
    config = tiny.config(name)
    page = write_report([finished(name)], tmp_path / "report.html").read_text("utf-8")
    assert f": {method_class(config.method).title(config)}" in page
    assert "Learning rate" in page


@every_method
def test_every_stage_is_planned_without_data(name):
    config = tiny.config(name)
    summary = imagined_data(config)[0]
    stages = stage_names(config, summary)
    assert stages
    for stage in stages:
        step, arguments = abstract_step(config, summary, stage, jax.devices())
        state, output, _ = jax.eval_shape(step, *arguments)
        assert jax.tree.structure(state) == jax.tree.structure(arguments[0])
        assert {"loss", "gradient_norm"} <= output.scalars.keys()


def test_an_unknown_method_is_an_error():
    with pytest.raises(UserError, match="Did you mean mae"):
        load_config(None, ["method=mea"])
    with pytest.raises(ValueError, match="Unknown method"):
        type(load_config())(method="mea")


def test_nothing_outside_methods_compares_a_methods_name():
    def compares(node):
        parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        values = [x.value for part in parts for x in ast.walk(part) if isinstance(x, ast.Constant)]
        return any(value in BUILT_IN for value in values)

    package = ROOT / "graphprompt"
    outside = set(package.rglob("*.py")) - set(package.glob("methods/**/*.py"))
    assert [f for f in outside if any(map(compares, ast.walk(ast.parse(f.read_bytes()))))] == []
