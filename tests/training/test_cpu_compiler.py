import platform

import jax
import numpy as np
import pytest

from graphprompt.data import Preprocessing
from graphprompt.methods.base.discovering.encoder import Encoding
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runs.training import train
from graphprompt.runtime import cpu_compiler
from graphprompt.training.task import DataSummary
from promptcal_jax import ViTEncoder, ViTShape
from tests.training import tiny

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is tuned")


@pytest.mark.parametrize(
    ("width", "side", "expected"), [(384, 224, True), (384, 56, False), (48, 224, False)]
)
def test_only_large_vits_are_tuned(width, side, expected):
    pixels, double = Preprocessing(side, (0, 0, 0), (1, 1, 1)), jax.jit(lambda x: 2 * x)
    summary = DataSummary(
        (), 0, 0, pixels, "", ViTEncoder(ViTShape(width, 1, 6, 8, 16, 2)).record()
    )
    assert (PromptCAL(tiny.config("promptcal"), summary).compile(double) is not double) == expected


def test_this_xla_takes_the_options():
    def program(options):
        square = jax.jit(lambda x: x @ x).lower(np.ones((256, 256), np.float32))
        return square.compile(compiler_options=options).as_text()

    assert "ynn_fusion" in program({})
    assert "ynn_fusion" not in program(cpu_compiler._OPTIONS)


@pytest.mark.parametrize("options", [cpu_compiler._OPTIONS, {"xla_cpu_no_such_option": ""}])
def test_any_shape_runs_whether_or_not_xla_knows_the_options(options, monkeypatch):
    monkeypatch.setattr(cpu_compiler, "_OPTIONS", options)
    double = cpu_compiler.with_fast_products(jax.jit(lambda x: 2 * x))
    assert [double(np.ones(n, np.float32)).sum() for n in (2, 3, 2)] == [4, 6, 4]


@pytest.mark.slow
def test_a_tuned_run_equals_a_plain_one_and_compiles_each_step_once(
    finished, tmp_path, monkeypatch, caplog
):
    plain = finished("promptcal")
    monkeypatch.setattr(Encoding, "gains_from_fast_products", True)
    with jax.log_compiles():
        train(tiny.config("promptcal"), tmp_path)
    assert sum("Compiling" in x and "uint8[4,4,2,8,8,3]" in x for x in caplog.messages) == 2
    tiny.assert_equal_to_rounding(tmp_path, plain)
