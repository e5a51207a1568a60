"""The example loops and the code of docs/own-model.md run as written."""

import re
import runpy
from pathlib import Path

import jax
import pytest
from flax import nnx

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["linen_loop", "nnx_loop"])
def test_an_example_learns_the_digits(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert float(re.fullmatch(r"test accuracy: (.*)%\n", capsys.readouterr().out)[1]) > 93


def test_the_manual(capsys):
    text = (ROOT / "docs" / "own-model.md").read_text(encoding="utf-8")
    code, page = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": __name__}
    exec(code, page)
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
