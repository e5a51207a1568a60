"""The objectives of PromptCAL's two stages (Zhang et al., CVPR 2023).

Each sums over the branches that it is given: "class" with weight 1, and "prompt" with weight γ.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from promptcal_jax.affinity import Affinity, diffusion_affinity
from promptcal_jax.contrastive import affinity_contrastive_loss
from promptcal_jax.memory import Memory, update_memory
from promptcal_jax.models.heads import Branch
from promptcal_jax.negatives import contrast_sets
from promptcal_jax.objectives.terms import (
    Objective,
    for_both_views,
    head_losses,
    mean_of_devices,
    other_view,
)


class AffinityObjective(NamedTuple):
    """The result of `affinity_objective`.

    `loss` and `terms` are as in `Objective`, and `terms` also has each branch's mean
    "positives_per_row". For each branch, `memories` holds the updated memory for the next step, and
    `guesses` the pseudo-positives before their correction by the labels.
    """

    loss: Float[Array, ""]
    terms: dict[str, Float[Array, ""]]
    memories: dict[str, Memory]
    guesses: dict[str, Affinity]


def warmup_objective(
    student: Mapping[str, Branch],
    labels: Int[ArrayLike, " B"],
    *,
    supervised_weight: float = 0.35,
    prompt_weight: float = 0.35,
    self_temperature: float = 1.0,
    supervised_temperature: float = 0.07,
    distilled: tuple[Float[Array, "m d"], Float[Array, "m d"]] | None = None,
    distill_weight: ArrayLike = 0.5,
    axis_name: str | None = None,
) -> Objective:
    """PromptCAL's stage 1 loss: (1 − α) L_self(z) + α L_sup(z), summed over the branches.

    L_self is `self_contrastive_loss`, and L_sup is `supervised_contrastive_loss`.

    Args:
        student: `PromptCALModel`'s output for 2B rows, with each image's two views in adjacent
            rows.
        labels: The B images' classes; -1 is unlabelled.
        supervised_weight: α, the weight of the supervised term.
        prompt_weight: γ, the weight of the "prompt" branch. The "class" branch has weight 1.
        self_temperature: The temperature of L_self.
        supervised_temperature: The temperature of L_sup.
        distilled: The student's and the pretrained model's `h` for some other images. Their mean
            squared difference is added to the loss, as in the paper's ImageNet knowledge
            distillation (INKD).
        distill_weight: The weight of that distillation term.
        axis_name: The name of a mapped axis that divides the images among devices.

    >>> rows = jnp.repeat(jnp.eye(2), 2, axis=0)
    >>> found = warmup_objective({"class": Branch(rows, rows)}, jnp.array([-1, -1]))
    >>> round(float(found.loss), 4)  # 0.65 log(1 + 2/e)
    0.3584
    """
    alpha, temperatures = supervised_weight, (self_temperature, supervised_temperature)
    loss = jnp.zeros(())
    terms: dict[str, Array] = {}
    for name, weight in _branch_weights(student, prompt_weight).items():
        own, supervised = head_losses(
            student[name].z, labels, None, temperatures, axis_name=axis_name
        )
        loss += weight * ((1 - alpha) * own + alpha * supervised)
        terms |= {f"{name}/self": own, f"{name}/supervised": supervised}
    if distilled is not None:
        drift = distilled[0] - jax.lax.stop_gradient(distilled[1])
        terms["distillation"] = mean_of_devices(jnp.square(drift).mean(), axis_name)
        loss += distill_weight * terms["distillation"]
    return Objective(loss, terms)


def affinity_objective(
    key: PRNGKeyArray,
    student: Mapping[str, Branch],
    teacher: Mapping[str, Branch],
    memories: Mapping[str, Memory],
    labels: Int[ArrayLike, " B"],
    *,
    neighbours: int,
    quantile: float = 0.5,
    negatives: int = 1024,
    affinity_weight: ArrayLike = 0.6,
    supervised_weight: float = 0.35,
    prompt_weight: float = 0.35,
    self_temperature: float = 1.0,
    supervised_temperature: float = 0.07,
    affinity_temperature: float = 0.07,
    guess: Callable[[Array, Memory], Affinity] | None = None,
    axis_name: str | None = None,
) -> AffinityObjective:
    """PromptCAL's stage 2 loss: (1 − α) [(1 − β) L_self(z) + β L_CAL(h)] + α L_sup(z).

    The loss is summed over the branches. L_CAL is `affinity_contrastive_loss` on SemiAG's
    pseudo-positives. All three terms contrast the student with the teacher, through which no
    gradient flows. Pass the result's `memories` to the next step.

    Args:
        key: The random key for drawing negatives. Give every device the same key.
        student: `PromptCALModel`'s output for 2B rows, with each image's two views in adjacent
            rows.
        teacher: The output of the student's moving average for the same rows.
        memories: A `Memory` of earlier teacher embeddings for each of the student's branches.
        labels: The B images' classes; -1 is unlabelled.
        neighbours: SemiAG's number of neighbours, K. The paper takes the memory's size / (4 ·
            classes).
        quantile: Sets SemiAG's threshold, from 0 to 1; a higher value gives fewer positives.
        negatives: Negatives are drawn until a row's positives and negatives together number this.
        affinity_weight: β, the weight of L_CAL within the unsupervised part. The paper raises it
            from 0 over two epochs.
        supervised_weight: α, the weight of the supervised term.
        prompt_weight: γ, the weight of the "prompt" branch. The "class" branch has weight 1.
        self_temperature: The temperature of L_self.
        supervised_temperature: The temperature of L_sup.
        affinity_temperature: The temperature of L_CAL.
        guess: A function that finds the pseudo-positives instead of `diffusion_affinity`. It takes
            the teacher's `h` for each row's other view and a memory, and returns an `Affinity`
            whose last M columns belong to the memory.
        axis_name: The name of a mapped axis that divides the images among devices.
    """

    def diffusion(queries: Array, memory: Memory) -> Affinity:
        stored, filled = memory.embeddings, memory.filled
        return diffusion_affinity(
            queries, stored, k=neighbours, quantile=quantile, filled=filled, axis_name=axis_name
        )

    alpha, beta = supervised_weight, affinity_weight
    temperatures, row_labels = (self_temperature, supervised_temperature), for_both_views(labels)
    loss, updated, guesses = jnp.zeros(()), {}, {}
    terms: dict[str, Array] = {}
    for index, (name, weight) in enumerate(_branch_weights(student, prompt_weight).items()):
        memory, (h, z) = memories[name], jax.lax.stop_gradient(teacher[name])
        guesses[name] = (guess or diffusion)(other_view(h), memory)
        sets = contrast_sets(
            jax.random.fold_in(key, index),
            guesses[name].positive[:, -len(memory.labels) :],
            row_labels,
            memory.labels,
            total=negatives,
            filled=memory.filled,
            axis_name=axis_name,
        )
        affinity = affinity_contrastive_loss(
            student[name].h,
            other_view(h),
            memory.embeddings,
            *sets,
            temperature=affinity_temperature,
            axis_name=axis_name,
        )
        own, supervised = head_losses(student[name].z, labels, z, temperatures, axis_name=axis_name)
        loss += weight * ((1 - alpha) * ((1 - beta) * own + beta * affinity) + alpha * supervised)

        updated[name] = update_memory(memory, h, row_labels, axis_name=axis_name)
        terms |= {
            f"{name}/self": own,
            f"{name}/supervised": supervised,
            f"{name}/affinity": affinity,
            f"{name}/positives_per_row": mean_of_devices(sets.positive.sum(1).mean(), axis_name),
        }
    return AffinityObjective(loss, terms, updated, guesses)


def _branch_weights(branches: Mapping[str, Branch], prompt_weight: float) -> dict[str, float]:
    weights = {"class": 1.0, "prompt": prompt_weight}
    if not branches or branches.keys() - weights.keys():
        raise ValueError(f'The branches must be "class" or "prompt", not {list(branches)}.')
    return {name: weight for name, weight in weights.items() if name in branches}
