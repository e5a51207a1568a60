"""A user's clusterer, source, augmentation and discovery method, chosen by `module:name`."""

import csv
import dataclasses
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from examples import parts
from examples.contrastive import Contrastive
from graphprompt import (
    CategoryDiscovery,
    Dataset,
    DiscoveryMethod,
    Examples,
    Method,
    Optimizer,
    Stage,
    UserError,
    discover,
    load_export,
    train,
)
from graphprompt.cli import main
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.result_reading import read_result
from graphprompt.methods import is_idle
from graphprompt.runs.tasks import create_task
from graphprompt.runtime import imports
from graphprompt.testing import check_augmentation, check_clusterer, check_source
from graphprompt.testing.clusterers import LABELS, TRUTH, draw
from graphprompt.training.first_state import first_state
from graphprompt.training.metrics import read_metrics
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import Clustering, load_encoder
from tests import manual
from tests.encoders.tiny import saved
from tests.training import tiny

LEADERS = "examples.parts:Leaders"
PARTS = {
    "data.source": "examples.parts:bars",
    "data.augmentation": "examples.parts:shifted",
    "promptcal.clusterer": LEADERS,
}


@pytest.fixture
def new_process(monkeypatch):
    """Forgets which names the user has given."""
    return lambda: monkeypatch.setattr(imports, "_is_trusted", {})


def test_the_examples_pass_the_checks():
    check_clusterer(parts.Leaders())
    check_source(parts.bars)
    check_augmentation(parts.shifted)


def test_a_run_with_three_own_parts_opens_only_with_the_users_word(tmp_path, new_process, capsys):
    own = [*(f"{key}={name}" for key, name in PARTS.items()), "split.known_classes=[rows,columns]"]
    config = tiny.config("promptcal", *own, "promptcal.stage2_epochs=0")
    results = train(config, run := str(tmp_path / "run"))
    assert "2 known of 4 classes" in results["split"]

    new_process()
    export = ["export", run, "--out", str(tmp_path / "model")]
    assert (main(["evaluate", run]), main(export)) == (2, 2)
    assert f"add --trust {LEADERS}" in capsys.readouterr().err
    assert main([*export, "--trust", LEADERS]) == 0
    assert main(["evaluate", run, *(f"--trust={name}" for name in PARTS.values())]) == 0
    assert f"All {results['all']:.1%}" in capsys.readouterr().out

    new_process()
    model = load_export(tmp_path / "model")
    assert model.class_names == ("rows", "columns", "novel_01", "novel_02")
    assert model(parts.bars(None).train.images[:3]).novelty.shape == (3,)


def test_discover_stores_an_own_clusterer_and_its_novelty(tmp_path, new_process, capsys):
    names = [None if label < 0 else "ab"[label] for label in LABELS]
    np.save(tmp_path / "points.npy", draw(0))
    out, overrides = tmp_path / "found", [f"promptcal.clusterer={LEADERS}"]
    found = discover(tmp_path / "points.npy", labels=names, out=out, overrides=overrides)
    assert found.labels[40:44] == ["a", "b", *found.labels[2:4]]
    predicted = found.predict(np.concatenate([draw(1)[:4], draw(1, TRUTH + 4)[:2]]))
    assert predicted.labels[:4] == found.labels[:4]
    assert predicted.unfamiliar.tolist() == [False] * 4 + [True] * 2

    new_process()
    stored = read_result(open_store(OutputFolder(out)))
    assert stored.labels == found.labels
    with pytest.raises(UserError, match="--trust"):
        stored.predict(draw(1))
    assert main(["review", str(out), "--no-browser"]) == 2
    assert "--trust" in capsys.readouterr().err
    imports.trust([LEADERS])
    assert stored.predict(draw(1)).labels == found.labels


def test_the_estimator_takes_an_own_clusterer():
    estimator = CategoryDiscovery(clusterer=parts.Leaders()).fit(draw(0), LABELS)
    np.testing.assert_array_equal(estimator.predict(draw(1)), estimator.labels_)
    assert estimator.n_classes_ == 4


