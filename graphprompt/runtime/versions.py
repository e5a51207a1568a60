"""The versions that stored records and bug reports name. The wheel's build hook also runs this."""

import functools
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from platform import python_version

COMMIT_FILE = "graphprompt/COMMIT"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # such as a checkout that was never installed
        return None


@functools.cache
def library_versions() -> dict[str, str | None]:
    return {"python": python_version(), **{name: package_version(name) for name in _LIBRARIES}}


def versions() -> dict[str, str | None]:
    """This package's version and commit, and the versions of Python and the numerical libraries."""
    from gcr_jax import __version__

    return {"graphprompt-jax": __version__, "commit": _commit(), **library_versions()}


def checkout_commit(root: Path) -> str | None:
    """The commit of a repository at `root`, followed by `-dirty` if a tracked file has changed."""
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(describe, cwd=root, capture_output=True, text=True).stdout.strip() or None


@functools.cache
def _commit() -> str | None:
    root = Path(__file__).parents[2]
    if (root / COMMIT_FILE).exists():
        return (root / COMMIT_FILE).read_text()
    # A copy of the packages inside a user's repository must not report that repository's commit.
    return checkout_commit(root) if (root / "hatch_build.py").exists() else None
