"""`discover`'s default training: from stored tokens, judged on hidden classes, and repeatable."""

import json
import shutil

import numpy as np
import pytest

from benchmarks.random_checkpoint import write_checkpoint
from graphprompt import data
from graphprompt.cli.predict import open_model
from graphprompt.discovery import clustering, discover
from graphprompt.discovery.embedding import Backbone
from graphprompt.discovery.judging import hold_out, judge, rightly_placed
from graphprompt.discovery.recipe import fitted_overrides, stored_recipe
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runs.exporting import export, load_export
from graphprompt.runtime.errors import UserError

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def two_blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "mlp_ratio": 1}
    write_checkpoint(folder, {"model_type": "dinov2", "patch_size": 4, "image_size": 8, **sizes})
    return [f"model.name={folder}", "data.image_size=8", "promptcal.head_hidden=8"]


def planned(overrides, size=1200):
    frozen = Backbone.frozen(discovery_config(overrides), data.Preprocessing(8))
    recipe = stored_recipe(overrides, frozen.summary)
    fitted = fitted_overrides(discovery_config(overrides, recipe), size, 5)
    return discovery_config(overrides, [*recipe, *fitted])


@pytest.mark.parametrize(("size", "epochs", "memory"), [(38, 30, 38), (1200, 17, 1024)])
def test_stage_2_is_fitted_to_the_size(size, epochs, memory, two_blocks):
    settings = planned(two_blocks, size).promptcal
    assert (settings.stage1_epochs, settings.stage2_epochs) == (0, epochs)
    assert (settings.memory_size, settings.affinity_ramp_epochs) == (memory, epochs / 8)


def test_without_stage_2_stage_1_gets_its_steps(two_blocks):
    assert planned([*two_blocks, "promptcal.stage2_epochs=0"]).promptcal.stage1_epochs == 17


def test_the_sample_fits_the_cap(two_blocks):
    image = 2 * 5 * 8 * 2  # views, tokens, width, bytes
    assert planned(two_blocks).data.limit == 4000
    assert planned([*two_blocks, f"store.gigabytes={500.5 * image / 1e9}"]).data.limit == 500


@pytest.mark.parametrize(
    "setting", ["store.views=0", "promptcal.trainable_blocks=all", "promptcal.gcr_weight=1"]
)
def test_what_needs_fresh_views_gets_them_with_prompts(setting, two_blocks):
    config = planned([*two_blocks, setting, "promptcal.gcr_placement=full"])
    assert (config.store.views, config.promptcal.prompts) == (0, 5)


def test_every_fourth_class_is_hidden_whole():
    ids = np.repeat(np.arange(-1, 9), 10)
    held = hold_out(ids, discovery_config([]))
    assert sorted(np.bincount(ids[held])) == [2] * 7 + [10] * 2
    assert not hold_out(ids, discovery_config(["data.validation_fraction=0"])).any()


def test_hidden_classes_are_matched_only_to_novel_clusters_one_each():
    ids = np.array([1, 1, 0, 0, 0, 2, 2, 3, 3])
    assignments = np.array([0, 1, 2, 2, 1, 2, 3, 0, 0])
    placed = rightly_placed(assignments, ids, known=np.array([1]))
    assert np.flatnonzero(placed).tolist() == [0, 2, 3, 6]


@pytest.mark.parametrize(
    ("gained", "lost", "size", "keeps"),
    [
        (0, 0, 100, False),
        (9, 12, 100, False),
        (12, 9, 100, True),
        (3, 0, 20, False),
        (6, 0, 20, True),
    ],
)
def test_few_labels_must_show_a_clear_gain(gained, lost, size, keeps):
    rows = np.arange(size)
    verdict = judge(rows >= gained, rows < size - lost)
    assert verdict.keeps_trained == keeps
    assert f"{gained} right and {lost} wrong" in verdict.reason


def test_training_again_reuses_the_store(photos, tmp_path, two_blocks, edit, capsys, monkeypatch):
    out, splits = tmp_path / "out", []
    for name in ("red", "green"):  # four classes, of which one is hidden
        (photos / f"{name} too").mkdir()
        for file in sorted((photos / name).iterdir())[:5]:
            file.rename(photos / f"{name} too" / file.name)

    def run(**options):
        overrides = [*two_blocks, "promptcal.stage2_epochs=2"]
        found = discover(photos, classes=5, out=out, overrides=overrides, **options)
        return found, capsys.readouterr().out

    def first_variables(task, original=PromptCALTask.first_variables):
        splits.append(task.split)
        return original(task)

    def favour_training(points, labels, held, *_):
        return np.full(held.sum(), not np.array_equal(points, frozen.embeddings))

    monkeypatch.setattr(PromptCALTask, "first_variables", first_variables)
    monkeypatch.setattr(clustering, "place_held_out", favour_training)
    frozen, _ = run(train=False)
    first, said = run()
    assert "storing the tokens of 76 views" in said
    assert "embedding" not in said
    split = splits[0]
    assert (first.kept, split.num_known, np.sum(split.truth == 3)) == ("trained", 3, 5)
    assert split.train.labels.max() == 2
    folders = [name.partition("/")[0] for name in np.array(split.train.names)[split.truth >= 0]]
    assert folders == [split.class_names[place] for place in split.truth[split.truth >= 0]]
    assert "have not changed" in run(retrain=True)[1]

    edit(out / "assignments.csv", {"unlabelled/red0.png": {"label": "green"}})
    assert "add --retrain" in run()[1]
    second, said = run(retrain=True)
    assert ("storing" in said, len(splits)) == (False, 2)
    assert np.sum(np.array(json.loads((out / "run/plan.json").read_text())["labels"]) >= 0) == 21

    shutil.rmtree(out / "cache")
    export(out, tmp_path / "model", open_model)
    embeddings = load_export(tmp_path / "model").embed(photos)
    np.testing.assert_allclose(embeddings, second.embeddings, atol=2e-3)
    assert not (out / "cache").exists()


def test_retrain_needs_training(photos):
    with pytest.raises(UserError, match="contradict"):
        discover(photos, train=False, retrain=True)
