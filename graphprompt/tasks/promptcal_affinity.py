"""PromptCAL's stage 2: contrastive affinity learning against a teacher and its memories."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

import promptcal_jax as kernels
from gcr_jax import alignment_loss
from gcr_jax.collectives import gather_rows
from graphprompt.config import Config
from graphprompt.runtime.devices import AXIS
from graphprompt.tasks.gcr_step import graph_terms
from graphprompt.tasks.promptcal_model import Embedder
from graphprompt.tasks.promptcal_warmup import ContrastiveStage
from graphprompt.tasks.pseudo_pairs import calibrated_graph, usual_neighbours
from graphprompt.training.task import Batch, StepOutput, Tree


class AffinitySizes(NamedTuple):
    memory_size: int
    neighbours: int
    negatives: int
    teacher_momentum: float


def affinity_sizes(config: Config, train_size: int, num_classes: int) -> AffinitySizes:
    """The config's values; where it has none, the paper's, shrunk to fit small data."""
    settings, batch_size = config.promptcal, config.train.batch_size
    half_the_data = 2 ** round(math.log2(train_size / 2))
    memory = settings.memory_size or min(4096, max(half_the_data, 2 * batch_size))
    momentum = settings.teacher_momentum
    if momentum is None:  # the teacher must be able to follow within a short stage
        steps = settings.stage2_epochs * (train_size // batch_size)
        momentum = 1 - 1 / min(max(steps / 4, 100), 1000)
    neighbours = settings.neighbours or usual_neighbours(memory, num_classes)
    return AffinitySizes(memory, neighbours, settings.negatives or max(memory // 4, 1), momentum)


class Guesses(NamedTuple):
    """The class branch's pseudo-positives, and the training images of their rows and columns."""

    positive: Array
    rows: Array
    columns: Array


class AffinityStage(ContrastiveStage):
    def __init__(self, config: Config, embedder: Embedder, num_classes: int) -> None:
        super().__init__(config, embedder, config.promptcal.stage2_epochs)
        self.sizes = affinity_sizes(config, embedder.summary.train_size, num_classes)

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        state = super().init(key, given)
        empty = kernels.empty_memory(self.sizes.memory_size, self.embedder.shape.width)
        return state | {
            "teacher": state["params"],
            "memory": dict.fromkeys(self.branch_weights, empty),
            "memory_images": empty.labels,
        }

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        settings, memories = self.settings, state["memory"]
        labels, images = jnp.repeat(batch["labels"], 2), jnp.repeat(batch["indices"], 2)
        teacher, _ = self.forward(state, state["teacher"], batch)
        other_view = jnp.arange(len(labels)) ^ 1

        guesses, in_batch, sets, watched = {}, {}, {}, {}
        for index, name in enumerate(self.branch_weights):
            memory = memories[name]
            guessed, threshold = self._guess(teacher[name].h[other_view], memory)
            size = self.sizes.memory_size
            in_batch[name], guesses[name] = guessed[:, :-size], guessed[:, -size:]
            sets[name] = kernels.contrast_sets(
                jax.random.fold_in(key, index),
                guesses[name],
                labels,
                memory.labels,
                total=self.sizes.negatives,
                filled=memory.filled,
                axis_name=AXIS,
            )
            per_row = sets[name].positive.sum(1).mean()
            watched[f"{name}/positives_per_row"] = jax.lax.pmean(per_row, AXIS)
            if threshold is not None:
                watched[f"{name}/threshold"] = threshold

        ramp = settings.affinity_ramp_epochs * self.steps_per_epoch
        beta = settings.affinity_weight * (jnp.minimum(state["step"] / ramp, 1) if ramp else 1)
        alpha = settings.supervised_weight
        shares = {"supervised": alpha, "self": (1 - alpha) * (1 - beta)}
        shares["affinity"] = (1 - alpha) * beta

        def objective(params: Tree) -> tuple[Array, dict[str, Array]]:
            (student, tokens), losses = self.forward(state, params, batch), {}
            for name in self.branch_weights:
                losses[name] = self.head_losses(student[name].z, batch["labels"], teacher[name].z)
                losses[name]["affinity"] = kernels.affinity_contrastive_loss(
                    student[name].h,
                    teacher[name].h[other_view],
                    memories[name].embeddings,
                    *sets[name],
                    temperature=settings.affinity_temperature,
                    axis_name=AXIS,
                )
            loss, terms = self.combine(losses, shares)
            if settings.gcr_weight:
                blocks = self.embedder.aligned_blocks
                target = calibrated_graph(in_batch["class"], labels, images)
                graph = alignment_loss([tokens[name] for name in blocks], target, axis_name=AXIS)
                loss += settings.gcr_weight * graph.loss
                terms |= graph_terms(graph, blocks)
            return loss, terms

        new, scalars, terms = self.optimizer.descend(state, objective)
        follow = 1 - self.sizes.teacher_momentum
        new["teacher"] = optax.incremental_update(new["params"], state["teacher"], follow)
        new["memory"] = {
            name: kernels.update_memory(memory, teacher[name].h, labels, axis_name=AXIS)
            for name, memory in memories.items()
        }
        # The same ring again, labelled by image, lets the host judge the guesses.
        ring = memories["class"]._replace(labels=state["memory_images"])
        ring = kernels.update_memory(ring, teacher["class"].h, images, axis_name=AXIS)
        new["memory_images"] = ring.labels
        details = Guesses(
            gather_rows(guesses["class"], AXIS), gather_rows(images, AXIS), state["memory_images"]
        )
        return new, StepOutput(scalars | terms | watched, details)

    def _guess(self, queries: Array, memory: kernels.Memory) -> tuple[Array, Array | None]:
        """Pseudo-positives, and SemiAG's threshold if it made them. Memory's columns come last."""
        settings, k = self.settings, self.sizes.neighbours
        stored, filled = memory.embeddings, memory.filled
        if settings.affinity == "neighbours":
            return kernels.neighbour_affinity(queries, stored, k=k, filled=filled), None
        if settings.affinity == "ranking":
            top = settings.ranking_top
            return kernels.ranking_affinity(queries, stored, k=top, filled=filled), None
        return kernels.diffusion_affinity(
            queries,
            stored,
            k=k,
            quantile=settings.quantile,
            steps=settings.diffusion_steps,
            filled=filled,
            include_batch=bool(settings.gcr_weight),
            axis_name=AXIS,
        )
