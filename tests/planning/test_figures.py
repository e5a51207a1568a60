"""A plan's arithmetic and wording, with the CPU's compiler in the TPU's place."""

import json
from unittest import mock

import jax
import numpy as np
import pytest

from graphprompt.methods import load_config
from graphprompt.runtime.errors import UserError
from graphprompt.tools.planning import format_plan
from graphprompt.tools.planning.figures import find_remedies, plan_for, plan_stage

MODEL = """
import flax.linen as nn

class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.classes)(nn.tanh(nn.Dense(64)(x)).mean((1, 2)))

def create(classes):
    return Net(classes)
"""


@pytest.fixture(scope="module")
def product():
    mapped = jax.pmap(lambda x: jax.lax.psum(x @ x, "i"), "i")
    return mapped.lower(jax.ShapeDtypeStruct((4, 64, 64), np.float32))


def test_figures_are_for_one_device(product):
    figures, matrix = plan_stage(product, 4, 1 << 20), 64 * 64 * 4
    assert figures["flops"] == pytest.approx(2 * 64**3, rel=0.02)
    assert figures["flops_all_devices"] == 4 * figures["flops"]
    assert figures["collective_bytes"] == matrix
    assert 2 * matrix <= figures["memory_bytes"] < 4 * matrix
    assert plan_stage(product, 4, figures["memory_bytes"])["fits"]
    assert not plan_stage(product, 4, figures["memory_bytes"] - 1)["fits"]


@pytest.mark.parametrize(
    ("refusal", "wanted"),
    [
        (
            "Ran out of memory on HBM, the total memory required for HLO temporaries (25.50G) "
            "exceeds available HBM (15.75G).",
            51 << 29,
        ),
        ("Ran out of memory in memory space hbm. Used 1.00T of 15.75G hbm.", 1 << 40),
        ("Allocation would exceed memory", None),
    ],
)
def test_a_refusal_for_memory_is_a_result(product, refusal, wanted):
    error = jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {refusal}")
    with mock.patch.object(jax.stages.Lowered, "compile", side_effect=error):
        figures = plan_stage(product, 4, 1 << 34)
    assert (figures["fits"], figures["memory_bytes"], figures["flops"]) == (False, wanted, None)


def test_other_failures_of_the_compiler_are_not_hidden(product):
    error = jax.errors.JaxRuntimeError("INTERNAL: a fault")
    patched = mock.patch.object(jax.stages.Lowered, "compile", side_effect=error)
    with patched, pytest.raises(jax.errors.JaxRuntimeError, match="a fault"):
        plan_stage(product, 4, 1 << 34)


@pytest.mark.parametrize(("reported", "seconds"), [(1.5, 1.5), (-2.75, 0.25)])
def test_untimed_operations_do_not_make_the_time_negative(product, reported, seconds):
    cost = {"flops": 1.0, "optimal_seconds": reported}
    with mock.patch.object(jax.stages.Compiled, "cost_analysis", return_value=cost):
        assert plan_stage(product, 4, 1 << 34)["optimal_seconds"] == seconds


@pytest.mark.parametrize(
    ("largest", "largest_with_remat", "remedies"),
    [
        (100, 256, [["model.remat=true"], ["train.batch_size=64"]]),
        (20, 100, [["train.batch_size=16"]]),
        (20, UserError("no remat"), [["train.batch_size=16"]]),
        (0, 4, [["model.remat=true", "train.batch_size=4"]]),
        (0, 0, []),
    ],
)
def test_only_remedies_that_fit_are_suggested(largest, largest_with_remat, remedies):
    def fits(config):
        most = largest_with_remat if config.model.remat else largest
        if isinstance(most, UserError):
            raise most
        return config.train.batch_size <= most

    assert find_remedies(load_config(None, ["train.batch_size=256"]), 4, 1.3, fits) == remedies


def test_a_whole_plan_of_a_step_that_is_too_large(tmp_path, monkeypatch):
    (tmp_path / "planned_net.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)

    def planned(*overrides):
        given = ["model.name=planned_net:create", "data.image_size=32", "gcr.weight=0", *overrides]
        figures = plan_for(load_config("gcr/digits", given), jax.devices(), 3 << 20)
        return json.loads(json.dumps(figures | {"topology": "cpu:2x2", "chips": 4}))

    large = planned("train.batch_size=128")
    ((remedy,),) = large["suggestions"]
    text = format_plan(large)
    assert "gcr: does not fit" in text
    assert "batch 128 (32 a chip)" in text
    assert text.endswith(f"fits:\n  {remedy}")
    assert "No batch size fits" in format_plan(large | {"suggestions": []})

    small = planned(remedy)
    assert (small["fits"], small["suggestions"]) == (True, [])
    assert "gcr: fits" in format_plan(small)
    assert "of 3.00 MiB" in format_plan(small)
    parameters = (3 + 1) * 64 + (64 + 1) * 10
    assert small["stages"]["gcr"]["collective_bytes"] == pytest.approx(4 * parameters, abs=32)
