"""The versions that a result or a bug report names."""

from importlib import metadata
from platform import python_version

_PACKAGES = ("graphprompt-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # such as a checkout that was never installed
        return None


def versions() -> dict[str, str | None]:
    return {"python": python_version(), **{name: package_version(name) for name in _PACKAGES}}
