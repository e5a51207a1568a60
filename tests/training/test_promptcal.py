import chex
import jax
import numpy as np
import pytest

import promptcal_jax as kernels
from graphprompt.methods import load_config
from graphprompt.methods.base.discovering import scores
from graphprompt.methods.base.pair_scores import pair_quality
from graphprompt.methods.promptcal.affinity import affinity_sizes
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, train, train_task
from graphprompt.runtime.devices import AXIS, per_device
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import load_checkpoint
from graphprompt.training.loop import mapped_step
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import variables_of
from tests.training import tiny


def one_step(stage, state, batch):
    """The scalars of a step on one device."""
    step = jax.vmap(stage.step, (None, 0, None), axis_name=AXIS)
    on_device = jax.tree.map(lambda x: x[None], batch)
    scalars = jax.jit(lambda state: step(state, on_device, jax.random.key(0))[1].scalars)(state)
    return {name: float(value[0]) for name, value in scalars.items()}


@pytest.fixture
def pretrained(monkeypatch):
    """Passes a random tiny ViT off as a pretrained one, and gives the settings that name it."""
    shape = kernels.ViTShape(8, 2, 2, 16, 4, 2)
    model = kernels.PromptedViT(shape, num_prompts=0)
    params = jax.jit(model.init)(jax.random.key(5), np.zeros((1, 8, 8, 3)))["params"]
    encoder = kernels.ViTEncoder(shape)
    monkeypatch.setattr("graphprompt.methods.base.pretrained.load_encoder", lambda *_: encoder)
    monkeypatch.setattr(kernels.ViTEncoder, "variables", lambda _: {"params": params})
    image_format = kernels.ImageFormat(8, 8, (0.5,) * 3, (0.5,) * 3)
    monkeypatch.setattr(kernels.ViTEncoder, "image_format", image_format)
    return ["model.name=some/model", "model.options=null", "data.image_size=8"]


@pytest.mark.slow
def test_each_stages_step_compiles_once(tmp_path, caplog):
    with jax.log_compiles():
        train(tiny.config("promptcal"), tmp_path)
    # Only the steps take images of the shape [devices, rows, views, side, side, 3].
    assert sum("Compiling" in x and "uint8[4,4,2,8,8,3]" in x for x in caplog.messages) == 2


def test_hidden_labels_reach_neither_training_nor_selection(finished, tmp_path):
    task = create_task(tiny.config("promptcal"))
    truth, hidden = task.split.truth.copy(), task.split.train.labels < 0
    truth[hidden] = np.random.default_rng(0).permutation(truth[hidden])
    task.split = task.split._replace(truth=truth)
    results, reference = train_task(task, RunFolder(tmp_path)), finished("promptcal")
    np.testing.assert_equal(tiny.arrays(tmp_path), tiny.arrays(reference))
    assert results["checkpoint"] == RunFolder(reference).results()["checkpoint"]
    assert results["all"] != RunFolder(reference).results()["all"]


def test_frozen_weights_stay_and_have_no_optimiser_state_or_teacher_copy(finished):
    names = tiny.arrays(finished("promptcal"))
    for part in ("block_0", "embedding", "backbone/norm"):
        assert {name.split("/")[1] for name in names if f"/{part}/" in name} == {"frozen"}
    moving = {
        name.split("/")[1] for name in names if name.startswith("state") and "block_1" in name
    }
    assert moving == {"params", "optimizer", "teacher"}
    first = jax.jit(create_task(tiny.config("promptcal")).stage("stage1", {}).init)(
        jax.random.key(0), {}
    )
    last = load_checkpoint(RunFolder(finished("promptcal"))).state
    np.testing.assert_equal(last["frozen"], jax.device_get(first["frozen"]))


def test_results_name_their_source_and_stage_2_is_watched(finished):
    folder = finished("promptcal")
    results = RunFolder(folder).results()
    assert results["split"].startswith("unlabelled training images")
    assert (results["matching"], results["class_count"]) == ("joint", "given")
    assert results["checkpoint"].startswith("best on validation (stage2")
    assert results["stages"]["stage2"]["last"] == {"epoch": 2, **results["last"]}
    assert evaluate(folder)["all"] == results["all"]
    assert evaluate(folder, ["promptcal.num_classes=7"])["num_classes"] == 7
    row = tiny.rows(folder)[-2]
    assert 0 < row["class/threshold"] < 1
    assert 0 < row["class/positives_per_row"] < 50
    assert 0 < row["class/precision"] <= 1
    assert 0 < row["class/recall"] <= 1


