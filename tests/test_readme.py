import re
from pathlib import Path

import jax
import numpy as np

ROOT = Path(__file__).parents[1]


def test_the_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(code, names)
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(names["gradients"]))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
