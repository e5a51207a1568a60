"""Capture from Linen models, against activations computed from their parameters."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import lift

from gcr_jax import list_taps, with_taps

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
KEY = jax.random.key(0)


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def random_variables(model, *args):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: model.init(KEY, X, *args))
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)


def capture_shapes(model, taps, **options):
    variables = random_variables(model)
    return jax.eval_shape(lambda: with_taps(model, taps).apply(variables, X, **options))


def with_gradient(forward, variables):
    def loss(variables):
        output, features = forward(variables)
        return sum(jnp.sin(x).sum() for x in features.values()), (output, dict(features))

    return jax.jit(jax.grad(loss, has_aux=True))(variables)


def dense(params, x):
    return x @ params["dense"]["kernel"] + params["dense"]["bias"]


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.tanh(nn.Dense(4, name="dense")(x))


class Extends(Block):
    def __call__(self, x):
        return super().__call__(x)


class Chain(nn.Module):
    """Forward order is not alphabetical, and `stem` runs twice."""

    block: type = Block

    def setup(self):
        self.stem, self.body = self.block(), self.block()

    def __call__(self, x):
        return self.stem(self.body(self.stem(x)))

    def encode(self, x):
        return self.body(x)


@pytest.fixture(scope="module")
def expected():
    def by_hand(variables):
        params = variables["params"]
        first = dense(params["stem"], X)
        second = dense(params["body"], jnp.tanh(first))
        third = dense(params["stem"], jnp.tanh(second))
        return jnp.tanh(third), {"stem/dense:0": first, "body/dense": second, "stem/dense:1": third}

    return with_gradient(by_hand, random_variables(Chain()))


@pytest.mark.parametrize(
    "block",
    [Block, Extends, nn.remat(Block), nn.jit(Block), nn.jit(nn.remat(Block))],
    ids=["plain", "super", "remat", "jit", "jit-of-remat"],
)
def test_values_order_and_gradients(block, expected):
    model = Chain(block)
    variables = random_variables(model)
    got = with_gradient(lambda v: with_taps(model, "*/dense").apply(v, X), variables)
    chex.assert_trees_all_close(got, expected, atol=1e-5)
    names = ["stem/dense:0", "stem:0", "body/dense", "body", "stem/dense:1", "stem:1"]
    assert list(list_taps(model, X)) == names


def test_jitted_twins_do_not_share_a_trace():
    model = Chain(nn.jit(Block))
    variables = random_variables(model)
    for taps in (["body"], ["stem:1"], ["body/dense"]):
        jax.eval_shape(model.apply, variables, X)
        assert list(capture_shapes(model, taps)[1]) == taps
    assert list(jax.eval_shape(lambda: model.apply(variables, X, mutable=True))[1]) == ["params"]


class Step(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return jnp.tanh(nn.Dense(4, name="dense")(x)), None


class Scanned(nn.Module):
    step: type = Step
    shared: bool = False

    @nn.compact
    def __call__(self, x):
        lifting = {"variable_axes": {"params": 0}}
        if self.shared:
            lifting = {"variable_broadcast": "params"}
        scan = nn.scan(self.step, split_rngs={"params": not self.shared}, length=2, **lifting)
        return scan(name="decoder")(scan(name="encoder")(x, None)[0], None)[0]


@pytest.mark.parametrize(
    "model",
    [Scanned(), Scanned(shared=True), Scanned(nn.remat(Step)), slow(nn.jit(Scanned)())],
    ids=["stacked", "shared", "remat", "jit"],
)
def test_a_scan_gives_one_tap_a_step(model):
    def unrolled(variables):
        x, features = X, {}
        for name in ("encoder", "decoder"):
            for step in range(2):
                params = variables["params"][name]
                if not model.shared:
                    params = jax.tree.map(lambda p, step=step: p[step], params)
                y = features[f"{name}/dense:{step}"] = dense(params, x)
                x = features[f"{name}:{step}"] = jnp.tanh(y)
        return x, features

    variables = random_variables(model)
    got = with_gradient(lambda v: with_taps(model, "**").apply(v, X), variables)
    chex.assert_trees_all_close(got, with_gradient(unrolled, variables), atol=1e-5)
    assert list(list_taps(model, X)) == list(unrolled(variables)[1])


def test_a_scan_that_flax_no_longer_lets_us_extend_is_an_error(monkeypatch):
    monkeypatch.setattr("gcr_jax.capture.linen.lift", object())
    with pytest.raises(ValueError, match=r"Cannot capture 'encoder'.*nn\.scan.*gcr_capture"):
        capture_shapes(Scanned(), "encoder")


def test_flax_is_left_as_it_was_after_an_error():
    before = lift._split_in_out_axes
    with pytest.raises(TypeError):
        with_taps(Scanned(), "encoder").apply({})
    assert lift._split_in_out_axes is before


def test_a_vmap_over_the_batch_gives_one_tap():
    model = Chain(nn.vmap(Block, variable_axes={"params": None}, split_rngs={"params": False}))
    variables = random_variables(model)
    got, expected = (jax.jit(with_taps(m, "**").apply)(variables, X) for m in (model, Chain()))
    chex.assert_trees_all_close(got, expected, atol=1e-5)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dropout(0.5, deterministic=not train)(nn.BatchNorm(not train)(x))
        self.sow("intermediates", "mean", x.mean())
        return x, x.sum()


class Stateful(nn.Module):
    block: type

    @nn.compact
    def __call__(self, x, train):
        for name in ("first", "second"):
            x = self.block(name=name)(nn.Dense(4)(x), train)[0]
        return x


@pytest.mark.parametrize(
    "block",
    [Noisy, slow(nn.remat(Noisy, static_argnums=(2,))), slow(nn.jit(Noisy, static_argnums=(2,)))],
    ids=["plain", "remat", "jit"],
)
def test_dropout_and_variables_are_exactly_as_without_capture(block):
    model = Stateful(block)
    tapped, variables = with_taps(model, "**"), random_variables(model, False)

    def train(m):
        return jax.jit(lambda v: m.apply(v, X, True, rngs={"dropout": KEY}, mutable=True))(
            variables
        )

    ((output, features), state), (expected, expected_state) = train(tapped), train(model)
    chex.assert_trees_all_close((output, state), (expected, expected_state), atol=1e-6)
    np.testing.assert_array_equal(features["second"], output)
    assert 0 < np.count_nonzero(output) < output.size
    assert list(features) == list(list_taps(model, X, True))


def test_initial_variables_are_the_models_own():
    models = Block(), with_taps(Block(), "dense")
    chex.assert_trees_all_equal(*jax.jit(lambda: [m.init(KEY, X) for m in models])())


@pytest.mark.parametrize(
    ("taps", "names"),
    [
        ("*", ["stem:0", "body", "stem:1"]),
        ("**/dense", ["stem/dense:0", "body/dense", "stem/dense:1"]),
        (["stem:1", "body", "b*"], ["body", "stem:1"]),
        ({"body": 0.5}, ["body"]),
    ],
)
def test_patterns(taps, names):
    assert list(capture_shapes(Chain(), taps)[1]) == names


@pytest.mark.parametrize("method", ["encode", Chain.encode, Chain().encode])
def test_another_method(method):
    assert list(capture_shapes(Chain(), "*", method=method)[1]) == ["body"]


class Branching(nn.Module):
    @nn.compact
    def __call__(self, x):
        block = Block(name="block")
        return nn.cond(x.sum() > 0, lambda m, x: m(x), lambda m, x: -m(x), block, x)


class PlainVmap(nn.Module):
    @nn.compact
    def __call__(self, x):
        block = Block(name="block")
        return jax.vmap(block)(block(x))


@pytest.mark.parametrize(
    ("model", "taps", "message"),
    [
        (PlainVmap(), "block", "Cannot capture 'block'.*plain JAX transform"),
        (Chain(), ["stem", "bodi"], r"'bodi'\. Did you mean 'body'.*stem/dense, stem, body/dense"),
        (Chain(), "stem:2", "Choose from: stem:0, stem:1"),
        (Chain(), [], "one or more names"),
        (Chain(), None, "one or more names"),
        (nn.Dense(3), "**", "calls no submodule"),
        (Branching(), "block", r"Cannot capture 'block'.*nn\.cond"),
    ],
)
def test_an_empty_capture_is_an_error(model, taps, message):
    with pytest.raises(ValueError, match=message):
        capture_shapes(model, taps)


@pytest.mark.parametrize("model", [Branching(), PlainVmap()])
def test_what_cannot_be_captured_is_not_listed(model):
    assert list(list_taps(nn.Sequential([model]), X)) == ["layers_0"]


@pytest.mark.parametrize("function", [list_taps, with_taps])
def test_a_class_is_not_a_model(function):
    with pytest.raises(ValueError, match="must be an instance"):
        function(Chain, "stem")


class Declares(nn.Module):
    all_taps: tuple = ("shallow", "deep")

    @nn.compact
    def __call__(self, x):
        self.sow("taps", "shallow", 2 * x)
        self.sow("taps", "deep", 3 * x)
        return nn.Dense(2, name="head")(x)


def test_declared_taps():
    model = Declares()
    assert list(list_taps(model, X)) == ["shallow", "deep"]
    assert list(jax.eval_shape(with_taps(model, "deep").init, KEY, X)) == ["params"]
    # A plain `init` leaves its own activations among the variables.
    _, features = jax.jit(with_taps(model, ["deep", "shallow"]).apply)(random_variables(model), X)
    assert list(features) == ["shallow", "deep"]
    np.testing.assert_allclose(features["deep"], 3 * X)
    assert list(capture_shapes(model, "head")[1]) == ["head"]


@pytest.mark.parametrize(
    ("model", "taps", "message"),
    [
        (Declares(), ["deep", "head"], "Use only one kind"),
        (Declares(), ["deep", "shalow"], "Did you mean 'shallow'"),
        (Declares(("deep", "absent")), "deep", "did not sow"),
    ],
)
def test_misused_declared_taps(model, taps, message):
    with pytest.raises(ValueError, match=message):
        capture_shapes(model, taps)
