"""Trained weights from elsewhere: the papers' PyTorch checkpoints, and our own exports."""

import json

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from gcr_jax import create_model
from graphprompt import UserError, load_config, load_export, train
from graphprompt.cli import main
from graphprompt.discovery.settings import discovery_config
from graphprompt.runs.exporting import export
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import create_task
from graphprompt.runs.training import evaluate, evaluate_weights
from graphprompt.training.run_folder import RunFolder
from promptcal_jax import ViTShape, load_encoder, restore_encoder
from promptcal_jax.encoders.timm_vit import TimmViTEncoder
from promptcal_jax.encoders.weights import Weights
from tests.encoders.test_runs import DIGITS, discovering, finetuning
from tests.encoders.tiny import saved
from tests.training import tiny
from tests.vit.test_torch_archive import tensor, write

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)


def torch_save(tensors, path):
    tensors = {name: np.ascontiguousarray(x, np.float32) for name, x in tensors.items()}
    entries = {n: tensor(n, x.shape, tuple(s // 4 for s in x.strides)) for n, x in tensors.items()}
    return write(path, entries, tensors)


def promptcal_checkpoint(path, prompts):
    """Random weights under the authors' names, as `nn.DataParallel` saves them."""
    TimmViTEncoder(ViTShape(64, 2, 1, 32, 4, 2)).convert(
        names := Weights(), {"architecture": "vit"}
    )
    shapes = names.asked | {"pos_embed": (1, 5 + prompts, 64)}
    shapes |= {"prompt_tokens": (2, prompts, 64)} if prompts else {}
    tensors = {name: np.random.default_rng(0).normal(0, 0.2, x) for name, x in shapes.items()}
    return torch_save({f"module.{name}": x for name, x in tensors.items()}, path), tensors


@pytest.mark.parametrize("prompts", [0, 3])
def test_a_promptcal_checkpoint_is_evaluated_as_it_is(prompts, tmp_path):
    file, tensors = promptcal_checkpoint(tmp_path / "model.pt", prompts)
    small = [*DIGITS.split()[:-1], "data.image_size=8", f"model.init_from={file}"]
    figures = evaluate_weights("promptcal/cub", [*small, "promptcal.kmeans_restarts=1"])
    assert (figures["checkpoint"], figures["num_classes"]) == (str(file), 10)

    method = create_task(load_config("promptcal/cub", small)).method
    params = method.first_variables()["params"]["backbone"]
    assert (method.num_prompts, method.encoder.shape.norm_epsilon) == (prompts or 5, 1e-6)
    positions = tensors["pos_embed"][0]
    np.testing.assert_allclose(params["embedding"]["positions"][1:], positions[-4:], 1e-6)
    if prompts:
        first = tensors["prompt_tokens"][0] + positions[1:4]
        np.testing.assert_allclose(params["prompts"], [first, tensors["prompt_tokens"][1]], 1e-5)


def test_a_wrong_checkpoint_is_named(tmp_path, capsys):
    head = torch_save({"mlp.0.weight": np.ones((2, 2))}, tmp_path / "model_proj_head.pt")
    for preset, message in {
        "promptcal/digits": "not a projection head's",
        "gcr/digits": "only for these models",
        "gcr/digits model.name=mobilenet model.options=null": "not the authors' mobilenet",
    }.items():
        assert main(["evaluate", *preset.split(), f"model.init_from={head}"]) == 2
        assert message in capsys.readouterr().err
    assert main(["evaluate", "gcr/digits"]) == 2
    assert "Add model.init_from" in capsys.readouterr().err


def squeezenet_checkpoint(path, classes):
    """Numbered layers in PyTorch's layout, in the order in which our model makes them."""
    model, layers = create_model("squeezenet", classes), {}
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    random, variables = np.random.default_rng(0), {}

    def note(key):
        for (kind, *layer, leaf), x in flatten_dict(model.init(key, PIXELS / 1)).items():
            array = variables[kind, *layer, leaf] = random.normal(
                leaf in ("scale", "var"), 0.1, x.shape
            )
            turned = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
            layers.setdefault(tuple(layer), {})[names.get(leaf, leaf)] = turned

    jax.eval_shape(note, jax.random.key(0))
    tensors = {f"{i}.{k}": x for i, own in enumerate(layers.values()) for k, x in own.items()}
    return torch_save(tensors, path), variables


@pytest.mark.slow
def test_a_gcr_checkpoint_is_evaluated_and_becomes_a_run_without_training(tmp_path):
    file, variables = squeezenet_checkpoint(tmp_path / "best.pth", 10)
    own = [*DIGITS.split(), "model.name=squeezenet", f"model.init_from={file}", "train.report=no"]
    results = train(load_config("gcr/cifar10", [*own, "train.epochs=0"]), tmp_path / "run")
    stored = flatten_dict(Predictor.from_run(tmp_path / "run").variables)
    chex.assert_trees_all_close(stored, variables)
    assert evaluate_weights("gcr/cifar10", own)["cohesion"] == results["cohesion"]

    squeezenet_checkpoint(file, 7)
    assert "head" not in create_task(load_config("gcr/cifar10", own)).first_variables()["params"]
    with pytest.raises(UserError, match="no head for these 10 classes"):
        evaluate_weights("gcr/cifar10", own)


def assert_serves_as_an_encoder(folder):
    model, encoder = load_export(folder), load_encoder(folder)
    found = jax.jit(encoder.module().apply)(
        encoder.variables(), model.preprocessing.normalise(PIXELS)
    ).cls
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    np.testing.assert_allclose(found, model.embed(PIXELS), atol=1e-5)
    bare = restore_encoder(json.loads(json.dumps(encoder.record())))
    assert (bare.module(), bare.variables(), bare.revision) == (encoder.module(), {}, None)

    for config in (finetuning(folder), discovering(folder)):
        task = create_task(config)
        given = task.first_variables()
        state = jax.eval_shape(
            task.stage(next(iter(task.epochs)), {}).init, jax.random.key(0), given
        )
        assert state["params"]["backbone"]
        assert task.summary.preprocessing.mean == model.preprocessing.mean
    assert discovery_config([f"model.init_from={folder}"]).model.name == str(folder)


@pytest.mark.parametrize(
    "method", ["gcr", *(pytest.param(x, marks=pytest.mark.slow) for x in ("promptcal", "simgcd"))]
)
def test_an_export_serves_as_a_model(method, finished, tmp_path):
    export(finished(method), tmp_path / "model")
    assert_serves_as_an_encoder(tmp_path / "model")


@pytest.mark.slow
def test_prompts_that_trained_from_stored_tokens_stay_in_their_blocks(tmp_path):
    stored = "store.views=1", f"store.path={tmp_path}/tokens", "promptcal.stage2_epochs=0"
    train(discovering(saved(tmp_path / "base", "dinov2"), *stored), tmp_path / "run")
    export(tmp_path / "run", tmp_path / "model")
    assert_serves_as_an_encoder(tmp_path / "model")
    with pytest.raises(UserError, match="has prompts"):
        create_task(discovering(tmp_path / "model", *stored))


@pytest.mark.slow
def test_an_export_of_a_fine_tuned_export_serves_too(finished, tmp_path):
    export(finished("gcr"), tmp_path / "first")
    train(finetuning(tmp_path / "first", "train.report=false"), tmp_path / "run")
    export(tmp_path / "run", tmp_path / "second")
    assert_serves_as_an_encoder(tmp_path / "second")

    (tmp_path / "second" / "weights.safetensors").write_bytes(
        (tmp_path / "first" / "weights.safetensors").read_bytes()
    )
    with pytest.raises(ValueError, match="missing or damaged"):
        load_encoder(tmp_path / "second").variables()


def test_an_export_of_a_users_own_model_is_refused(finished, tmp_path):
    export(finished("own"), tmp_path)
    with pytest.raises(ValueError, match="a user's own code"):
        load_encoder(tmp_path)


def test_promptcal_starts_from_the_end_of_a_run(finished):
    start = f"model.init_from={finished('promptcal')}"
    preset, *settings = tiny.ARGUMENTS["promptcal"]
    again = evaluate_weights(preset, [*settings, start])
    assert again["spread"] == RunFolder(finished("promptcal")).results()["spread"]
    assert again["all"] == evaluate(finished("promptcal"))["all"]
    with pytest.raises(UserError, match="give its export"):
        create_task(tiny.config("simgcd", start)).first_variables()
