"""A run that does not fit goes on with `model.remat`, to the same result."""

import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gcr_jax import create_model, with_taps
from gcr_jax.backbones import transformer
from gcr_jax.backbones.mae import MaskedAutoencoder
from graphprompt.methods import stored_config
from graphprompt.runs.training import train
from graphprompt.runtime.errors import TrainingError
from graphprompt.training import loop
from graphprompt.training.run_folder import RunFolder
from tests.kernels.plain import normal
from tests.training import tiny

HUNGRY = "model.name=tests.training.test_recomputing:Hungry"
ANNOUNCEMENT = "goes on with model.remat=true"


class Hungry(tiny.SmoothNet):
    """Without `remat`, its step asks for more memory than any machine has."""

    remat: bool = False

    @nn.compact
    def __call__(self, x, train):
        if train and not self.remat:
            x += jnp.sort(jnp.arange(2**45, dtype="float32") * x.mean())[5]
        return super().__call__(x, train)


def stubborn(classes, width):
    return Hungry(classes, width)


def renaming(classes, width, remat=False):
    """As `nn.remat` renames a block that was given no name."""

    class Outer(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return Hungry(classes, width, remat, name=f"remat_{remat}")(x, train)

    return Outer()


@pytest.mark.slow
def test_a_step_that_does_not_fit_is_recomputed(finished, tmp_path, capsys):
    train(tiny.config("smooth_gcr", HUNGRY), tmp_path)
    assert ANNOUNCEMENT in capsys.readouterr().out
    assert stored_config(RunFolder(tmp_path)).model.remat
    tiny.assert_equal_to_rounding(tmp_path, finished("smooth_gcr"))
    assert train(tiny.config("smooth_gcr", HUNGRY), tmp_path) == RunFolder(tmp_path).results()


@pytest.mark.slow
def test_a_second_stage_that_does_not_fit_keeps_the_first(finished, tmp_path, monkeypatch, capsys):
    def task_step(task, stage, task_step=loop.task_step):
        if type(stage).__name__ == "AffinityStage" and not task.method.backbone.remat:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return task_step(task, stage)

    monkeypatch.setattr(loop, "task_step", task_step)
    train(tiny.config("promptcal"), tmp_path)
    assert "resuming from step 8" in capsys.readouterr().out.partition(ANNOUNCEMENT)[2]
    tiny.assert_equal_to_rounding(tmp_path, finished("promptcal"))


@pytest.mark.parametrize("factory", ["stubborn", pytest.param("renaming", marks=pytest.mark.slow)])
def test_a_model_that_cannot_recompute_gets_the_other_remedies(factory, tmp_path, capsys):
    with pytest.raises(TrainingError, match=r"(?s)out of memory.*more devices"):
        train(tiny.config("smooth_gcr", HUNGRY.replace("Hungry", factory)), tmp_path)
    assert ANNOUNCEMENT not in capsys.readouterr().out


ONE_HOST_FAILS = """
import sys, time, jax
from graphprompt.cli import main
from graphprompt.runs import recomputing, training

def run_stages(*_):
    if jax.process_index() == 1:
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    time.sleep(600)

training.run_stages, recomputing._WAIT_SECONDS = run_stages, 2
sys.exit(main(["train", *sys.argv[1:]]))
"""


@pytest.mark.slow
def test_hosts_recompute_together_and_never_alone(finished, tmp_path):
    with tiny.two_hosts(tiny.command("smooth_gcr", tmp_path / "both", HUNGRY)) as hosts:
        assert [ANNOUNCEMENT in tiny.finish(host) for host in hosts] == [True, False]
    tiny.assert_equal_to_rounding(tmp_path / "both", finished("smooth_gcr"))
    line = [sys.executable, "-c", ONE_HOST_FAILS, *tiny.command("gcr", tmp_path / "one")[2:]]
    with tiny.two_hosts(line) as hosts:
        assert "error: A device ran out of memory" in tiny.finish(hosts[1], 1)


SIZES = {"width": 8, "depth": 2, "heads": 2}


def classifier(remat, tap):
    return with_taps(create_model("mae_tiny", 3, remat=remat, **SIZES), tap)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "extra", "is_chunked"),
    [
        (lambda remat: classifier(remat, "block1"), [], True),
        (lambda remat: classifier(remat, "encoder/layer1/mlp1"), [], False),
        (lambda remat: MaskedAutoencoder(remat=remat, **SIZES), [normal(1, 6, 16)], True),
    ],
)
def test_recomputing_a_large_batch_in_chunks_changes_nothing(make, extra, is_chunked, monkeypatch):
    monkeypatch.setattr(transformer, "_VALUES_PER_CHUNK", 600)
    inputs = [normal(0, 6, 8, 8, 3), *extra]

    def outputs(model):
        variables = model.init(jax.random.key(0), *inputs)
        found, backward = jax.vjp(lambda x: model.apply(x, *inputs), variables)
        return variables, found, backward(jax.tree.map(jnp.sin, found))

    plain, recomputed = (jax.jit(lambda x=x: outputs(make(x))).trace() for x in (False, True))
    assert ("scan" in str(recomputed.jaxpr)) == is_chunked
    found, expected = (traced.lower().compile()() for traced in (recomputed, plain))
    chex.assert_trees_all_close(found, expected, atol=1e-4)
    assert all(np.any(x) for x in jax.tree.leaves(expected[1]))
