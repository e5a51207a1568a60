"""Code shared by GCR with SemiAG's pairs and by PromptCAL with a GCR term."""

from collections.abc import Iterable

from jaxtyping import Array, Bool, Int

from gcr_jax import GCRLoss
from gcr_jax._internal.arrays import same_label
from gcr_jax._internal.collectives import gather_rows
from graphprompt.report.curves import Chart
from graphprompt.runtime.devices import AXIS
from promptcal_jax import semi_prior

LAYER_CHARTS = (
    Chart(
        "Layer weights",
        "Each tap's weight in the GCR term. A two-coloured line is two curves that coincide.",
        {"layer_weight/": ""},
    ),
    Chart(
        "Layer losses",
        "How far each tap's feature graph is from the target graph; lower is closer.",
        {"layer_loss/": ""},
    ),
)


def pair_chart(name: str) -> Chart:
    """The chart of what `pair_quality` logs under this name."""
    return Chart(
        "Quality of pseudo-positives",
        "Precision is the fraction of pseudo-positive pairs that share a class. "
        "Recall is the fraction of same-class pairs that were found.",
        {f"{name}/{kind}": kind for kind in ("precision", "recall")},
        percent=True,
    )


def graph_terms(graph: GCRLoss, taps: Iterable[str]) -> dict[str, Array]:
    """The GCR loss and each tap's loss and weight, under their names in the log."""
    terms = {"gcr": graph.loss}
    for place, tap in enumerate(taps):
        terms[f"layer_loss/{tap}"] = graph.per_layer[place]
        terms[f"layer_weight/{tap}"] = graph.weights[place]
    return terms


def usual_neighbours(memory_size: int, classes: int) -> int:
    """PromptCAL's default for SemiAG's number of neighbours, K."""
    return max(memory_size // (4 * classes), 1)


def calibrated_graph(
    positive: Bool[Array, "n all"], labels: Int[Array, " n"], images: Int[Array, " n"]
) -> Bool[Array, "all all"]:
    """The graph of positive pairs in the global batch.

    A pair is positive if SemiAG found it in either direction, or if both rows show the same image.
    Between two labelled rows, the labels decide. `images` holds each row's image index.
    """
    positive, labels, images = (gather_rows(x, AXIS) for x in (positive, labels, images))
    return semi_prior(positive | positive.T | same_label(images, images), labels, labels)
