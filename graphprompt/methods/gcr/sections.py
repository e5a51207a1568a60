"""The report's sections on a classifier: its mistakes, feature graphs and activation maps."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import ImageColor

from gcr_jax import feature_graph, prediction_graph
from graphprompt.methods.base.classifying.classifier import as_vectors
from graphprompt.methods.base.pair_scores import graph_cohesion
from graphprompt.methods.gcr.task import GCRTask
from graphprompt.report import maps
from graphprompt.report.charts import line_chart
from graphprompt.report.colours import BLUES, shade
from graphprompt.report.confusion import confusion
from graphprompt.report.page import Figure, Section, counted, part
from graphprompt.report.pictures import Tile, encoded, heat_sheet
from graphprompt.report.sampling import LocalForward, describe, draw, in_turns, readable_rows
from graphprompt.report.tsne import tsne
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import Tree, variables_of

_BATCH, _GRAPH_CLASSES = 50, 10
_MAP_SIZE = 500
_PICTURES = 12


class _BatchOutputs(NamedTuple):
    """The outputs for one batch. Activations are reduced on the device, as early ones are large."""

    logits: Array
    embedding: Array
    graphs: Mapping[str, Array]
    energies: Mapping[str, Array]


def gcr_sections(task: GCRTask, checkpoint: Checkpoint) -> list[Section]:
    """Draws the classes, graphs and activations of a sample of the test images."""
    test, class_names = task.split.test, task.summary.class_names
    classifier, taps = task.only_stage.classifier, _taps(task)

    def see(variables: Tree, images: Array) -> _BatchOutputs:
        pixels = task.summary.preprocessing.normalise(images)
        logits, features, _ = classifier.network.apply(variables, pixels, tuple(taps))
        # A user's submodule may return something that is not per image, such as a position table.
        features = {
            name: x.astype(jnp.float32) for name, x in features.items() if x.shape[:1] == (_BATCH,)
        }
        last = list(features.values())[-1]
        similarity = task.config.gcr.similarity
        energies = {name: _energy(x) for name, x in features.items()}
        return _BatchOutputs(
            logits.astype(jnp.float32),
            as_vectors(last),
            {name: feature_graph(x, similarity=similarity) for name, x in features.items()},
            {name: energy for name, energy in energies.items() if energy is not None},
        )

    variables = variables_of(checkpoint.weights())
    forward = LocalForward(task, see, variables, _BATCH)
    size = forward.affordable()
    rows = readable_rows(test, draw(test.labels, size, size // 6 if size < len(test) else None))
    # The first batch makes the graphs, so it gets several images from each of a few classes.
    few = draw(test.labels[rows], len(rows), _GRAPH_CLASSES)
    first = few[in_turns(test.labels[rows[few]])[:_BATCH]]
    first = first[np.argsort(test.labels[rows[first]], kind="stable")]
    rows = np.concatenate([rows[first], np.delete(rows, first)])
    sample = test.take(rows)

    batches = forward(variables, sample)
    images, seen = next(batches)
    outputs = [(seen.logits.argmax(1), seen.embedding)]
    outputs += [(later.logits.argmax(1), later.embedding) for _, later in batches]
    predicted, embeddings = (np.concatenate(x)[: len(rows)] for x in zip(*outputs, strict=True))

    order = [tap for tap in taps if tap in seen.graphs]  # JAX sorts a dict's keys
    trained = task.only_stage.depths if task.config.gcr.weight else {}
    labels = sample.labels[: len(first)]
    graphs = {tap: seen.graphs[tap][: len(first), : len(first)] for tap in order}
    shown = np.sort(in_turns(labels)[:_PICTURES])
    heads = [
        Tile(None, sample.names[row], class_names[labels[row]], predicted[row] != labels[row])
        for row in shown
    ]
    energies = {tap: seen.energies[tap][shown] for tap in order if tap in seen.energies}
    matrix = confusion(
        sample.labels, predicted, class_names, describe(test.labels, rows, "test image")
    )
    target = _target(seen.logits[: len(first)], labels)
    return [
        Section("Classes", [_map(task, rows, embeddings, predicted, order[-1]), matrix], "", True),
        Section(
            "Graphs",
            [_graphs(graphs, target, labels, class_names, trained), *_cohesion(graphs, labels)],
            compared=True,
        ),
        _activations(images[shown], heads, energies),
    ]


def _taps(task: GCRTask) -> list[str]:
    """The taps to draw: those of the placement `full`, or the run's own if it trained others."""
    active = task.only_stage.depths
    try:
        levels = task.only_stage.classifier.place("full")
    except UserError:
        return list(active)
    return list(levels if active.keys() <= levels.keys() else active)


