"""Capture from NNX models, against activations computed by calling their layers directly."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from gcr_jax import list_taps, with_taps

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def filled(make):
    """The model that `make` builds, with NumPy's random parameters: nothing is compiled."""
    model, rng = nnx.eval_shape(make), np.random.default_rng(1)
    draw = lambda x: jnp.asarray(rng.normal(size=x.shape).astype(x.dtype))  # noqa: E731
    nnx.update(model, jax.tree.map(draw, nnx.state(model)))
    return model


class Block(nnx.Module):
    def __init__(self, rngs):
        self.dense = nnx.Linear(4, 4, rngs=rngs)

    def __call__(self, x):
        return jnp.tanh(self.dense(x))


class Inherits(Block):
    pass


class NoPytree(Block, pytree=False):
    pass


def call(module, x):
    return module(x)


class Chain(nnx.Module):
    """Forward order is not alphabetical, and `stem` runs twice."""

    def __init__(self, run=call, block=Block):
        self.stem, self.body, self.run = block(nnx.Rngs(0)), block(nnx.Rngs(1)), run

    def __call__(self, x):
        for block in (self.stem, self.body, self.stem):
            x = self.run(block, x)
        return x


def by_hand(model):
    first = model.stem.dense(X)
    second = model.body.dense(jnp.tanh(first))
    third = model.stem.dense(jnp.tanh(second))
    return jnp.tanh(third), {"stem/dense:0": first, "body/dense": second, "stem/dense:1": third}


def with_gradient(forward):
    def loss(model):
        output, features = forward(model)
        return sum(jnp.sin(x).sum() for x in features.values()), (output, dict(features))

    return nnx.jit(nnx.grad(loss, has_aux=True))


@pytest.fixture(scope="module")
def expected():
    return with_gradient(by_hand)(filled(Chain))


@pytest.mark.parametrize(
    ("run", "block"),
    [
        (call, Block),
        (call, Inherits),
        (call, NoPytree),
        (nnx.remat(call), Block),
        (nnx.jit(call), Block),
        (nnx.jit(nnx.remat(call)), Block),
    ],
    ids=["plain", "inherited", "no-pytree", "remat", "jit", "jit-of-remat"],
)
def test_values_order_and_gradients(run, block, expected):
    model = filled(lambda: Chain(run, block))
    before = nnx.graphdef(model)
    got = with_gradient(lambda m: with_taps(m, "*/dense")(X))(model)
    chex.assert_trees_all_close(got, expected, atol=1e-5)
    names = ["stem/dense:0", "stem:0", "body/dense", "body", "stem/dense:1", "stem:1"]
    assert list(list_taps(model, X)) == names
    assert nnx.graphdef(model) == before


def test_an_inner_jit_serves_plain_and_tapped_calls_in_turn():
    model = filled(lambda: Chain(nnx.jit(call)))
    before, expected = nnx.graphdef(model), model(X)
    for taps in (["body"], ["stem:1"], ["body"]):
        output, features = with_taps(model, taps)(X)
        assert list(features) == taps
        np.testing.assert_allclose(output, expected, atol=1e-6)
    assert nnx.graphdef(model) == before
    np.testing.assert_array_equal(model(X), expected)


@pytest.mark.parametrize(
    "run",
    [
        lambda model: jax.jit(lambda x: with_taps(model, "*/dense")(x))(X),
        lambda model: nnx.jit(nnx.remat(lambda m: with_taps(m, "*/dense")(X)))(model),
        lambda model: nnx.jit(call)(with_taps(model, "*/dense"), X),
        lambda model: jax.jit(call)(with_taps(model, "*/dense"), X),
    ],
    ids=["closed-over", "outer-remat", "nnx-argument", "jax-argument"],
)
def test_under_outer_transforms(run, expected):
    model = filled(Chain)
    output, features = run(model)
    chex.assert_trees_all_close((output, dict(features)), expected[1], atol=1e-5)


class Stacks(nnx.Module):
    def __init__(self, run):
        stack = nnx.vmap(lambda key: Block(nnx.Rngs(key)))
        self.encoder, self.decoder = map(stack, jax.random.split(jax.random.key(0), (2, 2)))
        self.run = run

    def __call__(self, x):
        scan = nnx.scan(self.run, in_axes=(0, nnx.Carry), out_axes=nnx.Carry)
        return scan(self.decoder, scan(self.encoder, x))


