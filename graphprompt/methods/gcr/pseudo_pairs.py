"""Decides which pairs in a partly labelled batch GCR treats as belonging to one class."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from gcr_jax import confident_labels
from gcr_jax._internal.arrays import same_label, unit_rows
from gcr_jax._internal.collectives import gather_rows, global_rows
from graphprompt.methods.base.graphs import calibrated_graph, usual_neighbours
from graphprompt.methods.gcr.config import GCRConfig
from graphprompt.runtime.devices import AXIS
from promptcal_jax import Memory, diffusion_affinity, update_memory


class Pairs(NamedTuple):
    """The `labels` and `pseudo_mask` for `gcr_loss`, and the memory for the next step."""

    labels: Int[Array, " n"]
    mask: Bool[Array, "n all"] | None = None
    memory: Memory | None = None

    def of_all_devices(self) -> Bool[Array, "all all"]:
        if self.mask is not None:
            return gather_rows(self.mask, AXIS)
        labels = gather_rows(self.labels, AXIS)
        return same_label(labels, labels)


def find_pairs(
    settings: GCRConfig,
    logits: Float[Array, "n classes"],
    embeddings: Float[Array, "n d"],
    labels: Int[Array, " n"],
    images: Int[Array, " n"],
    memory: Memory | None,
) -> Pairs:
    """Pairs labelled images by their labels, and the others as `gcr.unlabelled` says."""
    if settings.unlabelled == "confident":
        return Pairs(confident_labels(logits, labels, threshold=settings.confidence))
    if memory is None:
        return Pairs(labels)
    nodes = unit_rows(jax.lax.stop_gradient(embeddings))
    affinity = diffusion_affinity(
        nodes,
        memory.embeddings,
        k=settings.neighbours or usual_neighbours(settings.memory_size, logits.shape[1]),
        quantile=settings.quantile,
        filled=memory.filled,
        include_batch=True,
        axis_name=AXIS,
    )
    graph = calibrated_graph(affinity.positive[:, : -settings.memory_size], labels, images)
    own_rows = graph[global_rows(len(labels), AXIS)]
    return Pairs(labels, own_rows, update_memory(memory, nodes, labels, axis_name=AXIS))
