import jax
import pytest


@pytest.fixture(autouse=True)
def _compile_quickly():
    """On inputs this small, optimising a program takes far longer than running it."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
