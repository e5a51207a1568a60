"""Every public kernel gives one device's values and gradients, however the batch is divided."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import gcr_jax as gcr
import promptcal_jax as cal
from graphprompt.tools.planning.collectives import count_collectives
from promptcal_jax.models.heads import Factored
from tests.kernels.plain import assert_close, normal, unit

# The second device has no labelled sample, and the last no real one.
LABELS, REAL = np.array([0, 1, -1, -1, 0, 1, 2, 0]), np.arange(8) < 6
BATCH = {
    "x": unit(1, 8, 2, 5),
    "labels": LABELS,
    "real": REAL,
    "tokens": np.arange(2) <= np.arange(8)[:, None] % 2,
    "pairs": np.equal.outer(np.arange(8) % 2, np.arange(8) % 2),
    "lots": normal(2, 8, 14),
    "graph": np.abs(normal(4, 8, 8)),
}
WEIGHTS = unit(0, 5, 6)
MEMORY = cal.Memory(unit(3, 14, 6), np.arange(14) % 4 - 1, np.arange(14) < 12, np.int32(12))


class Case(NamedTuple):
    """`run(weights, batch, axis)` gives a loss, what all devices share, and what has rows."""

    run: Callable[..., Any]
    kernels: tuple[Callable[..., Any], ...]


CASES = {}


def case(*kernels):
    return lambda run: CASES.setdefault(run.__name__, Case(run, kernels))


def key():
    return jax.random.key(0)


def rows(weights, batch):
    return (batch["x"] @ weights).reshape(-1, 6)


@case(gcr.gcr_loss, gcr.alignment_loss, gcr.layer_weights)
def gcr_losses(weights, batch, axis):
    hidden, free = batch["x"] @ weights, {"stop_target_gradient": False, "axis_name": axis}
    taps, logits = [hidden, hidden[:, 0, :3] ** 2], hidden[:, 1]  # 4 devices do not divide 3
    masks = {"where": batch["real"], "token_mask": batch["tokens"], "pseudo_mask": batch["pairs"]}
    plain = gcr.gcr_loss(taps, logits, batch["labels"], stop_weight_gradient=False, **free)
    masked = gcr.gcr_loss(taps, logits, batch["labels"], similarity="rbf", **masks, **free)
    aligned = gcr.alignment_loss(taps, BATCH["graph"], axis_name=axis)
    return plain.loss + masked.loss + aligned.loss, gcr.layer_weights(plain.per_layer), ()


@case(gcr.feature_graph, gcr.prediction_graph, gcr.confident_labels)
def gcr_graphs(weights, batch, axis):
    hidden = batch["x"] @ weights
    guessed = gcr.confident_labels(9 * hidden[:, 0], batch["labels"], threshold=0.5)
    graph = gcr.prediction_graph(hidden[:, 0], guessed, axis_name=axis)
    return (gcr.feature_graph(hidden, axis_name=axis) * graph).sum(), graph, guessed


@case(cal.self_contrastive_loss, cal.supervised_contrastive_loss, cal.affinity_contrastive_loss)
def contrastive_losses(weights, batch, axis):
    views = (batch["x"] @ weights).swapaxes(0, 1)
    options, lots = {"where": batch["real"], "axis_name": axis}, batch["lots"]
    sets = MEMORY.embeddings, lots > 1, lots < 0
    loss = (
        cal.self_contrastive_loss(views, temperature=0.1, **options)
        + cal.supervised_contrastive_loss(views, batch["labels"], keys=jnp.sin(views), **options)
        + cal.affinity_contrastive_loss(views[0], views[1], *sets, axis_name=axis)
    )
    return loss, (), ()


@case(cal.semiag, cal.diffusion_affinity, cal.semi_prior)
def semiag(weights, batch, axis):
    queries, labels, stored = (batch["x"] @ weights)[:, 0], batch["labels"], MEMORY.embeddings
    options = {"k": 4, "quantile": 0.5, "filled": MEMORY.filled, "axis_name": axis}
    guessed, threshold = cal.diffusion_affinity(queries, stored, include_batch=True, **options)
    positive = cal.semiag(queries, labels, stored, MEMORY.labels, steps=2, **options)
    return None, threshold, (positive, cal.semi_prior(guessed[:, 8:], labels, MEMORY.labels))


@case(cal.consensus_graph, cal.diffuse, cal.affinity_threshold)
def semiag_steps(weights, batch, axis):
    options = {"where": batch["real"], "axis_name": axis}
    consensus = cal.consensus_graph((batch["x"] @ weights)[:, 0], k=2, **options)
    diffused = cal.diffuse(consensus, **options)
    return None, cal.affinity_threshold(diffused, quantile=0.5, axis_name=axis), diffused


@case(cal.neighbour_affinity, cal.ranking_affinity, cal.sample_negatives, cal.contrast_sets)
def contrast_sets(weights, batch, axis):
    queries, options = (batch["x"] @ weights)[:, 0], {"total": 9, "axis_name": axis}
    near = cal.neighbour_affinity(queries, MEMORY.embeddings, k=3)
    ranked = cal.ranking_affinity(queries, MEMORY.embeddings, k=1)
    sets = cal.contrast_sets(key(), near, batch["labels"], MEMORY.labels, **options)
    return None, (), (sets, cal.sample_negatives(key(), ranked, **options))


@case(cal.update_memory)
def memory(weights, batch, axis):
    queries = (batch["x"] @ weights)[:, 0]
    return None, cal.update_memory(MEMORY, queries, batch["labels"], axis_name=axis), ()


def branches(weights, batch):
    h = rows(weights, batch)
    return {"class": cal.Branch(h, jnp.sin(h)), "prompt": cal.Branch(-h, Factored(h, weights.T))}


@case(cal.warmup_objective)
def stage1(weights, batch, axis):
    student, distilled = (
        branches(weights, batch),
        (rows(weights, batch), rows(WEIGHTS[::-1], batch)),
    )
    return *cal.warmup_objective(student, batch["labels"], distilled=distilled, axis_name=axis), ()


@case(cal.affinity_objective)
def stage2(weights, batch, axis):
    student, teacher = branches(weights, batch), branches(WEIGHTS[::-1], batch)
    memories, sizes = dict.fromkeys(student, MEMORY), {"neighbours": 4, "negatives": 9}
    found = cal.affinity_objective(
        key(), student, teacher, memories, batch["labels"], **sizes, axis_name=axis
    )
    return found.loss, (found.terms, found.memories), found.guesses["class"].positive


@case(cal.simgcd_objective)
def simgcd(weights, batch, axis):
    z = rows(weights, batch)
    return *cal.simgcd_objective(z, z[:, :4], batch["labels"], axis_name=axis), ()


@case(cal.selex_objective)
def selex(weights, batch, axis):
    z, levels = rows(weights, batch), batch["graph"][:, :2]
    arguments = z, z, batch["labels"], (levels > 0.7).astype(int), levels
    return *cal.selex_objective(*arguments, active_levels=2, axis_name=axis), ()


def step(run, weights, batch, axis):
    def objective(weights):
        loss, shared, own = run(weights, batch, axis)
        return jnp.zeros(()) if loss is None else loss, (shared, own)

    (loss, (shared, own)), gradient = jax.value_and_grad(objective, has_aux=True)(weights)
    return (loss, jax.lax.pmean(gradient, axis) if axis else gradient, shared), own


def mesh_of(*kinds):
    names = ("batch", "model")[: len(kinds)]
    return jax.make_mesh((4,) if len(kinds) == 1 else (2, 2), names, axis_types=kinds)


def placed(mesh, batch=BATCH):
    weights = jax.device_put(WEIGHTS, NamedSharding(mesh, P()))
    return weights, jax.device_put(batch, NamedSharding(mesh, P("batch")))


@functools.cache
def measured(name, way):
    """The outputs, and the bytes that a device receives."""
    run = functools.partial(step, CASES[name].run, axis="batch" if "map" in way else None)
    mesh = mesh_of(AxisType.Auto if way == "automatic" else AxisType.Explicit)
    arguments = (WEIGHTS, BATCH) if way == "one device" else placed(mesh)
    program = jax.jit(run)
    if way == "shard_map":
        specs = P(), P("batch")
        program = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=specs))
    if way == "pmap":
        program = jax.pmap(run, "batch", in_axes=(None, 0), out_axes=(None, 0))
        arguments = WEIGHTS, jax.tree.map(lambda x: np.stack(np.split(x, 4)), BATCH)
    with jax.set_mesh(mesh) if way == "explicit" else contextlib.nullcontext():
        compiled = program.lower(*arguments).compile()
        shared, own = jax.device_get(compiled(*arguments))
    own = jax.tree.map(np.concatenate, own) if way == "pmap" else own
    return (shared, own), sum(x["bytes"] for x in count_collectives(compiled.as_text()).values())


@pytest.mark.parametrize(
    "way", ["explicit", pytest.param("automatic", marks=pytest.mark.slow), "shard_map", "pmap"]
)
@pytest.mark.parametrize("name", CASES)
def test_one_devices_values_and_gradients_with_no_more_traffic(name, way):
    found, traffic = measured(name, way)
    assert_close(found, measured(name, "one device")[0])
    if "map" not in way:
        assert traffic <= measured(name, "shard_map")[1]


def test_every_public_kernel_has_a_case():
    functions = {getattr(x, name) for x in (gcr, cal) for name in x.__all__}
    kernels = {
        x for x in functions if inspect.isfunction(x) and "Array" in str(x.__annotations__)
    } - {kernel for own in CASES.values() for kernel in own.kernels}
    on_the_host = {cal.cluster_accuracy, cal.class_count_curve, cal.estimate_num_classes}
    assert kernels - on_the_host == {cal.semi_supervised_kmeans}  # which has a test below


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_kmeans_takes_divided_points(kind):
    def fit(weights, batch):
        return cal.semi_supervised_kmeans(key(), (batch["x"] @ weights)[:, 0], batch["labels"], 4)

    assert_close(jax.jit(fit)(*placed(mesh_of(kind))), jax.jit(fit)(WEIGHTS, BATCH))


@pytest.mark.parametrize("kinds", ["Explicit Explicit", "Explicit Auto", "Auto Auto"])
def test_a_mesh_with_a_model_axis(kinds):
    mesh = mesh_of(*(getattr(AxisType, kind) for kind in kinds.split()))

    def loss(weights, batch):
        hidden = batch["x"] @ weights
        return gcr.gcr_loss([hidden], hidden[:, 0], batch["labels"]).loss

    divided = jax.device_put(WEIGHTS, NamedSharding(mesh, P(None, "model")))
    with jax.set_mesh(mesh):
        found = jax.jit(jax.value_and_grad(loss))(divided, placed(mesh)[1])
    assert_close(found, jax.jit(jax.value_and_grad(loss))(WEIGHTS, BATCH))


def test_shard_map_over_the_batch_alone_leaves_the_model_axis_to_the_compiler():
    mesh, specs = mesh_of(AxisType.Auto, AxisType.Auto), (P(), P("batch"))
    run = functools.partial(step, gcr_losses.run, axis="batch")
    mapped = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=specs, axis_names={"batch"})
    assert_close(jax.jit(mapped)(*placed(mesh)), measured("gcr_losses", "one device")[0])


def test_kernels_on_a_mesh_work_outside_jit_and_under_vmap():
    x, mesh = BATCH["x"], mesh_of(AxisType.Explicit)
    divided = placed(mesh, x)[1]
    assert_close(gcr.feature_graph(divided), gcr.feature_graph(x))
    each_view = jax.jit(jax.vmap(gcr.feature_graph, 1))
    assert_close(each_view(divided), each_view(x))
    with pytest.raises(ValueError, match="`labels` must have shape"):
        gcr.prediction_graph(divided[:, 0], LABELS[:7])


def test_a_batch_that_automatic_axes_do_not_divide():
    with jax.set_mesh(mesh_of(AxisType.Auto)):
        found = jax.jit(gcr.feature_graph)(BATCH["x"][:7])
    assert_close(found, gcr.feature_graph(BATCH["x"][:7]))


@pytest.mark.slow
def test_promptcals_model_takes_a_divided_batch():
    model = cal.PromptCALModel(cal.PromptedViT(cal.ViTShape(8, 2, 2, 8, 4, 2)), 8, 4, 6)
    batch = {"images": normal(5, 16, 8, 8, 3), "labels": LABELS}
    variables = jax.jit(model.init)(key(), batch["images"])

    @jax.jit
    @jax.value_and_grad
    def loss(variables, batch):
        return cal.warmup_objective(model.apply(variables, batch["images"]), batch["labels"]).loss

    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        found = loss(jax.device_put(variables, P()), placed(mesh, batch)[1])
    found, expected = (ravel_pytree(jax.device_get(x))[0] for x in (found, loss(variables, batch)))
    assert_close(found, expected)


@pytest.mark.parametrize("name", ["small_cnn", "shufflenet", "mobilevit_xxs", "swin_t", "mae_tiny"])
def test_a_backbone_trains_on_a_divided_batch(name):
    model, images = gcr.create_model(name, 3), jax.ShapeDtypeStruct((8, 32, 32, 3), "float32")

    def total(variables, images):
        return model.apply(variables, images, True, mutable="batch_stats", rngs=key())[0].sum()

    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        variables = jax.eval_shape(model.init, key(), images)
        divided = images.update(sharding=NamedSharding(mesh, P("batch")))
        assert jax.eval_shape(jax.grad(total, (0, 1)), variables, divided)[1].sharding.spec[0]
