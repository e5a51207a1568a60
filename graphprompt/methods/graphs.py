"""What GCR and PromptCAL share where one uses the other's graph."""

from collections.abc import Iterable

from jaxtyping import Array, Bool, Int

from gcr_jax import GCRLoss
from gcr_jax.arrays import same_label
from gcr_jax.collectives import gather_rows
from graphprompt.report.curves import Chart
from graphprompt.runtime.devices import AXIS
from promptcal_jax import semi_prior

LAYER_CHARTS = (
    Chart(
        "Layer weights",
        "Each tap's weight in the GCR term; a line of two colours is two that coincide.",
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
        "Quality of guessed pairs",
        "Precision: guessed pairs that share a class. Recall: true pairs that were guessed.",
        {f"{name}/{kind}": kind for kind in ("precision", "recall")},
        percent=True,
    )


def graph_terms(graph: GCRLoss, taps: Iterable[str]) -> dict[str, Array]:
    """The loss and its parts, under the names that they are logged by."""
    terms = {"gcr": graph.loss}
    for place, tap in enumerate(taps):
        terms[f"layer_loss/{tap}"] = graph.per_layer[place]
        terms[f"layer_weight/{tap}"] = graph.weights[place]
    return terms


def usual_neighbours(memory_size: int, classes: int) -> int:
    """PromptCAL's rule for SemiAG's K."""
    return max(memory_size // (4 * classes), 1)


def calibrated_graph(
    guessed: Bool[Array, "n all"], labels: Int[Array, " n"], images: Int[Array, " n"]
) -> Bool[Array, "all all"]:
    """SemiAG's pairs within the global batch, and rows that show the same one of the `images`.

    Diffusion is directed, so either direction counts.
    """
    guessed, labels, images = (gather_rows(x, AXIS) for x in (guessed, labels, images))
    return semi_prior(guessed | guessed.T | same_label(images, images), labels, labels)
