import jax
import jax.numpy as jnp
import numpy as np

from gcr_jax import create_model
from gcr_jax.backbones.layers import max_pool_2x2


def test_max_pool_takes_each_cells_largest_and_gives_a_tie_to_the_first():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
    np.testing.assert_array_equal(max_pool_2x2(x), x[:, :4].reshape(2, 2, 2, 3, 2, 3).max((2, 4)))
    gradient = jax.grad(lambda x: max_pool_2x2(x).sum())(jnp.ones((1, 2, 2, 1)))
    assert gradient.ravel().tolist() == [1, 0, 0, 0]


def test_compiled_gradients_pass_through_pools_after_batch_norm():
    """The compiler may recompute batch norm with other rounding, once its scale is not 1."""
    model, rng = create_model("small_cnn", 3, width=4), np.random.default_rng(0)
    images = rng.normal(size=(16, 8, 8, 3))
    variables = jax.jit(model.init)(jax.random.key(0), images.astype(np.float32))
    params = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape), jax.device_get(variables))

    def loss(variables, images):
        return jnp.square(model.apply(variables, images, train=True, mutable=True)[0]).mean()

    value_and_grad = jax.jit(jax.value_and_grad(loss))
    kernel = params["params"]["layer1"]["conv"]["kernel"]
    gradient = np.asarray(value_and_grad(params, images)[1]["params"]["layer1"]["conv"]["kernel"])
    length, ends = np.linalg.norm(gradient), []
    for shift in (1e-3, -1e-3):
        params["params"]["layer1"]["conv"]["kernel"] = kernel + shift * gradient / length
        ends.append(float(value_and_grad(params, images)[0]))
    np.testing.assert_allclose((ends[0] - ends[1]) / 2e-3, length, rtol=0.03)
