"""The manual's pages, and the Python on them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "benchmarks/README.md",
    *sorted(f"docs/{file.name}" for file in ROOT.glob("docs/*.md")),
]


def read(page):
    return (ROOT / page).read_text("utf-8")


def code(page):
    return "\n".join(map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", read(page), re.S)))


def run(page, **names):
    """Runs a page's code from top to bottom, and returns its variables."""
    names["__name__"] = __name__
    exec(code(page), names)
    return names
