"""`discover`'s default training: from stored tokens, judged on held-out labels, and repeatable."""

import functools
import json
import shutil

import numpy as np
import pytest

from benchmarks.random_checkpoint import write_checkpoint
from examples.parts import Leaders
from graphprompt import data
from graphprompt.cli.predict import open_model
from graphprompt.discovery import discover
from graphprompt.discovery.features import candidates, judging
from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.judging import has_ample_labels, judge
from graphprompt.discovery.features.training_config import fitted_overrides, stored_recipe
from graphprompt.discovery.fitting.cluster_model import accepts_guide, discovery_clusterer
from graphprompt.discovery.regrouping import regroup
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
    frozen = Extractor.frozen(discovery_config(overrides), data.Preprocessing(8))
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


@pytest.mark.parametrize(
    ("classes", "each", "is_ample"), [(10, 10, True), (50, 9, False), (2, 49, False), (2, 50, True)]
)
def test_ample_labels_are_many_in_all_and_for_each_class(classes, each, is_ample):
    assert has_ample_labels(np.repeat(np.arange(-1, classes), each)) == is_ample


@pytest.mark.parametrize(
    ("gained", "lost", "if_trusted", "otherwise"),
    [(0, 0, 1, 0), (0, 4, 0, 0), (0, 3, 1, 0), (3, 0, 1, 0), (12, 9, 1, 0), (4, 0, 1, 1)],
)
def test_only_a_clear_difference_overturns_the_better_bet(gained, lost, if_trusted, otherwise):
    frozen, trained = np.arange(60) >= gained, np.arange(60) < 60 - lost
    assert judge(frozen, trained, is_trusted=True).keeps_trained == if_trusted
    keeps_trained, reason = judge(frozen, trained, is_trusted=False)
    assert (keeps_trained, f"fixed {gained} and broke {lost}" in reason) == (otherwise, True)


@pytest.mark.slow
def test_training_again_reuses_the_store(photos, tmp_path, two_blocks, edit, capsys, monkeypatch):
    out, splits = tmp_path / "out", []

    def run(**options):
        overrides = [*two_blocks, "promptcal.stage2_epochs=2"]
        found = discover(photos, classes=3, out=out, overrides=overrides, **options)
        return found, capsys.readouterr().out

    def first_variables(task, original=PromptCALTask.first_variables):
        splits.append(task.split)
        return original(task)

    monkeypatch.setattr(PromptCALTask, "first_variables", first_variables)
    monkeypatch.setattr(judging, "_AMPLE_LABELS", 20)
    run(train=False)
    first, said = run()
    assert "storing the tokens of 76 views" in said
    assert "embedding" not in said
    assert (first.kept, "with this many labels" in said) == ("trained", True)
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


@pytest.mark.slow
def test_the_trained_model_finds_the_classes_only_if_asked(
    photos, tmp_path, two_blocks, monkeypatch
):
    """Its embeddings split the novel class in two, which no held-out label can show."""

    def embed_trained(frozen, *arguments, original=candidates.embed_trained):
        kinds = np.unique(before.labels, return_inverse=True)[1]
        kinds[np.flatnonzero(np.array(before.labels) == "novel_01")[::2]] = 7
        noise = np.random.default_rng(0).normal(0, 0.02, (len(kinds), 8))
        points = (np.eye(8)[kinds] + noise).astype(np.float32)
        return original(frozen, *arguments)._replace(points=points)

    out, overrides = tmp_path / "out", [*two_blocks, "promptcal.stage2_epochs=1"]
    before = discover(photos, out=out, overrides=overrides, train=False)
    monkeypatch.setattr(judging, "_AMPLE_LABELS", 20)
    monkeypatch.setattr(candidates, "embed_trained", embed_trained)
    found = discover(photos, out=out, overrides=overrides)
    assert (found.kept, found.labels) == ("trained", before.labels)
    shutil.rmtree(out / "cache")
    assert regroup(out).labels == before.labels
    (out / "frozen-embeddings.npy").unlink()
    with pytest.raises(UserError, match=r"frozen-embeddings\.npy is missing"):
        regroup(out)

    found = discover(photos, out=out, overrides=overrides, trained_classes=True)
    assert len(found.class_names) == len(before.class_names) + 1
    assert regroup(out).labels == found.labels


class Guided(Leaders):
    """Keeps the guide's clusters."""

    def fit(self, key, points, labels, count=None, *, guide=None):
        return super().fit(key, points, guide.assignments if guide else labels, count)


GUIDED = f"{__name__}:Guided"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("graph", True), ("kmeans", False), ("examples.parts:Leaders", False), (GUIDED, True)],
)
def test_any_clusterer_may_accept_a_guide(name, expected):
    assert accepts_guide(discovery_clusterer(name)) == expected


@pytest.mark.slow
def test_an_own_clusterer_is_guided_and_a_needless_guide_is_removed(
    photos, tmp_path, two_blocks, monkeypatch, capsys
):
    monkeypatch.setattr(judging, "_AMPLE_LABELS", 20)
    out = tmp_path / "out"
    overrides = [*two_blocks, "promptcal.stage2_epochs=1", f"promptcal.clusterer={GUIDED}"]
    run = functools.partial(discover, photos, classes=3, out=out, overrides=overrides)
    for options in ({"trained_classes": True}, {"train": False}):
        found = run()
        assert "within the frozen model's classes" in capsys.readouterr().out
        assert regroup(out).labels == found.labels
        assert (out / "frozen-embeddings.npy").exists()
        run(**options)
        assert not (out / "frozen-embeddings.npy").exists()
        capsys.readouterr()

    (out / "run/plan.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(UserError, match=r"plan\.json is damaged \(fitted: Field required"):
        run()


@pytest.mark.slow
def test_the_order_of_listed_files_changes_no_training(photos, two_blocks, monkeypatch):
    monkeypatch.setattr(judging, "_AMPLE_LABELS", 20)

    def run(files):
        labels = [None if file.parent.name == "unlabelled" else file.parent.name for file in files]
        return discover(files, labels=labels, overrides=[*two_blocks, "promptcal.stage2_epochs=1"])

    files = sorted(photos.glob("*/*.png"))
    forwards, backwards = run(files), run(files[::-1])
    assert (backwards.kept, backwards.labels[::-1]) == ("trained", forwards.labels)
    np.testing.assert_array_equal(backwards.embeddings[::-1], forwards.embeddings)


@pytest.mark.parametrize("option", ["retrain", "trained_classes"])
def test_options_of_training_need_training(photos, option):
    with pytest.raises(UserError, match="contradict"):
        discover(photos, train=False, **{option: True})


@pytest.mark.slow
def test_a_trained_model_outlasts_renamed_folders_and_a_move(
    photos, tmp_path, two_blocks, monkeypatch, capsys
):
    monkeypatch.setattr(judging, "_AMPLE_LABELS", 20)
    overrides = [*two_blocks, "promptcal.stage2_epochs=1"]
    before = discover(photos, classes=3, out=tmp_path / "out", overrides=overrides)
    (photos / "red").rename(photos / "rose")
    (photos / "green").rename(photos / "lime")
    capsys.readouterr()
    after = discover(
        photos.rename(tmp_path / "new"),
        out=(tmp_path / "out").rename(tmp_path / "moved"),
        overrides=overrides,
    )
    assert "embedding" not in capsys.readouterr().out
    assert (after.kept, after.held_out_accuracy) == ("trained", before.held_out_accuracy)
    renamed = [{"red": "rose", "green": "lime"}.get(label, label) for label in before.labels]
    assert after.labels == renamed
