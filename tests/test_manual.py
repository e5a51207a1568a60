"""The manual's code runs, its commands are valid, and its links lead somewhere."""

import re
import runpy
import shlex

import jax
import numpy as np
import pytest

import gcr_jax
import graphprompt
import graphprompt.testing
import promptcal_jax
from graphprompt.cli.arguments import parsers
from graphprompt.config import flatten
from graphprompt.config.tables import load_table
from graphprompt.methods import Config, load_config
from graphprompt.tools.sweep import parse_grid
from graphprompt.tools.table import TableRuns
from tests import manual
from tests.kernels.plain import unit


def test_the_readmes_example():
    gradients = manual.run("README.md")["gradients"]
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradients))


def test_the_promptcal_step_on_several_devices():
    page = manual.run("docs/api.md")
    step = jax.jit(jax.vmap(page["affinity_step"], (None, None, 0, 0, 0), axis_name="batch"))
    rows, labels = unit(0, 8, 4).reshape(2, 4, 4), np.array([[0, -1], [1, -1]])
    branches = {"class": promptcal_jax.Branch(rows, rows)}
    memories = {"class": promptcal_jax.empty_memory(12, 4)}
    _, memories = step(jax.random.key(0), memories, branches, branches, labels)
    assert memories["class"].labels[0, :8].tolist() == [0, 0, -1, -1, 1, 1, -1, -1]


def test_no_page_has_code_that_no_test_runs():
    tests = "".join(file.read_text("utf-8") for file in manual.ROOT.glob("tests/**/*.py"))
    for page in {*manual.PAGES} - {"docs/reference.md"}:  # whose code is the doctests
        assert not manual.code(page) or re.search(rf'manual\.\w+\("{page}"', tests), page


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_and_commands(page, tmp_path):
    text = manual.read(page)
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
        file = (manual.ROOT / page).parent / target if target else manual.ROOT / page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]

    lines = text.replace("\\\n", " ")
    for line in re.findall(r"^graphprompt ((?:train|sweep|prepare) [a-z]+/.*)", lines, re.M):
        command, *words = (word for word in shlex.split(line, True) if "$" not in word)
        arguments = parsers()[1][command].parse_intermixed_args(words)
        for key, values in parse_grid(arguments.overrides).items():
            for value in values:
                load_config(arguments.config, [f"{key}={value}"])
    for line in re.findall(r"^graphprompt table ([a-z]+/.*)", lines, re.M):
        asked = parsers()[1]["table"].parse_intermixed_args(shlex.split(line, True))
        TableRuns(load_table(asked.table), asked.overrides, str(tmp_path), asked.rows, asked.arms)


def test_the_reference_is_current_and_covers_every_public_name_and_key():
    text = runpy.run_path(str(manual.ROOT / "docs" / "build_reference.py"))["reference"]()
    assert text == manual.read("docs/reference.md"), "Run `make reference`."
    packages = gcr_jax, promptcal_jax, graphprompt, graphprompt.testing
    names = [f"{package.__name__}.{name}" for package in packages for name in package.__all__]
    assert [name for name in names if f"### `{name}`" not in text] == []
    assert [key for key in flatten(Config().model_dump()) if f"| `{key}` |" not in text] == []


def test_every_public_name_can_be_imported():
    for package in (gcr_jax, promptcal_jax, graphprompt):
        assert [name for name in package.__all__ if not hasattr(package, name)] == []
