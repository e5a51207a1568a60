"""The compiler's process. Only the slow tests load libtpu."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from graphprompt.cli import main
from graphprompt.methods import Config, load_config
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.tools.planning import format_plan, plan

needs_libtpu = pytest.mark.skipif(
    importlib.util.find_spec("libtpu") is None, reason="needs the `tpu` extra"
)


@pytest.fixture
def worker(monkeypatch):
    """Stands in for the process, and records how it was started."""
    seen = {"answer": {"fits": True}, "status": 0}

    def run(command, **options):
        seen.update(options)
        Path(command[-1]).write_text(json.dumps(seen["answer"]))
        return subprocess.CompletedProcess(command, seen["status"])

    monkeypatch.setattr(importlib.util, "find_spec", lambda name: object())
    monkeypatch.setattr(subprocess, "run", run)
    return seen


def test_importing_the_planner_imports_no_jax():
    script = "import sys, graphprompt.tools.planning; sys.exit('jax' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode
        == 0
    )


def test_the_process_starts_offline_whatever_the_user_has_set(worker, monkeypatch):
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "0")
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    assert plan(Config(), "v5e:4x8") == {"fits": True}
    assert worker["env"]["TPU_SKIP_MDS_QUERY"] == "1"
    assert worker["env"]["TPU_WORKER_HOSTNAMES"] == "localhost"
    assert worker["env"]["TPU_ACCELERATOR_TYPE"] == "v5litepod-4"
    assert worker["env"]["JAX_PLATFORMS"] == "cpu"


@pytest.mark.parametrize(("given", "sent"), [("auto", "bfloat16"), ("float32", "float32")])
def test_the_config_arrives_with_the_precision_of_a_tpu(worker, given, sent):
    plan(load_config("gcr/imagenet", [f"train.precision={given}"]), "v5e:4x8")
    expected = load_config("gcr/imagenet", [f"train.precision={sent}"])
    assert Config.model_validate_json(worker["input"]) == expected


def test_its_refusals_and_its_death_are_passed_on(worker):
    worker["answer"] = {"error": "Use 32."}
    with pytest.raises(UserError, match="Use 32"):
        plan(Config(), "v5e:4x8")
    worker["status"] = -9
    with pytest.raises(TrainingError, match="status -9"):
        plan(Config(), "v5e:4x8")


@pytest.mark.parametrize("topology", ["", "v5e", "v5e-32", "v5e:32", "v5e:0x4", "--help:2x2"])
def test_a_malformed_topology_gets_examples(topology):
    with pytest.raises(UserError, match="such as v5e:2x2"):
        plan(Config(), topology)


def test_without_libtpu_the_command_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    assert main(["plan", "gcr/digits", "--topology", "v5e:4x8"]) == 2
    assert "graphprompt-jax[tpu]" in capsys.readouterr().err


@pytest.mark.slow
@needs_libtpu
@pytest.mark.parametrize(("topology", "chips"), [("v5e:4x8", 32), ("v4:2x2x1", 4), ("v6e:1x1", 1)])
def test_the_tpu_compiler_plans_a_small_step(topology, chips):
    figures = plan(load_config("gcr/digits", ["model.options.width=4"]), topology)
    stage = figures["stages"]["gcr"]
    assert figures["devices"] == figures["chips"] == chips
    assert 0 < stage["memory_bytes"] < figures["memory_limit_bytes"]
    assert stage["flops"] > 0
    assert 0 < stage["optimal_seconds"] < 0.01
    assert "gcr: fits" in format_plan(figures)


@pytest.mark.slow
@needs_libtpu
def test_the_papers_second_stage_compiles_for_a_pod_and_fits():
    figures = plan(load_config("promptcal/cifar100", ["promptcal.stage1_epochs=0"]), "v5e:4x8")
    assert figures["fits"]
    assert 0.85e12 < figures["stages"]["stage2"]["flops"] < 1e12  # its products alone are 0.851e12


@pytest.mark.slow
@needs_libtpu
def test_the_tpu_compiler_refuses_an_unknown_chip():
    with pytest.raises(UserError, match="cannot describe v9:2x2"):
        plan(Config(), "v9:2x2")
