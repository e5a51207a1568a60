"""PromptCAL's stage 2: contrastive affinity learning against a teacher and its memories."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

import promptcal_jax as kernels
from gcr_jax import alignment_loss
from gcr_jax._internal.collectives import gather_rows
from graphprompt.methods.base.graphs import calibrated_graph, graph_terms, usual_neighbours
from graphprompt.methods.promptcal.model import PromptedMethod
from graphprompt.methods.promptcal.warmup import ContrastiveStage
from graphprompt.methods.registry import Config
from graphprompt.runtime.devices import AXIS
from graphprompt.training.task import Batch, StepOutput, Tree


class AffinitySizes(NamedTuple):
    memory_size: int
    neighbours: int
    negatives: int
    teacher_momentum: float


def affinity_sizes(config: Config, train_size: int, num_classes: int) -> AffinitySizes:
    """Stage 2's sizes: the config's where set, and else the paper's, scaled down for small data."""
    settings, batch_size = config.promptcal, config.train.batch_size
    half_the_data = 2 ** round(math.log2(train_size / 2))
    memory = settings.memory_size or min(4096, max(half_the_data, 2 * batch_size))
    momentum = settings.teacher_momentum
    if momentum is None:  # the teacher must be able to follow within a short stage
        steps = settings.stage2_epochs * (train_size // batch_size)
        momentum = 1 - 1 / min(max(steps / 4, 100), 1000)
    neighbours = settings.neighbours or usual_neighbours(memory, num_classes)
    return AffinitySizes(memory, neighbours, settings.negatives or max(memory // 4, 1), momentum)


class PseudoPositives(NamedTuple):
    """The class branch's pseudo-positives, with the image index of each row and column."""

    positive: Array
    rows: Array
    columns: Array


class AffinityStage(ContrastiveStage):
    """Minimises `affinity_objective`, and updates the teacher and the memories after each step."""

    def __init__(self, method: PromptedMethod, num_classes: int) -> None:
        super().__init__(method, method.config.promptcal.stage2_epochs)
        self.sizes = affinity_sizes(method.config, method.summary.train_size, num_classes)

    def init(self, key: PRNGKeyArray, given: Tree) -> Tree:
        state = super().init(key, given)
        empty = kernels.empty_memory(self.sizes.memory_size, self.method.encoder.width)
        return state | {
            "teacher": state["params"],
            "memory": dict.fromkeys(self.method.branches, empty),
            "memory_images": empty.labels,
        }

    def step(self, state: Tree, batch: Batch, key: PRNGKeyArray) -> tuple[Tree, StepOutput]:
        settings, size = self.settings, self.sizes.memory_size
        labels, images = jnp.repeat(batch["labels"], 2), jnp.repeat(batch["indices"], 2)
        teacher, _ = self.forward(state, state["teacher"], batch)
        ramp = settings.affinity_ramp_epochs * self.method.steps_per_epoch
        beta = settings.affinity_weight * (jnp.minimum(state["step"] / ramp, 1) if ramp else 1)

        def objective(params: Tree) -> tuple[Array, kernels.AffinityObjective]:
            student, tokens = self.forward(state, params, batch)
            found = self.method.affinity_objective(
                key,
                student,
                teacher,
                state["memory"],
                batch["labels"],
                neighbours=self.sizes.neighbours,
                negatives=self.sizes.negatives,
                affinity_weight=beta,
                affinity_temperature=settings.affinity_temperature,
                guess=self._pseudo_positives,
                **self.options,
            )
            if not settings.gcr_weight:
                return found.loss, found
            blocks = self.method.aligned_blocks
            target = calibrated_graph(found.guesses["class"].positive[:, :-size], labels, images)
            graph = alignment_loss([tokens[name] for name in blocks], target, axis_name=AXIS)
            terms = found.terms | graph_terms(graph, blocks)
            return found.loss + settings.gcr_weight * graph.loss, found._replace(terms=terms)

        new, scalars, found = self.descend(state, objective)
        follow = 1 - self.sizes.teacher_momentum
        new["teacher"] = optax.incremental_update(new["params"], state["teacher"], follow)
        new["memory"] = found.memories
        # Track which image fills each memory slot, so that the host can score the pseudo-positives.
        ring = state["memory"]["class"]._replace(labels=state["memory_images"])
        ring = kernels.update_memory(ring, teacher["class"].h, images, axis_name=AXIS)
        new["memory_images"] = ring.labels

        scalars |= found.terms
        if settings.affinity == "semiag":
            scalars |= {f"{name}/threshold": own.threshold for name, own in found.guesses.items()}
        positive = gather_rows(found.guesses["class"].positive[:, -size:], AXIS)
        details = PseudoPositives(positive, gather_rows(images, AXIS), state["memory_images"])
        return new, StepOutput(scalars, details)

    def _pseudo_positives(self, queries: Array, memory: kernels.Memory) -> kernels.Affinity:
        """Finds pseudo-positives as `promptcal.affinity` says.

        With a GCR term, columns for the batch itself come before those for the memory.
        """
        settings, k = self.settings, self.sizes.neighbours
        stored, filled, no_threshold = memory.embeddings, memory.filled, jnp.zeros(())
        if settings.affinity == "neighbours":
            positive = kernels.neighbour_affinity(queries, stored, k=k, filled=filled)
            return kernels.Affinity(positive, no_threshold)
        if settings.affinity == "ranking":
            positive = kernels.ranking_affinity(
                queries, stored, k=settings.ranking_top, filled=filled
            )
            return kernels.Affinity(positive, no_threshold)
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
