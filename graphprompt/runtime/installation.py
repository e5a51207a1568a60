"""Explains a broken installation. It imports no third-party library up front, as any may fail."""

import contextlib
import importlib
import shlex
import sys
import traceback
from collections.abc import Iterator
from importlib import metadata

from graphprompt.runtime.errors import InstallationError
from graphprompt.runtime.versions import library_versions, package_version

# Some of these are imported only late in a run, where a failure would cost the most.
_LIBRARIES = (
    *("numpy", "scipy.sparse", "jax", "flax.linen", "flax.nnx", "optax", "chex"),
    *("orbax.checkpoint", "grain", "tensorflow_datasets", "huggingface_hub", "PIL.Image"),
    *("sklearn.cluster", "sknetwork.clustering", "safetensors.numpy", "tensorboardX"),
)


def import_libraries() -> None:
    for name in _LIBRARIES:
        with explaining_broken_libraries(f"`import {name}`"):
            importlib.import_module(name)


@contextlib.contextmanager
def explaining_broken_libraries(action: str) -> Iterator[None]:
    """Turns the failure of an import, or of a device's driver, into an `InstallationError`."""
    try:
        yield
    except Exception as error:  # a library that meets the wrong version of another raises anything
        place = traceback.extract_tb(error.__traceback__)[-1]
        installed = ", ".join(f"{name} {version}" for name, version in library_versions().items())
        remedy = version_conflicts() or (
            f"Installed are {installed}. Install graphprompt-jax again, in a new environment."
        )
        raise InstallationError(
            f"The installation is broken: {action} fails with {type(error).__name__}: {error} "
            f"({place.filename}, line {place.lineno}). {remedy}"
        ) from error


def version_conflicts() -> str | None:
    """Names the libraries outside the ranges that this release needs, and the command to run."""
    try:
        from packaging.requirements import Requirement

        requirements = [Requirement(text) for text in metadata.requires("graphprompt-jax") or ()]
    except ImportError:  # also raised for a checkout that was never installed
        return None
    found, needed = [], []
    for requirement in requirements:
        name, allowed, marker = requirement.name, requirement.specifier, requirement.marker
        version = package_version(name)
        is_met = version is not None and allowed.contains(version, prereleases=True)
        if not is_met and (marker is None or marker.evaluate({"extra": ""})):
            found.append(f"{name} {version} is not supported" if version else f"{name} is missing")
            needed.append(f"{name}{allowed}")
    command = shlex.join([sys.executable, "-m", "pip", "install", *needed])
    return f"{'; '.join(found)}. Run: {command}" if found else None