@pytest.mark.parametrize("run", [call, slow(nnx.remat(call))], ids=["plain", "remat"])
def test_a_scan_gives_one_tap_a_step(run):
    def unrolled(model):
        x, features = X, {}
        for name in ("encoder", "decoder"):
            dense = getattr(model, name).dense
            for step in range(2):
                y = features[f"{name}/dense:{step}"] = x @ dense.kernel[step] + dense.bias[step]
                x = features[f"{name}:{step}"] = jnp.tanh(y)
        return x, features

    model = filled(lambda: Stacks(run))
    got = with_gradient(lambda m: with_taps(m, "**")(X))(model)
    chex.assert_trees_all_close(got, with_gradient(unrolled)(model), atol=1e-5)
    assert list(list_taps(model, X)) == [
        f"{name}{part}:{step}"
        for name in ("encoder", "decoder")
        for step in range(2)
        for part in ("/dense", "")
    ]


class Noisy(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
        self.drop = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.drop(self.norm(x)), "not an array"


class Stateful(nnx.Module):
    def __init__(self, run):
        self.noisy, self.run = Noisy(), run

    def __call__(self, x):
        self.last_input = nnx.Cache(x)
        return self.run(lambda m, x: m(x)[0])(self.noisy, x)


@pytest.mark.parametrize("run", [lambda f: f, slow(nnx.remat)], ids=["plain", "remat"])
def test_state_moves_on_exactly_as_without_capture(run):
    plain, tapped = Stateful(run), Stateful(run)
    list_taps(tapped, X)
    step, tapped_step = nnx.jit(call), nnx.jit(lambda m, x: with_taps(m, "**")(x))
    outputs = []
    for _ in range(2):
        output, features = tapped_step(tapped, X)
        np.testing.assert_allclose(output, step(plain, X), atol=1e-6)
        np.testing.assert_array_equal(features["noisy"], output)
        outputs.append(np.asarray(output))
    assert ((outputs[0] == 0) != (outputs[1] == 0)).any()
    assert np.asarray(tapped.noisy.norm.mean[...]).all()
    assert nnx.graphdef(tapped) == nnx.graphdef(plain)
    chex.assert_trees_all_equal(*(nnx.state(m, nnx.Not(nnx.RngKey)) for m in (tapped, plain)))


def test_an_abstract_model_can_be_listed():
    taps = list_taps(nnx.eval_shape(Chain), jax.ShapeDtypeStruct((9, 4), "float32"))
    assert taps["body"].shape == (9, 4)


def test_a_pattern_without_a_match_lists_what_exists():
    with pytest.raises(ValueError, match=r"Did you mean 'body'.*stem/dense"):
        nnx.eval_shape(lambda: with_taps(Chain(), "bodi")(X))


def test_a_module_that_never_runs_is_an_error():
    with pytest.raises(ValueError, match="No tap matches 'body'"):
        nnx.eval_shape(lambda: with_taps(Chain(lambda block, x: block.dense(x)), "body")(X))


@pytest.mark.parametrize(
    "run",
    [
        jax.checkpoint(call),
        lambda block, x: jax.checkpoint(call)(block, nnx.remat(call)(block, x)),
        lambda block, x: jax.vmap(lambda row: block(row))(x),
        nnx.vmap(call, in_axes=(None, 0)),
        lambda block, x: nnx.scan(call, in_axes=(None, nnx.Carry), out_axes=nnx.Carry, length=2)(
            block, x
        ),
    ],
    ids=["copied", "copied-once", "closed-over", "broadcast-in-vmap", "broadcast-in-scan"],
)
def test_a_tap_that_cannot_leave_its_transform_is_an_error_and_is_not_listed(run):
    model = filled(lambda: nnx.Sequential(Chain(run)))
    before = nnx.graphdef(model)
    with pytest.raises(ValueError, match=r"layers/0/body.*Tap a module that encloses"):
        with_taps(model, "**/body")(X)
    assert nnx.graphdef(model) == before
    assert list(list_taps(model, X)) == ["layers/0"]
