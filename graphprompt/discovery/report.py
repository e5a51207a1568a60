"""The report of `graphprompt discover`."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from graphprompt.data import Examples
from graphprompt.report import clusters
from graphprompt.report.page import Figure, Page, Section, destination, table, write_page
from graphprompt.runs.report import training_sections
from graphprompt.training.run_folder import RunFolder
from promptcal_jax.class_count import ClassCountCurve

_MAP_SIZE = 800


def write_discovery_report(
    file: str | os.PathLike[str],
    *,
    title: str,
    examples: Examples | None,
    embeddings: ArrayLike,
    assignments: ArrayLike,
    class_names: Sequence[str],
    given: ArrayLike,
    confidence: ArrayLike,
    facts: Mapping[str, str],
    curve: ClassCountCurve | None = None,
    run: RunFolder | str | os.PathLike[str] | None = None,
    questions: Sequence[int] = (),
) -> epath.Path:
    """Writes an HTML report on a clustering of n images, and returns its path.

    Args:
        file: Where to write. It must be a new file or an earlier report.
        title: The page's heading.
        examples: The images. If None, the page shows row numbers instead.
        embeddings: [n, d], compared by Euclidean distance.
        assignments: [n] indices into `class_names`.
        class_names: A name for each cluster.
        given: [n], whether each image's label was given.
        confidence: [n] probabilities.
        facts: The rows of the summary table.
        curve: The score of each class count that was tried, if the count was estimated.
        run: A training run, whose curves and config are shown.
        questions: The rows most worth labelling next.
    """
    path = destination(file)
    points, labels = np.asarray(embeddings, np.float32), np.asarray(assignments, np.int64)
    given, confidence = np.asarray(given, bool), np.asarray(confidence, np.float64)
    rows = (len(labels if examples is None else examples),)
    if not (
        labels.size and labels.shape == given.shape == confidence.shape == points.shape[:-1] == rows
    ):
        raise ValueError("Every image needs one embedding, assignment, `given` and confidence.")
    if labels.min() < 0 or labels.max() >= len(class_names):
        raise ValueError(f"`assignments` must index the {len(class_names)} `class_names`.")

    known = np.isin(np.arange(len(class_names)), labels[given])
    found = clusters.ClusteredImages(
        examples, points, labels, class_names, given, confidence, known
    )
    structure = [clusters.cluster_map(found, _MAP_SIZE)]
    if curve is not None:
        structure.append(clusters.count_curve(curve, len(class_names)))
    summary = Figure(
        "How this result was made", "What was read, and how it was clustered.", table(facts.items())
    )
    sections = [
        Section("Summary", [summary] if facts else []),
        clusters.gallery(found),
        *([Section("Questions", [clusters.questions(found, questions)])] if questions else []),
        Section("Map", structure),
        Section("Neighbours", clusters.neighbours(found)),
    ]
    if run is not None:
        run = run if isinstance(run, RunFolder) else RunFolder(run)
        sections += training_sections(run)
    counts = {
        f"{found.noun}s": len(labels),
        "labelled beforehand": given.sum(),
        "known classes": known.sum(),
        "new clusters": len(np.unique(labels)) - known.sum(),
    }
    cards = [(name, f"{count:,}") for name, count in counts.items()]
    return write_page(path, Page(title, sections, cards))