def swap_all(found, labels):
    """As k-means would leave it, if the labels were only written over its own numbers."""
    order = np.array([1, 0, 2, 3])
    assignments = np.where(labels >= 0, labels, order[found.assignments])
    return {"assignments": assignments, "fitted": {"centres": found.fitted["centres"][order]}}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda found, _: {"assignments": (found.assignments + 1) % 4}, "labelled c must be"),
        (lambda found, _: {"assignments": found.assignments - 1}, "from 0 to 3"),
        (lambda found, _: {"confidence": found.confidence * np.nan}, "`confidence`"),
        (lambda found, _: {"num_clusters": 5}, "not the 4 asked for"),
        (lambda found, _: {"fitted": {**found.fitted, "model": object()}}, "array of numbers"),
        (lambda found, _: {"fitted": {**found.fitted, "params": np.ones(1)}}, "name 'params'"),
        (lambda found, _: {"fitted": {"centres": found.fitted["centres"][:3]}}, "4 probabilities"),
        (lambda x, _: {"fitted": {"centres": x.fitted["centres"][[0, 1, 3, 2]]}}, "other numbers"),
        (swap_all, "other numbers"),
    ],
)
def test_a_clusterer_that_would_name_images_wrongly_is_stopped(fault, message):
    class Broken(parts.Leaders):
        def fit(self, key, points, labels, count=None):
            found = super().fit(key, points, labels, count)
            return dataclasses.replace(found, **fault(found, labels))

    with pytest.raises(UserError, match=f"Broken breaks the contract.*{message}"):
        CategoryDiscovery(4, clusterer=Broken()).fit(draw(0), LABELS)


def test_the_checks_find_a_clusterer_that_is_lawful_but_useless():
    class OneClass:
        def fit(self, key, points, labels, count=None):
            return Clustering(labels.clip(0), np.ones(len(points)), count or 2, {"x": np.ones(4)})

        def probabilities(self, fitted, points):
            return jnp.tile(jnp.eye(4)[0], (len(points), 1))

    class OnTheHost(parts.Leaders):
        def novelty(self, fitted, points):
            return np.asarray(points).sum(1)

    with pytest.raises(AssertionError, match="were not found"):
        check_clusterer(OneClass())
    with pytest.raises(UserError, match="under jit"):
        check_clusterer(OnTheHost())


IMAGES = np.zeros((2, 4, 4, 3), np.uint8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (IMAGES, [0, 1]), "must return"),
        (lambda: Dataset("x", ["a", "b"], Examples(IMAGES, [1, 2], "pq")), "from 0 to 1"),
        (lambda: Dataset("x", ["a", "b"], Examples(IMAGES, [0.5, 1], "pq")), "whole numbers"),
        (lambda: Dataset("x", ["a", "a"], Examples(IMAGES, [0, 1], "pq")), "`class_names`"),
        (lambda: Dataset("x", ["a", "b"], Examples(IMAGES, [0, 1], "pp")), "`names`"),
        (lambda: Dataset("x", ["a", "b"], Examples(IMAGES / 255, [0, 1], "pq")), "is float64"),
        (lambda: Dataset("x", ["a", "b"], Examples(IMAGES.swapaxes(1, 3), [0, 1], "pq")), "3, 4"),
    ],
)
def test_a_broken_source_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        check_source(lambda path: make())


def unseeded(image, rng):
    return np.random.default_rng().integers(0, 256, image.shape, np.uint8)


def normalised(image, rng):
    return image / 255


def doubled_in_place(image, rng):
    image //= 2
    return image.repeat(2, 0).repeat(2, 1)


def test_an_augmentation_is_checked_before_the_run_and_cannot_harm_the_images():
    def task(name):
        return create_task(tiny.config("gcr", f"data.augmentation={__name__}:{name}"))

    for name, message in (("unseeded", "from the generator"), ("normalised", "gave float64")):
        with pytest.raises(UserError, match=message):
            task(name)
    own = task("doubled_in_place")
    assert next(own.batches(0, 1))["images"].shape == (16, 1, 8, 8, 3)
    assert min(own.split.train.images[row].max() for row in range(60)) > 127


def test_stored_tokens_do_not_outlive_an_edit_of_the_augmentation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    named = []
    for body in ("image", "image[::-1]"):
        (tmp_path / "edited.py").write_text(f"def view(image, rng):\n    return {body}\n")
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        named.append(str(create_task(tiny.config("gcr", "data.augmentation=edited:view")).augment))
    assert named[0] != named[1]


def test_a_file_in_the_working_folder_wins_and_displaces_no_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "csv.py").write_text("def reader():\n    return 'mine'\n")
    assert imports.import_named("csv:reader", "method")() == "mine"
    assert sys.modules["csv"] is csv
    with pytest.raises(UserError, match=r"in .*json.__init__\.py 'Mine'"):
        imports.import_named("json:Mine", "method")


@pytest.mark.parametrize(
    ("extra", "message"),
    [("split.known_classes=[3,sevn]", "'sevn'"), ("split.known_fraction=0.5", "already says")],
)
def test_known_classes_can_be_listed(extra, message):
    split = create_task(tiny.config("simgcd", "split.known_classes=[7,3]")).split
    assert (split.num_known, "".join(split.class_names)) == (2, "7301245689")
    shown = np.flatnonzero(split.train.labels >= 0)
    assert {*split.truth[shown]} == {0, 1}
    with pytest.raises(UserError, match=message):
        create_task(tiny.config("simgcd", "split.known_classes=[7,3]", extra))


