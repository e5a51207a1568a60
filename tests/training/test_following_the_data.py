"""Values that a new run takes from its data, and that a run which has begun keeps."""

import shutil

import pytest

from graphprompt.config import changed_keys, dump_config, list_presets
from graphprompt.config.loading import read_values
from graphprompt.data import Preprocessing
from graphprompt.methods import load_config, method_class, stored_config
from graphprompt.methods.registry import config_of
from graphprompt.runs.exporting import export, load_export
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import as_begun, check_accepts, create_task
from graphprompt.runs.training import evaluate_weights, train
from graphprompt.runtime.errors import UserError
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary
from tests.encoders.tiny import saved
from tests.training import tiny

RESNET = "model.name=resnet18"


def summary(side):
    return DataSummary(("a", "b"), 2, 8, Preprocessing(side), "")


def begun(folder, config, side=224):
    """A folder with all that tells how a run began."""
    (folder / "checkpoints" / "1").mkdir(parents=True)
    (run := RunFolder(folder)).begin(config, summary(side).to_dict())
    return run


def options(side, *overrides):
    config = load_config(None, overrides)
    return method_class(config.method).task.fit_to_data(config, summary(side)).model.options


@pytest.mark.parametrize(
    ("side", "overrides", "expected"),
    [
        (224, [RESNET], {"stem": "imagenet"}),
        (128, ["model.name=mobilenet"], {"stem": "imagenet"}),
        (127, [RESNET], {}),
        (224, [RESNET, "model.options.stem=cifar"], {"stem": "cifar"}),
        (224, [RESNET, "model.init_from=authors.pth"], {}),
        (224, ["model.name=mae_tiny"], {"patch_size": 16}),
        (128, ["model.name=mae_tiny", "method=mae"], {"patch_size": 8}),
        (224, ["model.name=vit_b16"], {}),
        (224, ["model.name=timm/resnet18.a1_in1k"], {}),
    ],
)
def test_a_new_run_gets_the_first_layers_that_suit_its_images(side, overrides, expected):
    assert options(side, *overrides) == expected


def test_weights_to_start_from_keep_their_stem(tmp_path):
    for stem, side in (({}, 224), ({"stem": "imagenet"}, 64)):
        config = load_config(None, [RESNET, *(f"model.options.stem={x}" for x in stem.values())])
        run = begun(tmp_path / str(side), config)
        assert options(side, RESNET, f"model.init_from={run}") == stem


@pytest.mark.parametrize("stored", [[], ["model.options.stem=imagenet"]])
def test_the_same_command_resumes_with_the_stem_that_the_run_has(stored, tmp_path):
    run = begun(tmp_path, load_config(None, [RESNET, *stored]))
    check_accepts(run, command := load_config(None, [RESNET]))
    assert as_begun(run, command) == stored_config(run)


def test_a_stem_that_the_user_chose_must_be_given_again(tmp_path):
    run = begun(tmp_path, load_config(None, [RESNET, "model.options.stem=cifar"]))
    with pytest.raises(UserError, match=r"model\.options\.stem: cifar"):
        check_accepts(run, load_config(None, [RESNET]))


@pytest.mark.slow
def test_a_derived_stem_is_stored_resumed_and_exported(tmp_path):
    small = ["data.image_size=128", "data.limit=8", "data.test_limit=4", "train.batch_size=4"]
    overrides = ["model.name=mobilenet", *small, "train.epochs=1", "train.report=false"]
    train(load_config("gcr/digits", [*overrides, "train.max_steps=1"]), run := tmp_path / "run")
    assert stored_config(RunFolder(run)).model.options == {"stem": "imagenet"}
    config = load_config("gcr/digits", overrides)
    assert train(config, run)["steps"] == 2
    export(run, tmp_path / "model")
    images = create_task(config).split.test
    assert load_export(tmp_path / "model")(images).confidence == pytest.approx(
        Predictor.from_run(run).predict(images).confidence, abs=1e-5
    )


def semiag(source, *overrides):
    own = load_config(source, overrides).promptcal
    return own.neighbours, own.quantile, own.memory_size


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("cifar10", ["data.source=cub"], (None, 0.8, 4096)),
        ("cifar100", ["data.source=herbarium19"], (7, 0.8, 20000)),
        ("aircraft", ["data.source=folder"], (None, 0.5, None)),
        ("cifar10", ["data.source=tfds:cars196"], (None, 0.8, 4096)),
        ("aircraft", ["data.source=tfds:graphprompt_aircraft"], (5, 0.8, 4096)),
        ("cifar10", ["promptcal={neighbours: 10}", "data.source=cub"], (10, 0.8, 4096)),
        ("dinov2", ["data.source=cub"], (None, 0.5, None)),
        ("digits", ["data.source=cub"], (None, 0.5, 512)),
    ],
)
def test_semiag_follows_the_data(preset, overrides, expected):
    assert semiag(f"promptcal/{preset}", *overrides) == expected


def test_it_follows_a_files_source_too_and_leaves_the_files_own_values(tmp_path):
    text = "base: promptcal/cifar10\ndata: {source: cub}\npromptcal: {memory_size: 64}"
    (tmp_path / "mine.yaml").write_text(text)
    assert semiag(tmp_path / "mine.yaml") == (None, 0.8, 64)


def test_the_other_methods_follow_the_data():
    assert load_config("simgcd/cifar100", ["data.source=cifar10"]).simgcd.entropy_weight == 1
    herbarium = load_config("selex/cub", ["data.source=herbarium19"]).selex
    assert (herbarium.self_temperature, herbarium.balance) == (0.5, False)


def test_a_preset_on_its_own_data_is_what_its_files_say():
    for preset in list_presets():
        assert load_config(preset) == config_of(read_values(preset)), preset


def test_a_run_that_began_with_the_presets_values_resumes_with_them(tmp_path):
    arguments = "promptcal/cifar10", ["data.source=cub"]
    run = begun(tmp_path, config_of(read_values(*arguments)))
    check_accepts(run, command := load_config(*arguments))
    assert not changed_keys(stored_config(run), as_begun(run, command))
    other = load_config(arguments[0], [*arguments[1], "promptcal.neighbours=3"])
    (tmp_path / "config.yaml").write_text(dump_config(other))
    with pytest.raises(UserError, match=r"promptcal\.neighbours: 3"):
        check_accepts(run, command)


def test_dinos_optimiser_is_refused_for_dinov2(tmp_path):
    model = f"model.name={saved(tmp_path, 'dinov2')}"
    overrides = [model, "data.source=digits", "data.limit=200"]
    with pytest.raises(UserError, match="destroys the features of DINOv2"):
        create_task(load_config("promptcal/cifar100", overrides)).first_variables()
    clipped = load_config("promptcal/cifar100", [*overrides, "optimizer.clip_norm=1"])
    assert create_task(clipped).first_variables()


def test_a_head_is_not_scored_on_other_classes_of_the_same_number(finished, tmp_path):
    manifest = shutil.copytree(finished("gcr"), tmp_path / "run") / "run.json"
    manifest.write_text(manifest.read_text().replace('"3"', '"cat"'))
    preset, *overrides = tiny.ARGUMENTS["gcr"]
    with pytest.raises(UserError, match=r"output 3 of .* is 'cat', but class 3 here is '3'"):
        evaluate_weights(preset, [*overrides, f"model.init_from={manifest.parent}"])
