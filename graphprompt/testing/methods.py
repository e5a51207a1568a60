"""The checks of a method. Each takes a finished run, and an empty folder to work in."""

import os
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_equal

from graphprompt.config import flatten
from graphprompt.methods import Config, method_class, stored_config
from graphprompt.methods.base.protocol import embeds
from graphprompt.runs.exporting import export, load_export
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.report import write_report
from graphprompt.runs.tasks import create_task, method_title, offered_metrics
from graphprompt.runs.training import evaluate, train
from graphprompt.tools.planning.shapes import imagined_data
from graphprompt.tools.planning.steps import abstract_step, stage_names
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.run_folder import RunFolder


def check_method(config: Config, folder: str | os.PathLike[str]) -> None:
    """Trains a small run, and checks that evaluation, resuming, export, report and plan work.

    Args:
        config: A config that trains quickly, for at least two epochs with a checkpoint after each.
        folder: A new folder to work in.
    """
    train(config, run := Path(folder) / "run")
    for check in CHECKS:
        (scratch := Path(folder) / check.__name__).mkdir()
        check(run, scratch)


def evaluate_repeats_the_metrics(run: Path, scratch: Path) -> None:
    config, results = stored_config(RunFolder(run)), flatten(RunFolder(run).results() or {})
    method, again = method_class(config.method), evaluate(run)
    assert_equal([again[key] for key in method.figures], [results[key] for key in method.figures])
    offered = [key for key, lacking in offered_metrics(config).items() if not lacking]
    missing = [x for x in {*offered, *method.figures} if not np.isfinite(results.get(x, np.nan))]
    assert_equal(missing, [], "These metrics are not in the results.")


def a_resumed_run_ends_the_same(run: Path, scratch: Path) -> None:
    resumed = RunFolder(shutil.copytree(run, scratch / "run"))
    (resumed.path / "results.json").unlink()
    (resumed.checkpoints / str(resumed.checkpoint_steps()[0])).rmtree()
    train(stored_config(resumed), resumed.path)
    first, second = (jax.tree.leaves(load_checkpoint(x)[1:]) for x in (RunFolder(run), resumed))
    assert_equal(first, second, "A step must depend only on its state, its batch and its key.")
    assert_equal(resumed.results(), RunFolder(run).results())


def an_export_predicts_as_its_run(run: Path, scratch: Path) -> None:
    config = stored_config(RunFolder(run))
    if method_class(config.method).task.why_no_predictions(run):
        return
    export(run, scratch / "model")
    images = create_task(config).split.train.take(np.arange(8))
    predictor, model = Predictor.from_run(run), load_export(scratch / "model")
    by_run, by_export = predictor.predict(images), model(images)
    assert_equal(by_export.labels, by_run.labels)
    assert_allclose(by_export.confidence, by_run.confidence, atol=1e-5)
    assert_allclose(by_export.probabilities.sum(1), 1, atol=1e-5)
    if embeds(predictor.method):
        pixels = np.array([model.preprocessing(images.images[i]) for i in range(8)])
        expected = jax.jit(predictor.method.embed)(predictor.variables, pixels)
        assert_allclose(model.embed(images), expected, atol=1e-5)
        assert_allclose(
            np.linalg.norm(expected, axis=1),
            1,
            atol=1e-4,
            err_msg="Embeddings must have unit length.",
        )


def the_report_is_whole(run: Path, scratch: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Figures that need the model")
        page = write_report([run], scratch / "report.html").read_text("utf-8")
    wanted = f": {method_title(stored_config(RunFolder(run)))}", "Learning rate"
    assert_equal([text for text in wanted if text not in page], [], "The report lacks these.")


def every_stage_is_planned_without_data(run: Path, scratch: Path) -> None:
    config = stored_config(RunFolder(run))
    summary = imagined_data(config)[0]
    for stage in stage_names(config, summary):
        step, arguments = abstract_step(config, summary, stage, jax.devices())
        state, output, _ = jax.eval_shape(step, *arguments)
        before, after = jax.tree.structure(arguments[0]), jax.tree.structure(state)
        assert_equal(after, before, "A step must keep the structure of its state.")
        assert_equal(
            {"loss", "gradient_norm"} - output.scalars.keys(),
            set(),
            "A step must log these scalars.",
        )


CHECKS = (
    evaluate_repeats_the_metrics,
    a_resumed_run_ends_the_same,
    an_export_predicts_as_its_run,
    the_report_is_whole,
    every_stage_is_planned_without_data,
)
