"""SimGCD's objective (Wen, Zhao and Qi, ICCV 2023)."""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Float, Int

from gcr_jax._internal.arrays import as_labels, check_shape
from gcr_jax._internal.collectives import global_sum
from gcr_jax._internal.mesh import on_mesh
from promptcal_jax.objectives.terms import Objective, head_losses, mean_of_devices, other_view


@on_mesh(z=0, cosines=0, labels=0)
def simgcd_objective(
    z: Float[ArrayLike, "2*B d"],
    cosines: Float[ArrayLike, "2*B classes"],
    labels: Int[ArrayLike, " B"],
    *,
    supervised_weight: float = 0.35,
    entropy_weight: float = 2.0,
    student_temperature: float = 0.1,
    teacher_temperature: ArrayLike = 0.04,
    self_temperature: float = 1.0,
    supervised_temperature: float = 0.07,
    axis_name: str | None = None,
) -> Objective:
    """SimGCD's loss: (1 − λ) (L_self + L_distil + ε L_ent) + λ (L_sup + L_ce).

    L_self and L_sup are the two contrastive losses, and L_ce is the cross-entropy of the labelled
    images. L_distil makes each view predict the other view's sharpened prediction. L_ent is the KL
    divergence of the batch's mean prediction from the uniform distribution.

    Args:
        z: The projection head's output at unit length, for 2B rows, with each image's two views in
            adjacent rows.
        cosines: The cosine similarity of each row's embedding with each class's prototype, the
            known classes first.
        labels: The B images' classes; -1 is unlabelled.
        supervised_weight: λ, the weight of the supervised terms.
        entropy_weight: ε, the weight of L_ent.
        student_temperature: The softmax temperature of the predictions.
        teacher_temperature: The softmax temperature of L_distil's targets. The paper lowers it from
            0.07 over 30 epochs.
        self_temperature: The temperature of L_self.
        supervised_temperature: The temperature of L_sup.
        axis_name: The name of a mapped axis that divides the images among devices.

    >>> rows = jnp.repeat(jnp.eye(2), 2, axis=0)
    >>> found = simgcd_objective(rows, jnp.zeros((4, 2)), jnp.array([0, -1]))
    >>> round(float(found.terms["cross_entropy"]), 4)  # log 2
    0.6931
    """
    temperatures = self_temperature, supervised_temperature
    own, supervised = head_losses(z, labels, None, temperatures, axis_name=axis_name)
    row_labels = as_labels("labels", jnp.repeat(labels, 2), len(jnp.asarray(z)))
    check_shape("cosines", cosines := jnp.asarray(cosines, jnp.float32), len(row_labels), None)
    classes = cosines.shape[1]

    log_p = jax.nn.log_softmax(cosines / student_temperature)
    targets = jax.lax.stop_gradient(jax.nn.softmax(cosines / teacher_temperature))
    distillation = mean_of_devices(-(other_view(targets) * log_p).sum(1).mean(), axis_name)
    usage = mean_of_devices(jnp.exp(log_p).mean(0), axis_name)
    entropy = jnp.log(classes) + (usage * jnp.log(jnp.maximum(usage, 1e-30))).sum()
    errors = global_sum(-(jax.nn.one_hot(row_labels, classes) * log_p).sum(), axis_name)
    cross_entropy = errors / jnp.maximum(global_sum((row_labels >= 0).sum(), axis_name), 1)

    unsupervised = own + distillation + entropy_weight * entropy
    loss = (1 - supervised_weight) * unsupervised + supervised_weight * (supervised + cross_entropy)
    terms = {"self": own, "self_distillation": distillation, "entropy": entropy}
    return Objective(loss, terms | {"supervised": supervised, "cross_entropy": cross_entropy})