class Careless(Stage):
    """Its `init` ignores the given weights, as that of a model without any may."""

    def __init__(self, method, name):
        self.method, self.name = method, name
        self.optimizer = Optimizer(method.config.optimizer, 1, 1)

    def init(self, key, given):
        images = jnp.zeros(self.method.summary.image_shape(1))
        params = {self.name: self.method.backbone.init(key, images)["params"]}
        return self.optimizer.init(params) | {"teacher": params}

    def step(self, state, batch, key):
        raise NotImplementedError


@pytest.mark.slow
def test_an_own_discovery_method_keeps_its_pretrained_weights_and_has_a_baseline(tmp_path):
    model = saved(tmp_path / "model", "dinov2")
    config = tiny.config("own_discovery", f"model.name={model}", "model.options=null")
    task, pretrained = create_task(config), load_encoder(model).variables()["params"]
    assert type(task.method) is Contrastive
    given, key = task.first_variables(), jax.random.key(0)
    state = first_state(Careless(task.method, "backbone"), key, given)
    chex.assert_trees_all_equal(state["params"], state["teacher"], {"backbone": pretrained})
    with pytest.raises(UserError, match="would discard the pretrained weights"):
        first_state(Careless(task.method, "encoder"), key, given)

    assert task.stage("train", {}).views == 2
    untrained = ["promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0", "model.options=null"]
    same = tiny.config(
        "promptcal", f"model.name={model}", "promptcal.kmeans_restarts=10", *untrained
    )
    assert train(config, tmp_path / "own")["frozen"] == train(same, tmp_path / "frozen")["last"]


class Idle(DiscoveryMethod):
    pass


class Taskless(Method):
    stage = probabilities = None


def test_a_method_without_a_task_is_refused():
    with pytest.raises(UserError, match=r"is incomplete\. Define its create_task\."):
        tiny.config("own_discovery", f"method={__name__}:Taskless")


def test_a_discovery_method_without_a_loss_is_refused():
    with pytest.raises(UserError, match="Define its loss"):
        create_task(tiny.config("own_discovery", f"method={__name__}:Idle"))


@pytest.mark.slow
def test_a_subclass_changes_promptcals_loss_and_keeps_its_keys(finished, tmp_path):
    method = "examples.spread_promptcal:Spread"
    assert (is_idle(method, "promptcal.prompts"), is_idle(method, "gcr.weight")) == (False, True)
    train(tiny.config("promptcal", f"method={method}"), tmp_path)
    own, usual = (read_metrics(RunFolder(x)) for x in (tmp_path, finished("promptcal")))
    assert {row["stage"] for row in own if "correlation" in row} == {"stage1", "stage2"}
    assert own[0]["loss"] - usual[0]["loss"] == pytest.approx(own[0]["correlation"], abs=0.02)


def test_a_sweep_compares_methods(tmp_path, monkeypatch, capsys):
    def train(config, out):
        with (run := RunFolder(out)).lock():
            run.begin(config, {})
            run.finish({"all": config.train.epochs / 100})

    monkeypatch.setattr("graphprompt.tools.cells.train", train)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    line = f"sweep method=promptcal,simgcd simgcd.head_hidden=8 --out {tmp_path}"
    assert main(line.split()) == 0
    said = capsys.readouterr()
    assert "| promptcal | 10.00 |" in said.out
    assert "| simgcd | 50.00 |" in said.out  # from its own preset
    assert "ignores" not in said.err
    assert "method=promptcal ignores simgcd.head_hidden" in said.out
    assert "method=simgcd ignores" not in said.out
    assert main(f"sweep method=promptcal,gcr --out {tmp_path}/other".split()) == 2
    assert "needs another method than gcr" in capsys.readouterr().err


@pytest.mark.parametrize("override", ["promptcal.clusterer=graph", "promptcal.num_classes=6"])
def test_evaluate_refuses_a_key_that_the_runs_method_ignores(override, tmp_path, capsys):
    with (run := RunFolder(tmp_path)).lock():
        run.begin(tiny.config("simgcd"), {})
    assert main(["evaluate", str(tmp_path), override]) == 2
    assert f"method=simgcd ignores {override.partition('=')[0]}" in capsys.readouterr().err


def test_the_manuals_method_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manual_method.py").write_text(manual.code("docs/extending.md"))
    results = train(tiny.config("simgcd", "method=manual_method:SimCLR"), tmp_path / "run")
    assert 0 < results["final_loss"] < 10
