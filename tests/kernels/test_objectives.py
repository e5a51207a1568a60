"""The objectives against their formulas, written out row by row in NumPy."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

import promptcal_jax as cal
from tests.kernels.plain import unit

LABELS = np.array([0, 1, -1, 0, -1, 2, 1, -1])
ROWS, IMAGES = np.repeat(LABELS, 2), np.arange(16) // 2
TWIN = np.arange(16) ^ 1
WEIGHTS = {"class": 1, "prompt": 0.25}
OPTIONS = {"supervised_weight": 0.3, "self_temperature": 0.8, "supervised_temperature": 0.2}
GROUPS = np.array([[0, 1, 3, 0, 3, 2, 1, 4], [0, 0, 1, 0, 1, 1, 0, 2], [0, 0, 1, 0, 1, 1, 0, 1]]).T
SELEX = [unit(0, 16, 24), unit(1, 16, 4), GROUPS, np.linspace(0.9, 1.6, 24).reshape(8, 3)]


def branches(seed):
    return {
        name: cal.Branch(unit(seed + i, 16, 5), unit(seed + i + 2, 16, 7))
        for i, name in enumerate(WEIGHTS)
    }


def memories():
    labels = np.array([0, 1, 2, -1] * 5)
    return {
        name: cal.update_memory(cal.empty_memory(24, 5), unit(20 + i, 20, 5), labels)
        for i, name in enumerate(WEIGHTS)
    }


def contrast(z, keys, groups, temperature):
    rows, losses = np.flatnonzero(groups >= 0), []
    for i in rows:
        others = rows[rows != i]
        log_shares = log_softmax(keys[others] @ z[i] / temperature)
        losses.append(-log_shares[groups[others] == groups[i]].mean())
    return np.mean(losses)


def warmup(student, labels=LABELS, **options):
    return cal.warmup_objective(student, labels, prompt_weight=0.25, **OPTIONS, **options)


def affinity(student, teacher, labels=LABELS, **options):
    options = {"neighbours": 3, "quantile": 0.3, "affinity_temperature": 0.4} | options
    return cal.affinity_objective(
        jax.random.key(0),
        student,
        teacher,
        memories(),
        labels,
        affinity_weight=0.45,
        prompt_weight=0.25,
        **OPTIONS,
        **options,
    )


def simgcd(z, cosines, labels=LABELS, **options):
    temperatures = {"student_temperature": 0.3, "teacher_temperature": 0.15}
    return cal.simgcd_objective(
        z, cosines, labels, entropy_weight=3, **temperatures, **OPTIONS, **options
    )


def selex(z, tokens, groups, radii, labels=LABELS, **options):
    options |= {"active_levels": 2, "smoothing": 0.6}
    return cal.selex_objective(z, tokens, labels, groups, radii, **OPTIONS, **options)


def test_stage_1():
    student, (ours, theirs) = branches(0), (unit(8, 4, 5), unit(9, 4, 5))
    expected = sum(
        WEIGHTS[name] * (0.7 * contrast(z, z, IMAGES, 0.8) + 0.3 * contrast(z, z, ROWS, 0.2))
        for name, (_, z) in student.items()
    )
    assert jax.jit(warmup)(student).loss == pytest.approx(expected, 1e-5)
    distilled = warmup(student, distilled=(ours, theirs), distill_weight=2).loss
    assert distilled == pytest.approx(expected + 2 * np.square(ours - theirs).mean(), 1e-5)


def test_stage_2():
    student, teacher, expected = branches(0), branches(10), 0
    found = jax.jit(affinity)(student, teacher)
    for name, memory in jax.device_get(memories()).items():
        (h, z), keys, stored = student[name], teacher[name].h[TWIN], memory.embeddings[:20]
        positive = cal.semiag(keys, ROWS, stored, memory.labels[:20], k=3, quantile=0.3)
        assert np.asarray(positive)[ROWS < 0].any()
        scores = np.column_stack([(h * keys).sum(1), h @ stored.T]) / 0.4
        wanted = np.column_stack([np.ones(16, bool), positive])
        pulled = -log_softmax(scores, 1).mean(1, where=wanted).mean()
        own = contrast(z, teacher[name].z, IMAGES, 0.8)
        supervised = contrast(z, teacher[name].z, ROWS, 0.2)
        expected += WEIGHTS[name] * (0.7 * (0.55 * own + 0.45 * pulled) + 0.3 * supervised)

        written = (20 + np.arange(16)) % 24
        np.testing.assert_array_equal(found.memories[name].embeddings[written], teacher[name].h)
        np.testing.assert_array_equal(found.memories[name].labels[written], ROWS)
    assert found.loss == pytest.approx(expected, 1e-5)


def test_stage_2_trains_the_student_alone():
    gradient = jax.grad(lambda *models: affinity(*models).loss, (0, 1))
    student, teacher = jax.jit(gradient)(branches(0), branches(10))
    assert all(x.any() for x in jax.tree.leaves(student))
    assert not any(x.any() for x in jax.tree.leaves(teacher))


def test_simgcd():
    z, cosines = unit(0, 16, 7), unit(1, 16, 4)

    def expected(cosines, targets):
        log_p = jax.nn.log_softmax(cosines / 0.3)
        usage = jax.numpy.exp(log_p).mean(0)
        entropy = np.log(4) + usage @ jax.numpy.log(usage)
        distilled = -(targets[TWIN] * log_p).sum(1).mean()
        errors = -log_p[np.flatnonzero(ROWS >= 0), ROWS[ROWS >= 0]].mean()
        unsupervised = contrast(z, z, IMAGES, 0.8) + distilled + 3 * entropy
        return 0.7 * unsupervised + 0.3 * (contrast(z, z, ROWS, 0.2) + errors)

    loss, gradient = jax.jit(jax.value_and_grad(lambda x: simgcd(z, x).loss))(cosines)
    wanted = jax.jit(jax.value_and_grad(expected))(cosines, softmax(cosines / 0.15, 1))
    assert loss == pytest.approx(float(wanted[0]), 1e-5)
    np.testing.assert_allclose(gradient, wanted[1], atol=1e-6)


def test_simgcd_is_finite_without_labels_and_with_an_unused_class():
    cosines = np.tile(np.float32([100, -100]), (16, 1))
    loss = jax.value_and_grad(lambda x: simgcd(unit(0, 16, 7), x, np.full(8, -1)).loss)
    assert all(np.isfinite(x).all() for x in jax.jit(loss)(cosines))


def test_selex():
    z, tokens, groups, radii = SELEX[:2] + [np.repeat(x, 2, axis=0) for x in SELEX[2:]]

    def by_distance(z, groups):
        rows, losses = np.flatnonzero(groups >= 0), []
        for i in rows:
            others = rows[rows != i]
            log_shares = log_softmax(-cdist(z, z)[i, others] / 0.2)
            losses.append(-log_shares[groups[others] == groups[i]].mean())
        return np.mean(losses)

    supervised = by_distance(z, ROWS)
    supervised += by_distance(z[:, :12], groups[:, 0]) / 2 + by_distance(z[:, :6], groups[:, 1]) / 4
    apart = cdist(tokens, tokens)
    beyond = (apart > radii[None, :, 0]) + (apart > radii[None, :, 1]) / 2
    own = 0
    for i in range(16):
        others = np.delete(np.arange(16), i)
        targets = [0.4 * (j == TWIN[i]) + 0.6 * beyond[i, j] / beyond[j].sum() for j in others]
        own -= targets @ log_softmax(-cdist(z, z)[i, others] / 0.8) / 16
    assert jax.jit(selex)(*SELEX).loss == pytest.approx(0.7 * own + 0.15 * supervised, 1e-5)


def test_selex_is_finite_for_equal_rows_without_labels():
    rows, none = np.full((16, 4), 0.5, "f4"), np.full(8, -1)
    loss = jax.value_and_grad(lambda z: selex(z, z, *SELEX[2:], none).loss)
    assert all(np.isfinite(x).all() for x in jax.jit(loss)(rows))


@pytest.mark.parametrize(
    ("objective", "arguments", "options"),
    [
        (warmup, [branches(0)], {}),
        (affinity, [branches(0), branches(10)], {"negatives": 9}),
        (simgcd, [unit(0, 16, 7), unit(1, 16, 4)], {}),
        (selex, SELEX, {}),
    ],
    ids=["warmup", "affinity", "simgcd", "selex"],
)
def test_every_device_gets_the_loss_of_the_whole_batch(objective, arguments, options):
    shares = jax.tree.map(lambda x: x.reshape(4, -1, *x.shape[1:]), [*arguments, LABELS])
    mapped = jax.vmap(lambda *x: objective(*x, axis_name="i", **options).loss, axis_name="i")
    whole = jax.jit(lambda *x: objective(*x, **options).loss)(*arguments)
    np.testing.assert_allclose(jax.jit(mapped)(*shares), np.full(4, whole), 1e-5)


def test_rows_must_be_two_for_each_label():
    with pytest.raises(ValueError, match="z"):
        warmup(branches(0), ROWS)
    with pytest.raises(ValueError, match='"class" or "prompt"'):
        warmup({"cls": branches(0)["class"]})
