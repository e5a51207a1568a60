"""The example loops and the code of docs/own-model.md run as written."""

import re
import runpy
import sys

import jax
import pytest
from flax import nnx

from tests import manual
from tests.training import tiny


@pytest.mark.parametrize("name", ["linen_loop", "nnx_loop"])
def test_an_example_learns_the_digits(name, capsys):
    runpy.run_path(str(manual.ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert float(re.fullmatch(r"test accuracy: (.*)%\n", capsys.readouterr().out)[1]) > 93


@pytest.mark.slow
def test_the_mesh_example_learns_on_four_devices():
    process = tiny.start([sys.executable, manual.ROOT / "examples" / "nnx_mesh.py"], devices=4)
    assert float(re.search(r"test accuracy: (.*)%", tiny.finish(process))[1]) > 85


def test_the_manual(capsys):
    code, page = manual.code("docs/own-model.md"), manual.run("docs/own-model.md")
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.M)

    def losses(images, labels):
        variables = page["model"].init(jax.random.key(0), images)
        mapped = jax.pmap(page["device_loss"], "batch", in_axes=(None, 0, 0), out_axes=None)
        return (
            page["linen_loss"](variables, images, labels)[0],
            page["nnx_loss"](page["MLP"](nnx.Rngs(0)), images, labels),
            mapped(variables, images[None], labels[None])[0],
        )

    assert [x.shape for x in jax.eval_shape(losses, page["images"], page["labels"])] == [()] * 3
