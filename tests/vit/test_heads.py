"""The projection heads, and the model that joins them to the ViT."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf

from promptcal_jax import PromptCALModel, PromptedViT, ViTShape
from promptcal_jax.models.heads import ProjectionHead

KEY = jax.random.key(0)
SHAPE = ViTShape(width=8, depth=1, heads=2, mlp_width=8, patch_size=2, position_grid=2)


def unit(x, axis=-1):
    return x / np.linalg.norm(x, axis=axis, keepdims=True)


def plain_head(params, x):
    for name in ("hidden_0", "hidden_1"):
        x = x @ params[name]["kernel"] + params[name]["bias"]
        x = x * (1 + erf(x / np.sqrt(2))) / 2
    x = unit(x @ params["bottleneck"]["kernel"] + params["bottleneck"]["bias"])
    return unit(x @ unit(params["directions"], axis=0))


def test_parameter_count_of_the_papers_head():
    shapes = jax.eval_shape(ProjectionHead().init, KEY, np.zeros((1, 768), np.float32))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 23_073_024


@pytest.mark.parametrize(("dtype", "atol"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.03)])
def test_each_branch_feeds_its_raw_embedding_to_its_own_head(dtype, atol):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(3, 4, 4, 3)).astype(np.float32)
    model = PromptCALModel(PromptedViT(SHAPE), 16, 4, 32, dtype)
    shapes = jax.eval_shape(model.init, KEY, images)["params"]
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)

    def forward(p):
        backbone = model.backbone.apply({"params": p["backbone"]}, images)
        return model.apply({"params": p}, images), backbone

    branches, embeddings = jax.device_get(jax.jit(forward)(params))
    assert list(branches) == ["class", "prompt"]
    for (name, (h, z)), e in zip(branches.items(), embeddings[:2], strict=True):
        assert h.dtype == z.dtype == np.float32
        np.testing.assert_allclose(h, unit(e), atol=1e-6)
        np.testing.assert_allclose(z, plain_head(params[f"{name}_head"], e), atol=atol)


def test_without_prompts_there_is_one_head():
    model = PromptCALModel(PromptedViT(SHAPE, num_prompts=0), 16, 4, 32)
    out, variables = jax.eval_shape(model.init_with_output, KEY, np.zeros((1, 4, 4, 3), np.float32))
    assert list(out) == ["class"]
    assert sorted(variables["params"]) == ["backbone", "class_head"]


def test_a_zero_embedding_has_finite_gradients():
    head, x = ProjectionHead(4, 4, 4), np.zeros((2, 4), np.float32)
    shapes = jax.eval_shape(head.init, KEY, x)
    variables = jax.tree.map(lambda p: np.full(p.shape, p.ndim - 1, p.dtype), shapes)  # No biases.
    result = jax.jit(jax.value_and_grad(lambda v: head.apply(v, x).sum()))(variables)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