def test_stage_2_computes_the_published_loss(finished):
    """Against the kernels called directly, with rows ordered view by view as in the paper."""
    task = create_task(tiny.config("promptcal", "promptcal.negatives=50"))  # all: no random draw
    checkpoint = load_checkpoint(RunFolder(finished("promptcal")))
    state = checkpoint.state | {"step": np.int32(4)}  # half way up the ramp
    stage = task.stage("stage2", checkpoint.selected)
    state["optimizer"] = stage.optimizer.init(state["params"])["optimizer"]
    state["memory"] = {name: kernels.Memory(**ring) for name, ring in state["memory"].items()}
    batch = next(task.batches(0, 1))
    pixels = task.summary.preprocessing.normalise(np.concatenate(batch["images"].swapaxes(0, 1)))

    wide = task.method.model.clone(factored=False)

    @jax.jit
    def expected():
        student, teacher = (
            wide.apply(variables_of(state | {"params": state[who]}), pixels)
            for who in ("params", "teacher")
        )
        total, labels, beta = 0, batch["labels"], 0.3
        for name, weight in (("class", 1), ("prompt", 0.35)):
            z, keys = (branches[name].z.reshape(2, 16, -1) for branches in (student, teacher))
            other, ring = jax.numpy.roll(teacher[name].h, 16, 0), state["memory"][name]
            positive = kernels.semiag(other, np.tile(labels, 2), *ring[:2], k=3, quantile=0.5)
            cal = kernels.affinity_contrastive_loss(
                student[name].h, other, ring.embeddings, positive, ~positive
            )
            alone = kernels.self_contrastive_loss(z, keys=keys, temperature=0.2)
            supervised = kernels.supervised_contrastive_loss(z, labels, keys=keys)
            total += weight * (0.35 * supervised + 0.65 * ((1 - beta) * alone + beta * cal))
        return total

    assert one_step(stage, state, batch)["loss"] == pytest.approx(float(expected()), rel=1e-4)


def test_the_teacher_is_a_moving_average_of_the_student():
    settings = ["promptcal.teacher_momentum=0.75", "optimizer.learning_rate=0.5"]
    task = create_task(tiny.config("promptcal", *settings))
    stage = task.stage("stage2", {})
    step = mapped_step(stage)
    state = jax.device_get(jax.jit(stage.init)(jax.random.key(0), {}))
    for batch in task.batches(0, 2):
        before = state["teacher"]
        state = jax.device_get(step(state, per_device(batch), np.zeros((4, 4), np.uint32))[0])
        expected = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, before, state["params"])
        chex.assert_trees_all_close(state["teacher"], expected, atol=1e-7)
    lag = jax.tree.map(lambda a, b: np.abs(a - b).max(), state["teacher"], state["params"])
    assert max(jax.tree.leaves(lag)) > 1e-3


