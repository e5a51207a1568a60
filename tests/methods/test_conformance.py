"""What every method must do. A new built-in one needs an entry in `tiny.ARGUMENTS`."""

import ast

import pytest

from graphprompt.methods import load_config
from graphprompt.methods.base.protocol import embeds
from graphprompt.methods.registry import BUILT_IN
from graphprompt.runs.exporting import export
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.errors import UserError
from graphprompt.testing.methods import CHECKS, check_method
from tests.manual import ROOT
from tests.training import tiny


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=pytest.mark.slow) if x in ("simgcd", "selex") else x
        for x in [*BUILT_IN, "own"]
    ],
)
def test_every_method(name, check, finished, tmp_path):
    check(finished(name), tmp_path)
    if (resumed := tmp_path / "run").exists():
        tiny.assert_identical(resumed, finished(name))


@pytest.mark.slow
def test_a_users_method_is_checked_by_one_call(tmp_path):
    check_method(tiny.config("own_discovery"), tmp_path)
    assert (tmp_path / "the_report_is_whole" / "report.html").exists()


def test_a_run_that_names_no_classes_is_not_exported(finished, tmp_path):
    with pytest.raises(UserError, match="names no classes"):
        export(finished("mae"), tmp_path / "model")


def test_only_a_method_that_defines_embed_has_embeddings(finished):
    found = {name: embeds(Predictor.from_run(finished(name)).method) for name in ("gcr", "own")}
    assert found == {"gcr": True, "own": False}


def test_an_unknown_method_is_an_error():
    with pytest.raises(UserError, match="Did you mean mae"):
        load_config(None, ["method=mea"])
    with pytest.raises(ValueError, match="Unknown method"):
        type(load_config())(method="mea")


def test_nothing_outside_methods_compares_a_methods_name():
    def compares(node):
        parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        values = [x.value for part in parts for x in ast.walk(part) if isinstance(x, ast.Constant)]
        return any(value in BUILT_IN for value in values)

    package = ROOT / "graphprompt"
    outside = set(package.rglob("*.py")) - set(package.glob("methods/**/*.py"))
    assert [f for f in outside if any(map(compares, ast.walk(ast.parse(f.read_bytes()))))] == []
