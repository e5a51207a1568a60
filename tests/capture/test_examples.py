"""The example loops and the code of docs/api.md run as written."""

import re
import runpy
import sys

import chex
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
    code, page = manual.code("docs/api.md"), manual.run("docs/api.md")
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.M)

    model, images = page["model"], jax.random.normal(jax.random.key(0), (8, 8, 8, 3))
    variables, labels = jax.jit(model.init)(jax.random.key(0), images), page["labels"]
    whole = jax.jit(jax.grad(lambda x: page["linen_loss"](x, images, labels)[0]))(variables)
    mapped = jax.pmap(page["device_gradients"], "batch", in_axes=(None, 0, 0), out_axes=None)
    divided = mapped(variables, images.reshape(4, 2, 8, 8, 3), labels.reshape(4, 2))
    chex.assert_trees_all_close(*jax.device_get((divided, whole)), atol=1e-5)
    assert (
        jax.eval_shape(lambda: page["nnx_loss"](page["MLP"](nnx.Rngs(0)), images, labels)).ndim == 0
    )