def _energy(x: Float[Array, "n ..."]) -> Float[Array, "n height width"] | None:
    """The norm over channels at each position, or None if the activation has no spatial grid."""
    if x.ndim == 3:  # tokens on a square grid, perhaps after a class token
        side = math.isqrt(x.shape[1])
        if x.shape[1] - side * side <= 1:
            x = x[:, -side * side :].reshape(len(x), side, side, -1)
    return jnp.linalg.norm(x, axis=3) if x.ndim == 4 and min(x.shape[1:3]) > 1 else None


def _target(logits: Array, labels: np.ndarray) -> np.ndarray:
    return np.asarray(jax.jit(prediction_graph)(logits, labels))


def _map(
    task: GCRTask, rows: np.ndarray, embeddings: np.ndarray, predicted: np.ndarray, tap: str
) -> Figure:
    test, names = task.split.test, task.summary.class_names
    shown = draw(test.labels[rows], _MAP_SIZE, maps.MOST_CLASSES)
    rows, predicted = rows[shown], predicted[shown]
    labels = test.labels[rows]
    titles = [
        f"{test.names[row]}: {names[label]}, predicted {names[prediction]}"
        for row, label, prediction in zip(rows, labels, predicted, strict=True)
    ]
    layout = tsne(embeddings[shown])
    body = maps.scatter(layout, labels, names, rings=predicted != labels, titles=titles)
    caption = (
        f"Images that are alike at the tap “{tap}” lie close. Colour is the true class, and rings "
        f"are mistakes. It shows {describe(test.labels, rows, 'test image')}."
    )
    return Figure("t-SNE map", caption, body + maps.legend(labels, names), "half")


def _graphs(
    graphs: dict[str, np.ndarray],
    target: np.ndarray,
    labels: np.ndarray,
    class_names: tuple[str, ...],
    trained: Mapping[str, float],
) -> Figure:
    colours = maps.class_colours(labels)
    strip = np.array([ImageColor.getrgb(colours[label]) for label in labels], np.uint8)

    def panel(name: str, remark: str, graph: np.ndarray) -> tuple[str, str, str]:
        pixels = np.pad(shade(graph, BLUES), ((3, 0), (3, 0), (0, 0)), constant_values=255)
        pixels[:2, 3:], pixels[3:, :2] = strip, strip[:, None]
        return name, remark, part("picture", source=encoded(pixels), alt=f"Graph: {name}")

    panels = [panel(tap, "GCR acts here" if tap in trained else "", x) for tap, x in graphs.items()]
    panels.append(panel("predictions", "GCR's target", target))
    body = part("panels", panels=panels) + maps.legend(labels, class_names)
    caption = (
        f"Each cell is the similarity of two of {counted(len(labels), 'test image')}, sorted by "
        "class. A tap that tells classes apart has dark squares on the diagonal and is pale "
        "elsewhere, like the prediction graph."
    )
    body += part("scale", colours=BLUES, low="similarity 0", high="1")
    return Figure("Feature graphs and the prediction graph", caption, body)


def _cohesion(graphs: dict[str, np.ndarray], labels: np.ndarray) -> list[Figure]:
    scores = [graph_cohesion(graph, labels) for graph in graphs.values()]
    if None in scores[0].values():
        return []
    measures = {name: [score[name] for score in scores] for name in scores[0]}
    lines = {name: [np.nan_to_num([*enumerate(values)])] for name, values in measures.items()}
    caption = (
        "In those graphs, cohesion is the mean similarity within a class, and separation is 1 "
        "minus the mean between classes; both are best at 1."
    )
    body = line_chart(lines, "tap, from input to output", categories=list(graphs))
    return [Figure("Cohesion and separation", caption, body, "half")]


def _activations(images: np.ndarray, heads: list[Tile], energies: dict[str, np.ndarray]) -> Section:
    if not energies:
        return Section("Activations", [], "None of this model's taps is laid out over the image.")
    caption = (
        "Bright places are where a tap's channels respond most strongly; each map is scaled by "
        "itself, and a red frame marks a misclassified image."
    )
    body = heat_sheet(images, heads, energies, "weakest", "strongest")
    return Section("Activations", [Figure("Activation maps", caption, body)], compared=True)