def test_stage_2_can_start_from_another_runs_stage_1(finished, tmp_path):
    source = f"promptcal.stage1_from={finished('promptcal')}"
    ablation = ["promptcal.affinity=neighbours", "promptcal.prompt_weight=0"]
    results = train(tiny.config("promptcal", source, *ablation), tmp_path)
    assert results["steps"] == 8
    np.testing.assert_equal(
        *(
            load_checkpoint(RunFolder(f)).weights("stage1")
            for f in (tmp_path, finished("promptcal"))
        )
    )
    assert not {"class/threshold", "prompt/self"} & tiny.rows(tmp_path)[-2].keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [("split.labelled_fraction=0.4", "another split"), ("promptcal.prompts=3", "prompts=5")],
)
def test_a_stage_1_that_does_not_fit_is_refused(change, message, finished, tmp_path):
    source = f"promptcal.stage1_from={finished('promptcal')}"
    with pytest.raises(UserError, match=message):
        train(tiny.config("promptcal", source, change), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_ranking_statistics_without_prompts():
    settings = ["promptcal.affinity=ranking", "promptcal.prompts=0"]
    task = create_task(tiny.config("promptcal", *settings))
    stage = task.stage("stage2", {"stage1": {"fitted": {"centers": np.zeros((10, 16))}}})
    state = jax.jit(stage.init)(jax.random.key(0), {})
    assert set(state["params"]) == {"backbone", "class_head"}
    scalars = one_step(stage, state, next(task.batches(0, 1)))
    assert np.isfinite(scalars["loss"])
    assert not [name for name in scalars if "prompt" in name or "threshold" in name]


def test_frozen_k_means_under_the_inductive_protocol(pretrained, tmp_path):
    frozen = ["promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0", "data.limit=200"]
    results = train(
        tiny.config("promptcal", *pretrained, *frozen, "split.protocol=inductive"), tmp_path
    )
    assert (results["steps"], results["final_loss"]) == (0, None)
    assert results["split"].startswith("test images")
    assert results["known_star"] >= results["known"]
    assert results["new_star"] >= results["new"]
    assert not [name for name in tiny.arrays(tmp_path) if "prompt" in name]


def test_starred_figures_match_known_and_new_classes_apart():
    truth, clusters = np.array([0, 0, 0, 1, 1]), np.zeros(5, int)
    figures = scores.accuracies(truth, clusters, 1, separate=True)
    assert (figures["known"], figures["new"], figures["known_star"], figures["new_star"]) == (
        1,
        0,
        1,
        1,
    )


def test_distillation_lasts_its_epochs_and_the_frozen_backbone_is_reported(pretrained, tmp_path):
    settings = "distill_source=digits distill_epochs=1 stage2_epochs=0"
    settings = [f"promptcal.{setting}" for setting in settings.split()]
    results = train(tiny.config("promptcal", *pretrained, *settings, "train.log_every=1"), tmp_path)
    steps = [row for row in tiny.rows(tmp_path) if row["kind"] == "train"]
    assert ["distillation" in row for row in steps] == [True] * 4 + [False] * 4
    for row in steps:
        both = [
            0.65 * row[f"{b}/self"] + 0.35 * row[f"{b}/supervised"] for b in ("class", "prompt")
        ]
        distilled = 0.5 * row.get("distillation", 0)
        assert row["loss"] - both[0] - 0.35 * both[1] == pytest.approx(distilled, abs=2e-6)
    assert steps[0]["distillation"] > 1e-4
    assert results["frozen"]["spread"] != results["spread"]


def test_collapse_and_lost_accuracy_are_warned_of():
    review = create_task(tiny.config("promptcal")).review
    frozen, healthy = {"labelled_accuracy": 0.8}, {"labelled_accuracy": 0.9, "spread": 0.5}
    collapsed = healthy | {"spread": scores.spread(np.tile([0.6, 0.8], (9, 1)))}
    assert review(healthy, frozen) == []
    assert "collapsed" in review(collapsed, frozen)[0]
    assert "below the frozen" in review(healthy | {"labelled_accuracy": 0.7}, frozen)[0]


def test_labelled_accuracy_leaves_each_point_out_of_its_own_mean():
    points, labels = np.array([[0.0], [3.0], [4.6], [5.0], [9.0]]), np.array([0, 0, 1, 1, -1])
    assert scores.labelled_accuracy(points, labels) == 0.75


def test_pair_quality_judges_only_pairs_with_true_classes():
    guessed = np.array([[True, True, True, False, False]])
    quality = pair_quality("class", guessed, np.array([1]), np.array([1, 2, -1, 1, 1]))
    assert quality == pytest.approx({"class/precision": 1 / 2, "class/recall": 1 / 3})


def test_sizes_are_the_papers_on_large_data_and_shrink_with_small():
    config = load_config(None, ["promptcal.stage2_epochs=100"])
    assert affinity_sizes(config, 50_000, 100) == (4096, 10, 1024, 0.999)
    assert affinity_sizes(config, 5_994, 200) == (4096, 5, 1024, 0.999)
    assert affinity_sizes(load_config("promptcal/dinov2"), 2_000, 10) == (1024, 25, 256, 0.99)


def test_a_known_class_that_drew_no_label_names_no_cluster(pretrained, tmp_path):
    frozen = ["promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0", "data.limit=200"]
    config = tiny.config("promptcal", *pretrained, *frozen, "split.labelled_fraction=0.03")
    train(config, tmp_path)
    labelled = set(create_task(config).split.train.labels.tolist()) - {-1}
    assert 0 < len(labelled) < 5
    for index, name in enumerate(Predictor.from_run(tmp_path).class_names):
        assert name == str(index) if index in labelled else name.startswith("novel_")
