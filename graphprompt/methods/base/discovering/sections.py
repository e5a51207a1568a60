"""A report's sections on the clusters of a category-discovery run."""

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from graphprompt.methods.base.discovering.names import cluster_names
from graphprompt.methods.base.discovering.task import DiscoveryTask
from graphprompt.report import clusters
from graphprompt.report.confusion import confusion
from graphprompt.report.page import Figure, Section
from graphprompt.report.sampling import LocalForward, describe, draw, readable_rows
from graphprompt.training.task import Tree, variables_of
from promptcal_jax.class_count import class_count_curve

_MAP_SIZE = 500
_FEWEST_PER_CLASS = 8  # `class_count_curve` rarely tries counts with fewer images per class


def batch_size(task: DiscoveryTask) -> int:
    """How many images to embed at once. Tiny images get more, as a batch's overhead dominates."""
    return 100 if task.summary.preprocessing.image_size <= 16 else 16


def sample_rows(task: DiscoveryTask, size: int) -> np.ndarray:
    """Draws at most `size` readable training images, from few enough classes to show clusters."""
    split = task.split
    narrowed = size < len(split.train) and task.num_clusters and (split.truth >= 0).all()
    rows = draw(split.truth, size, size // _FEWEST_PER_CLASS if narrowed else None)
    return readable_rows(split.train, rows)


def sampled_clusters(task: DiscoveryTask, weights: Tree) -> list[Section]:
    """Embeds a sample of the training images, and draws their clusters."""
    variables = variables_of(weights)
    forward = LocalForward(task, task.method.embed, variables, batch_size(task))
    rows = sample_rows(task, forward.affordable())
    points = np.concatenate([x for _, x in forward(variables, task.split.train.take(rows))])
    return cluster_sections(task, weights, rows, points[: len(rows)])


def cluster_sections(
    task: DiscoveryTask, weights: Tree, rows: np.ndarray, embeddings: np.ndarray
) -> list[Section]:
    """The map, confusion matrix, gallery and neighbours of these training images."""
    if "fitted" not in weights:
        return [Section("Clusters", [], "Clusters appear after the first evaluation.")]
    split = task.split
    truth, sample = split.truth[rows], split.train.take(rows)
    probabilities = np.asarray(jax.jit(task.method.shares)(weights["fitted"], embeddings))
    known, given, count = task.summary.known_clusters(), sample.labels >= 0, probabilities.shape[1]
    found = clusters.ClusteredImages(
        sample,
        embeddings,
        np.where(given, sample.labels, probabilities.argmax(1)),
        cluster_names(known, count),
        given,
        probabilities.max(1),
        np.isin(np.arange(count), list(known)),
    )
    described = describe(split.truth, rows, "training image")
    overview = [clusters.cluster_map(found, _MAP_SIZE, whole=len(rows) == len(split.train))]
    if (scored := ~given & (truth >= 0)).any():
        images = f"the {scored.sum():,} unlabelled ones among {described}"
        predicted = found.assignments[scored]
        overview.append(confusion(truth[scored], predicted, split.class_names, images, found.names))
    if not task.num_clusters or len(rows) >= 2 * _FEWEST_PER_CLASS * count:
        overview.append(_count_curve(task, found, rows))
    return [
        Section("Classes", overview, compared=True),
        clusters.gallery(found, f"Pictures and counts come from {described}."),
        Section("Neighbours", clusters.neighbours(found)),
    ]


def _count_curve(task: DiscoveryTask, found: clusters.ClusteredImages, rows: np.ndarray) -> Figure:
    if task.num_clusters:  # the curve is then only a check, which needs fewer images
        rows = rows[: 64 * task.num_clusters]
    described = describe(task.split.truth, rows, "training image")
    # In the data's order and with the run's key, all the images give the run's own estimate.
    order, key = np.argsort(rows), jax.random.key(task.config.seed)
    labels = task.split.train.labels[rows[order]]
    with threadpool_limits(1, "blas"):  # more threads only spin on such small products
        curve = class_count_curve(key, found.embeddings[order], labels)
    how = "was given its count" if task.num_clusters else "estimated its count on every image"
    remark = f"The curve is from {described}; the run {how}."
    return clusters.count_curve(curve, len(found.names), remark)
